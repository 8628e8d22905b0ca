//! The bridge on Windows, with a real release's CPU plugin and core.

use crate::port::{Application, COMPUTE_OUTPUT, Port};
use ggml_testkit::run;

#[test]
fn an_isolated_plugin_keeps_the_backend_contract() {
    let application = Application::new(Port::Windows);
    let arguments = ["check", "--plugin", "ggml-cpu-haswell.dll", "--isolate", "haswell", "-o", "CONTRACT"];
    let checked = run(&mut application.host(&arguments)).success();
    assert!(checked.stdout.contains(": ok: "), "{checked}");
}

#[test]
fn an_installed_bridge_computes_survives_an_abort_and_is_removed() {
    let [application, vendor] = [(); 2].map(|()| Application::new(Port::Windows));
    let tools = Application::empty(Port::Windows);
    tools.add(&Port::Windows.plugin("bridge"));
    let (mut compute, count) = (application.compute(), || application.path().read_dir().unwrap().count());
    let before = count();
    let install = |plugin| {
        run(tools.host(&["install", "--isolate", "*", "--no-probe"]).arg(plugin).arg("--into").arg(application.path()))
    };

    install(vendor.path().join("ggml-cpu-haswell.dll")).success();
    let computed = run(&mut compute).success();
    assert!(computed.stdout.trim_end() == COMPUTE_OUTPUT && computed.counter("graphs_run") == 1, "{computed}");

    install(vendor.compile("aborting.c", "ggml-aborting.dll", &["-shared", "ggml-base.dll"])).success();
    let failed = run(compute.arg("Aborting0"));
    let is_explained = failed.stderr.contains("isolates ggml-aborting.dll") && failed.stderr.contains("out of cheese");
    assert!(failed.status.code() == Some(1) && is_explained, "{failed}");

    run(tools.host(&["uninstall", "--from"]).arg(application.path())).success();
    assert_eq!(count(), before);
}
