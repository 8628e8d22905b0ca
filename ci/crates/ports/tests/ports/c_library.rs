//! The C library on Windows and on aarch64.

use crate::port::{Application, COMPUTE_OUTPUT, Port};
use ggml_testkit::{project, run};
use std::fs;

/// Builds and runs the C library's `compute.c` example, and returns its standard output.
fn example(port: Port, application: &Application, program: &str, libraries: &[&str]) -> String {
    let (source, dist) = (project().join("host/c-library/examples/compute.c"), port.dist("c-library"));
    let folders = [format!("-I{}/include", dist.display()), format!("-L{}/lib", dist.display())];
    application.compile(source.to_str().unwrap(), program, &[&[&*folders[0], &*folders[1]], libraries].concat());
    // The library runs the `ggml-host` command to probe plugins in a child process.
    application.add_host();
    let ran = run(&mut application.command(program)).success();
    assert!(ran.stdout.contains("result: 12 34 0"), "{ran}");
    ran.stdout
}

fn windows_application() -> Application {
    let application = Application::new(Port::Windows);
    application.add(&Port::Windows.dist("c-library").join("bin/ggml-host.dll"));
    application.compile("faulty.c", "ggml-cpu-init+segv.dll", &["-shared"]);
    application
}

#[test]
fn the_example_links_the_dll_and_survives_a_crashing_plugin() {
    let printed = example(Port::Windows, &windows_application(), "example.exe", &["-lggml-host", "ggml-base.dll"]);
    assert!(printed.contains(r"ggml-cpu-init+segv.dll: it died of an access violation"), "{printed}");
    assert!(printed.contains("显卡 é я"), "{printed}");
}

#[test]
fn the_dll_can_take_the_place_of_ggmls_registry() {
    let application = windows_application();
    application.add_host();
    let mut compute = application.compute();
    assert!(!run(&mut compute).status.success(), "the stock loader must die of the plugin");
    fs::rename(application.path().join("ggml-host.dll"), application.path().join("ggml.v0.4.0.dll")).unwrap();
    let computed = run(&mut compute).success();
    assert_eq!(computed.stdout.trim_end(), COMPUTE_OUTPUT, "{computed}");
}

#[test]
fn the_dll_stays_mapped_and_its_default_variables_reach_stock_plugins() {
    let application = windows_application();
    application.add_host();
    let headers = format!("-I{}", Port::Windows.dist("c-library").join("include").display());
    application.compile("binding.c", "binding.exe", &[&headers]);
    assert_eq!(run(&mut application.command("binding.exe")).success().stdout.trim_end(), "set, mapped");
}

#[test]
fn the_example_runs_on_arm_with_the_shared_and_with_the_static_library() {
    let port = Port::Aarch64("neoverse-n1");
    let application = Application::new(port);
    application.add(&port.dist("c-library").join("lib/libggml-host.so"));
    for library in [&["-lggml-host"][..], &["-l:libggml-host.a", "-lstdc++", "-lm"]] {
        let printed =
            example(port, &application, "example", &[library, &["-L.", "-lggml-base", "-Wl,-rpath,$ORIGIN"]].concat());
        assert!(printed.contains("libggml-cpu-armv8.2_2.so: loaded"), "{printed}");
    }
}
