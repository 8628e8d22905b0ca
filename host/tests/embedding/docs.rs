//! Runs the examples in the docs, or checks that they match code that other tests run.

use crate::product::product;
use crate::rpc::{llama, server};
use crate::support::command_at;
use ggml_testkit::{Finished, RELEASES, outside_cargo, project, run, smollm2};
use std::fs;
use std::path::Path;

const TESTED: [&str; 6] = [
    "host/c-library/examples/CMakeLists.txt",
    "host/c-library/examples/compute.c",
    "host/c-library/examples/compute.cpp",
    "host/tests/embedding/c_library.rs",
    "host/tests/embedding/ladder.rs",
    "host/tests/embedding/programs/api.c",
];

/// The text of a project file, with each line trimmed.
fn lines_of(file: &str) -> String {
    Vec::from_iter(fs::read_to_string(project().join(file)).unwrap().lines().map(str::trim)).join("\n")
}

fn examples_in(page: &str) -> Vec<String> {
    let text = lines_of(page);
    let blocks = text.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap().1.trim().to_owned());
    let blocks: Vec<_> = blocks.collect();
    assert!(!blocks.is_empty(), "{page} has no example");
    blocks
}

#[test]
fn each_piece_of_code_comes_from_a_tested_program() {
    let programs = TESTED.map(lines_of);
    for example in ["docs/c-library.md", "docs/ladder.md"].map(examples_in).concat() {
        assert!(programs.iter().any(|program| program.contains(&example)), "no test runs:\n{example}");
    }
}

#[test]
fn each_command_for_applications_works() {
    let (app, server) = (llama(), server());
    let path = std::env::join_paths([product().join("bin"), "/usr/bin".into(), "/bin".into()]).unwrap();
    // Skip the example that starts a server: `server()` has already done the same, and waited until it listens.
    for example in examples_in("docs/applications.md").iter().filter(|example| !example.contains("$SERVER")) {
        let mut shell = command_at(Path::new("sh"));
        shell.args(["-e", "-c", example]).env("PATH", &path).env("APP", app.path()).env("PORT", server.port());
        run(&mut shell).success();
    }
}

/// Runs the example in `page` that contains `words`, from the checkout, with a real llama.cpp and model in place of the
/// reader's.
fn run_for_llama_cpp(page: &str, words: &str) -> Finished {
    let (app, examples) = (llama(), examples_in(page));
    let example = examples.iter().find(|example| example.contains(words)).unwrap();
    let example = example.replace("~/llama.cpp/bin", r#""$APP""#).replace("model.gguf", r#""$MODEL" -p 8 -n 2 -r 1"#);
    let mut shell = command_at(Path::new("sh"));
    shell.args(["-e", "-c", &example]).env("APP", app.path()).env("MODEL", smollm2("Q8_0"));
    // `ci/dist` keeps its compilers in the cache, and with those of another cache it would build everything again.
    shell.env("GGML_STAGE", RELEASES[0].stage(&[]).parent().unwrap());
    run(outside_cargo(&mut shell).env("GGML_WEBGPU_SOFTWARE", "1").current_dir(project())).success()
}

#[test]
fn the_commands_for_someone_who_runs_llama_cpp_work() {
    let readme = run_for_llama_cpp("README.md", "ggml-host install");
    assert!(["installed ", "tg2", ": ok: "].iter().all(|words| readme.stdout.contains(words)), "{readme}");
    let cpu = run_for_llama_cpp("docs/cpu.md", "ci/dist cpu");
    assert!(cpu.stderr.contains("libggml-cpu-rs.so"), "{cpu}");
    let webgpu = run_for_llama_cpp("docs/webgpu.md", "GGML_BACKEND_PATH");
    assert!(webgpu.stdout.contains("WebGPU0"), "{webgpu}");
}
