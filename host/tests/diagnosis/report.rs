//! The shape of the report, and the manual's commands.

use crate::rig::*;
use crate::support::{COMMAND, RELEASE, command_at, scratch, text, write};
use ggml_testkit::{App, conda, project, run, smollm2};
use std::path::Path;

#[test]
fn the_answer_comes_first_and_the_commands_last_and_routine_lines_are_folded() {
    let app = App::new(RELEASE, &["llama"]);
    let short = run(doctor().arg(app.path().join("llama-bench"))).success();
    let lines = Vec::from_iter(short.stdout.lines());
    assert!(
        lines[0].starts_with("llama-bench computes on CPU") && lines[1].starts_with("1 device, 0 faulty"),
        "{short}"
    );
    assert!(lines.last().unwrap().contains("ggml-host ") && short.stdout.contains("What to do"), "{short}");
    assert!(!short.stdout.contains("libggml-cpu-x64.so") && short.stdout.contains("13 more"), "{short}");
    let long = run(doctor().arg("--verbose").arg(app.path())).success();
    assert_eq!(long.stdout.matches(" score ").count().min(14), 14, "{long}");
    assert!(long.stdout.contains("libggml-cpu-x64.so"), "{long}");
}

#[test]
fn every_report_describes_the_command_and_the_machine() {
    let (host, shown) = (Seen::by(doctor().arg("--json")).json["host"].clone(), run(&mut doctor()).success());
    assert_eq!(host["version"], env!("CARGO_PKG_VERSION"));
    assert!(text(&host["os"]).contains("Linux") && host["cpu_features"].as_array().unwrap().contains(&"avx2".into()));
    let cpuinfo = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    assert!(text(&host["cpu"]).len() > 3 && cpuinfo.contains(text(&host["cpu"])), "{host}");
    assert!(["version", "os", "cpu"].iter().all(|field| shown.stdout.contains(text(&host[field]))), "{shown}");
}

#[test]
fn a_requirement_and_a_model_apply_to_the_applications_devices() {
    let app = llama();
    let unmet = run(doctor().args(["--require", "gpu"]).arg(app.path()));
    assert!(unmet.status.code() == Some(1) && unmet.stderr.contains("CPU (cpu)"), "{unmet}");
    assert_eq!(run(doctor().args(["--exclude", "x"]).arg(app.path())).status.code(), Some(2));
    for given in [app.path(), &conda("whisper.cpp")] {
        let seen = Seen::by(doctor().args(["--json", "--require", "CPU", "--model"]).arg(smollm2("Q8_0")).arg(given));
        assert!(seen.run.status.success() && seen.json["model"]["devices"][0]["device"] == "CPU", "{}", seen.run);
    }
}

/// Only the `doctor` and `apps` lines run here. The other commands in the recipes have tests of their own.
#[test]
fn the_manuals_commands_work() {
    let (app, node, python) = (llama(), crate::packages::node_copy(), scratch());
    app.add_as(&app.path().join("llama-bench"), "llama-server");
    std::os::unix::fs::symlink(python_environment(), python.path().join(".venv")).unwrap();
    write(python.path().join("transcribe.py"), "import _pywhispercpp");
    let folders = [
        Path::new(COMMAND).with_file_name(""),
        app.path().into(),
        conda("ollama").join("bin"),
        conda("whisper.cpp").join("bin"),
    ];
    let path = std::env::join_paths(folders.into_iter().chain([node.path().into(), "/usr/bin".into(), "/bin".into()]))
        .unwrap();
    let pages =
        ["docs/doctor.md", "docs/recipes.md"].map(|page| std::fs::read_to_string(project().join(page)).unwrap());
    let blocks =
        pages.iter().flat_map(|page| page.split("```sh\n").skip(1)).map(|rest| rest.split("```").next().unwrap());
    let is_ours = |line: &&str| line.starts_with("ggml-host doctor") || line.starts_with("ggml-host apps");
    let lines = Vec::from_iter(blocks.flat_map(str::lines).filter(is_ours));
    assert!(lines.len() >= 8, "{lines:?}");
    for line in lines {
        let project = if line.contains(".venv") { &python } else { &node };
        run(command_at(Path::new("sh")).args(["-c", line]).env("PATH", &path).current_dir(project)).success();
    }
}
