//! Tests the C library as a drop-in replacement for ggml's registry library, and `ggml-host run`.

use crate::product::{add_crashing_plugin, compile_c, copy_product, product, shipped_command, under_run, utf8};
use crate::support::{GOOD, RELEASE, app, command_at, fake, fake_built_with, scratch};
use ggml_testkit::{App, Finished, RELEASES, plugin, run, script, smollm2};
use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};

const PROGRAM: &str = "host/tests/embedding/programs/registry.c";

fn llama() -> App {
    let app = App::new(RELEASE, &["llama"]).with_env("OMP_WAIT_POLICY", "passive");
    app.keep_cpu_plugins(&[GOOD]);
    app
}

fn bench(mut llama_bench: Command) -> Command {
    llama_bench.arg("-m").arg(smollm2("Q8_0")).args(["-p", "0", "-n", "2", "-r", "1", "-t", "1", "-o", "json"]);
    llama_bench
}

/// The backends that a `llama-bench` run reports. Asserts that the run measured a speed.
fn backends_of(finished: &Finished) -> String {
    let results: serde_json::Value = serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished}"));
    assert!(results[0]["avg_ts"].as_f64().unwrap() > 0.0, "{finished}");
    results[0]["backends"].as_str().unwrap().into()
}

#[test]
fn linked_or_preloaded_it_answers_as_ggmls_own_registry_in_every_release() {
    for release in RELEASES {
        let (app, elsewhere) = (App::new(release, &[]), scratch());
        app.keep_cpu_plugins(&[utf8(release.avx2_plugin().file_name().unwrap().as_ref())]);
        // Link with `nodelete`, because the stock registry unmaps a plugin when it unloads it.
        let gpu = fake_built_with(elsewhere.path().join("libggml-fake.so"), &["-Wl,-z,nodelete"], &["devices=2"]);
        let built_with = |name, registry| {
            compile_c(crate::NEWEST, PROGRAM, &app.path().join(name), &[registry, app.path().join("libggml-base.so")]);
            let mut program = command_at(&app.path().join(name));
            program.arg(app.path()).arg(&gpu);
            program
        };
        let mut stock = built_with("stock", app.path().join(release.registry().file_name().unwrap()));
        let expected = run(&mut stock).success().stdout;
        assert!(expected.contains("CPU Fake; devices CPU Fake0 Fake1; named Fake Fake1"), "{expected}");
        let linked = run(&mut built_with("linked", product().join("lib/libggml-host.so"))).success();
        for ours in [linked, run(&mut under_run(&[], &stock)).success()] {
            assert!(ours.stdout == expected && ours.stderr.contains("ggml-host: "), "{release}: {expected}\n{ours}");
        }
    }
}

#[test]
fn a_crashing_plugin_kills_llama_bench_but_not_under_run() {
    let app = llama();
    add_crashing_plugin(app.path());
    let mut stock = bench(app.command("llama-bench"));
    assert_eq!(run(&mut stock).status.signal(), Some(libc::SIGSEGV));
    let survived = run(&mut under_run(&[], &stock)).success();
    assert_eq!(backends_of(&survived), "CPU");
    assert_eq!(survived.stderr.matches("libggml-cpu-crashing.so: crashed").count(), 1, "{survived}");
}

#[test]
fn run_adds_a_plugin_to_conda_forges_llama_cpp_whose_own_backends_remain() {
    let mut stock = bench(command_at(&script("upstream/stage-conda", &[]).join("bin/llama-bench")));
    stock.args(["-ngl", "0"]);
    let own = backends_of(&run(&mut stock).success());
    assert!(own.contains("BLAS"), "{own}");
    let ours = run(&mut under_run(&["--plugin", utf8(&plugin("example-rust"))], &stock)).success();
    assert_eq!(backends_of(&ours), format!("{own},ExampleRust"));
    assert!(!ours.stderr.contains("broken"), "its own libraries are no faulty plugins: {ours}");
}

#[test]
fn in_conda_forges_llama_cpp_our_cpu_falls_back_on_the_linked_one() {
    let mut completion = command_at(&script("upstream/stage-conda", &[]).join("bin/llama-completion"));
    completion.arg("-m").arg(smollm2("Q8_0")).args(["-p", "Paris is", "-n", "1", "-t", "1", "-c", "256", "-no-cnv"]);
    plugin("cpu");
    let ours = run(&mut under_run(&["--plugin", "cpu", "--prefer", "cpu-rs"], &completion)).success();
    assert!(ours.stderr.contains("FALLBACK = libggml-cpu.so") && !ours.stderr.contains("no fallback"), "{ours}");
}

#[test]
fn an_application_with_linked_backends_gets_the_plugin_without_asking_for_any() {
    let (libraries, folder) = (script("upstream/stage-conda", &[]).join("lib"), scratch());
    let program = folder.path().join("registry");
    compile_c(crate::NEWEST, PROGRAM, &program, &[libraries.join("libggml.so"), libraries.join("libggml-base.so")]);
    let mut stock = command_at(&program);
    stock.arg(folder.path()).arg(fake(folder.path().join("fake.so"), &["devices=2"]));
    let ours = run(&mut under_run(&["--plugin", utf8(&plugin("example-c"))], &stock)).success();
    assert!(ours.stdout.lines().next().unwrap().contains("BLAS CPU ExampleC; devices"), "{ours}");
}

#[test]
fn the_load_options_reach_the_application() {
    let app = llama();
    fake(app.path().join("libggml-unknown.so"), &[]);
    let mut list = app.command("llama-bench");
    list.arg("--list-devices");
    assert!(run(&mut under_run(&["--require", "gpu"], &list)).success().stdout.contains("Fake0"));

    let unmet = run(&mut under_run(&["--exclude", "unknown", "--require", "gpu"], &list));
    assert!(unmet.status.code() == Some(1) && unmet.stderr.contains("no device \"gpu\""), "{unmet}");

    plugin("cpu");
    let named = run(&mut under_run(&["--plugin", "CPU", "--require", "CPU-rs"], &list)).success();
    assert!(named.stderr.contains("libggml-cpu-rs.so: loaded"), "{named}");
    assert!(!run(&mut under_run(&[], &list)).success().stderr.contains("libggml-cpu-rs.so"));
    app.keep_cpu_plugins(&[]);
    assert!(run(&mut under_run(&[], &list)).success().stderr.contains("libggml-cpu-rs.so: loaded"));
}

#[test]
fn run_passes_on_arguments_the_exit_status_and_signals() {
    let mut shell = Command::new("sh");
    let echoed =
        run(&mut under_run(&[], shell.args(["-c", r#"printf '%s|' "$@"; exit 42"#, "sh", "--path", "a b", ""])));
    assert_eq!((echoed.status.code(), echoed.stdout.as_str()), (Some(42), "--path|a b||"));

    let mut waiting = under_run(&[], Command::new("sh").args(["-c", "echo ready; exec sleep 60"]));
    let mut child = waiting.stdout(Stdio::piped()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: `kill` touches no memory, and the child has not been reaped, so its pid cannot have been reused.
    unsafe { libc::kill(child.id() as libc::pid_t, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
}

#[test]
fn run_leaves_sigpipe_as_its_caller_set_it() {
    for trap in ["", "trap '' PIPE;"] {
        let script = format!(r#"{trap} grep SigIgn /proc/self/status; "$0" run grep SigIgn /proc/self/status"#);
        let mut shell = command_at(Path::new("sh"));
        let printed = run(shell.args(["-c", &script]).arg(product().join("bin/ggml-host"))).success().stdout;
        assert!(matches!(Vec::from_iter(printed.lines())[..], [before, under] if before == under), "{printed}");
    }
}

#[test]
fn a_variable_that_cannot_be_used_ends_a_preloaded_application_with_its_name() {
    let app = llama();
    for (name, value) in
        [("TIMEOUT", "soon"), ("EXCLUDE", "["), ("RPC", "no-port"), ("PROBE", "/absent"), ("CORE", "/absent")]
    {
        let mut list = app.command("llama-bench");
        list.arg("--list-devices").env("LD_PRELOAD", product().join("lib/libggml-host.so"));
        let ended = run(list.env(format!("GGML_HOST_{name}"), value));
        assert!(ended.status.code() == Some(1) && ended.stderr.contains(value), "{ended}");
    }
}

#[test]
fn the_ladder_still_searches_after_one_file_was_loaded() {
    let app = app();
    let libraries = [product().join("lib/libggml-host.so"), app.path().join("libggml-base.so")];
    compile_c(RELEASE, "host/tests/embedding/programs/one_file.c", &app.path().join("one-file"), &libraries);
    let idle = fake(app.path().join("idle.so"), &["devices=0"]);
    assert_eq!(run(command_at(&app.path().join("one-file")).arg(idle)).success().stdout, "CPU\n");
}

#[test]
fn a_wrong_call_starts_nothing() {
    let cases: [(&[&str], _, _); 6] = [
        (&["--", "/no such program"], 127, "/no such program"),
        (&["--", "/"], 126, "cannot run /"),
        (&["--plugin", "/no such plugin.so", "--", "echo", "ran"], 2, "no such file"),
        (&["--exclude", "[", "--", "echo", "ran"], 2, "not a glob"),
        (&["--rpc", "box", "--", "echo", "ran"], 2, "HOST:PORT"),
        (&[], 2, "APP"),
    ];
    for (arguments, status, words) in cases {
        let refused = run(shipped_command().arg("run").args(arguments));
        assert!(refused.status.code() == Some(status) && refused.stderr.contains(words), "{refused}");
        assert_eq!(refused.stdout, "");
    }
}

#[test]
fn run_works_from_a_prefix_that_ld_preload_cannot_spell() {
    let (app, folder) = (llama(), scratch());
    add_crashing_plugin(app.path());
    let prefix = copy_product(&folder.path().join("my tools: 显卡"));
    let mut command = command_at(&prefix.join("bin/ggml-host"));
    command
        .args(["run", "sh", "-c", r#"exec 3>&- 4>&-; "$0" --list-devices; true"#])
        .arg(app.path().join("llama-bench"));
    let listed = run(&mut command).success();
    assert!(listed.stderr.contains(&format!("{GOOD}: loaded")), "{listed}");

    std::fs::remove_file(prefix.join("lib/libggml-host.so")).unwrap();
    let refused = run(&mut command);
    assert!(
        refused.status.code() == Some(1) && refused.stderr.contains("libggml-host.so, which `run` needs"),
        "{refused}"
    );
}

#[test]
fn run_says_when_it_cannot_reach_a_programs_registry() {
    let (app, program) = (app(), Path::new("linked-in"));
    let libraries = [product().join("lib/libggml-host.a"), app.path().join("libggml-base.so")];
    compile_c(RELEASE, PROGRAM, &app.path().join(program), &libraries);
    let warned = run(&mut under_run(&[], &Command::new(app.path().join(program))));
    assert!(warned.stderr.contains("has ggml's registry linked in, so it keeps its own loader"), "{warned}");
}

#[test]
fn a_preferred_cpu_plugin_does_the_work_under_run() {
    let app = llama();
    plugin("cpu");
    let mut completion = app.completion_command(&smollm2("Q8_0"), "The capital of France is", 2);
    completion.args(["-t", "1", "--no-warmup"]);
    let core = app.path().join("libggml-base.so");
    let options = ["--plugin", "cpu", "--prefer", "cpu-rs", "--core", utf8(&core)];
    let finished = run(&mut under_run(&options, &completion)).success();
    assert!(finished.stdout.contains("is Paris") && finished.counter("mul_mat") > 200, "{finished}");
}

#[test]
fn threads_may_race_to_the_first_use() {
    let (app, program) = (App::new(RELEASE, &[]), "host/tests/embedding/programs/threads.c");
    let stock = app.path().join(RELEASE.registry().file_name().unwrap());
    let libraries = [product().join("lib/libggml-host.so"), stock.clone(), app.path().join("libggml-base.so")];
    compile_c(RELEASE, program, &app.path().join("threads"), &libraries);
    for _ in 0..5 {
        let mut threads = command_at(Path::new("timeout"));
        threads.arg("60").arg(app.path().join("threads")).arg(&stock).arg(app.path().join(GOOD)).arg(plugin("cpu"));
        assert_eq!(run(&mut threads).success().stdout, "1 1 1 1 1 1 1 1 ");
    }
}
