//! Our plugin DLLs in a real Windows release of ggml and llama.cpp, which uses the Visual C++ runtime.

use crate::listing::passed_check;
use crate::port::{Application, COMPUTE_OUTPUT, Port};
use ggml_testkit::{SuiteRun, run};
use std::fs;

/// The Windows release without its CPU variants above Haswell, so that our plugin scores highest on any test machine.
fn up_to_haswell() -> Application {
    let application = Application::new(Port::Windows);
    for variant in
        ["alderlake", "cannonlake", "cascadelake", "cooperlake", "icelake", "sapphirerapids", "skylakex", "zen4"]
    {
        fs::remove_file(application.path().join(format!("ggml-cpu-{variant}.dll"))).unwrap();
    }
    application
}

#[test]
fn stock_ggml_picks_the_cpu_dll_and_computes_with_it() {
    let application = up_to_haswell();
    application.add(&Port::Windows.plugin("cpu"));
    let computed = run(&mut application.compute()).success();
    assert_eq!(computed.stdout.trim_end(), COMPUTE_OUTPUT, "{computed}");
    assert!(computed.stderr.contains("ggml-cpu-rs.dll") && computed.counter("mul_mat") == 1, "{computed}");
}

#[test]
fn upstreams_suite_passes_both_cpu_dlls() {
    for (part, device) in [("cpu", "CPU-rs"), ("cpu-ref", "CPU-ref")] {
        // Give the DLL a name that ggml's plugin search ignores, so that a stock CPU variant remains the reference.
        let application = Application::new(Port::Windows);
        application.write("ours.dll", fs::read(Port::Windows.plugin(part)).unwrap());
        let mut suite = application.command("test-backend-ops.exe");
        suite.env("GGML_BACKEND_PATH", "ours.dll").args(["test", "-b", device]);
        let run = SuiteRun::passing(suite.args(["-o", "RMS_NORM,SILU,SCALE,ARGMAX"]));
        assert!(run.passed.len() >= 20, "{}", run.finished);
    }
}

#[test]
fn check_passes_the_cpu_dll_with_repacked_weights() {
    let application = Application::new(Port::Windows);
    application.add(&Port::Windows.plugin("cpu"));
    passed_check(&mut application.host(&["check", "--device", "CPU-rs"]));
}

#[test]
fn run_names_install_which_works_and_is_undone() {
    let (application, tools) = (up_to_haswell(), Application::empty(Port::Windows));
    let refused = run(&mut tools.host(&["run", "--", "llama-cli.exe"]));
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("ggml-host install"), "{refused}");

    let mut compute = application.compute();
    let count = || application.path().read_dir().unwrap().count();
    let before = count();
    tools.add(&Port::Windows.plugin("cpu"));
    run(tools.host(&["install", "cpu", "--into"]).arg(application.path())).success();
    assert_eq!(run(&mut compute).success().counter("mul_mat"), 1);
    run(tools.host(&["uninstall", "--from"]).arg(application.path())).success();
    assert_eq!(count(), before);
}
