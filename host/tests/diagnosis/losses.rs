//! Plugins that work for our loader and that the application loses. Each remedy is pasted, and must bring the device.

use crate::product::{ggml_headers, utf8};
use crate::rig::*;
use crate::support::{GOOD, RELEASE, command_at, compile, fake, fake_built_with, write};
use ggml_testkit::{App, project, run};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Asserts that `device` is lost for a cause with `words`, under both forms of `doctor`, and that the remedy works.
#[track_caller]
fn expect_lost(app: &App, device: &str, words: &[&str]) {
    let program = app.path().join("llama-bench");
    assert_eq!(listed_by(app.command("llama-bench").envs([ANY_VULKAN_DEVICE])), [""; 0]);
    let seen = Seen::by(doctor().arg("--json").arg(&program).envs([ANY_VULKAN_DEVICE]));
    let remedy = seen.expect("plugins", &["CPU"]).only_finding(words);

    // With `--path` our loader waits for its whole test, which takes the software Vulkan driver half a minute.
    if device != "Vulkan0" {
        let by_option = Seen::by(doctor().args(["--json", "--path"]).arg(app.path()));
        by_option.expect("plugins", &["CPU"]).only_finding(words);
        assert_eq!(by_option.json["devices"][0]["name"], device);
    }

    let repaired = paste(&format!("{remedy}\n{} --list-devices", program.display()), &[ANY_VULKAN_DEVICE]);
    assert_eq!(names_in(&repaired), [device], "{repaired}");
}

fn library(file: PathBuf) -> PathBuf {
    let soname = format!("-Wl,-soname,{}", file.file_name().unwrap().display());
    compile(&write(file.with_extension("c"), ""), &file, &[&soname]);
    file
}

#[test]
fn a_library_beside_the_plugin_but_off_its_runpath() {
    let app = llama();
    let runtime = library(app.path().join("libruntime.so.1"));
    fake_built_with(app.path().join("libggml-cuda.so"), &[utf8(&runtime), "-Wl,-rpath,/built/elsewhere"], &[]);
    expect_lost(&app, "Fake0", &["libggml-cuda.so", "libruntime.so.1: cannot open shared object file", "RUNPATH"]);
}

#[test]
fn a_plugin_with_a_version_in_its_name() {
    let app = llama();
    link(&vulkan_plugin(), app.path().join("libggml-vulkan.so.0"));
    expect_lost(&app, "Vulkan0", &["libggml-vulkan.so.0", "exact name"]);
}

#[test]
fn a_family_that_ggml_does_not_scan() {
    let app = llama();
    fake(app.path().join("libggml-mygpu.so"), &[]);
    expect_lost(&app, "Fake0", &["libggml-mygpu.so", "fixed list"]);
}

#[test]
fn a_plugin_in_a_subfolder() {
    let app = llama();
    fake(app.path().join("my gpu's/libggml-cuda.so"), &[]);
    expect_lost(&app, "Fake0", &["libggml-cuda.so", "not that folder"]);
}

#[test]
fn a_variant_without_a_score() {
    let app = llama();
    fake_built_with(app.path().join("libggml-cuda-new.so"), &["-DNO_SCORE"], &[]);
    expect_lost(&app, "Fake0", &["libggml-cuda-new.so", "no score"]);
}

#[test]
fn a_better_variant_that_does_not_start_costs_the_whole_family() {
    let app = llama();
    fake(app.path().join("libggml-cpu-best.so"), &["score=5000", "api=1"]);
    let seen = see(app.path());
    assert!(seen.devices().is_empty() && seen.run.status.code() == Some(1), "{}", seen.run);
    paste(seen.only_finding(&[GOOD, "prefers libggml-cpu-best.so"]), &[]);
    see(app.path()).expect("plugins", &["CPU"]).expect_no_finding();
}

#[test]
fn a_plugin_that_kills_or_hangs_the_application_is_named() {
    for (deed, words) in [("do=segv", "SIGSEGV"), ("do=hang", "hung")] {
        let app = llama();
        fake(app.path().join("libggml-cuda.so"), &["at=init", deed]);
        let seen = Seen::by(doctor().args(["--json", "--timeout", "3"]).arg(app.path()));
        assert!(seen.devices().is_empty() && seen.run.status.code() == Some(1), "{}", seen.run);
        paste(seen.only_finding(&[words, "libggml-cuda.so"]), &[]);
        run(app.command("llama-bench").arg("--list-devices")).success();
    }
}

#[test]
fn a_faulty_plugin_that_the_application_uses_is_a_finding() {
    let app = llama();
    fake(app.path().join("libggml-cuda.so"), &["at=compute", "do=segv"]);
    let seen = see(app.path());
    assert_eq!((seen.devices(), seen.verdict_on("libggml-cuda.so")), (vec!["Fake0", "CPU"], "crashed"));
    seen.only_finding(&["uses libggml-cuda.so", "SIGSEGV"]);
}

#[test]
fn the_programs_rpath_serves_only_plugins_without_a_runpath() {
    let app = llama();
    let [one, other] = ["libone.so", "libother.so"].map(|name| library(app.path().join("private").join(name)));
    fake_built_with(app.path().join("libggml-cuda.so"), &[utf8(&one)], &["name=Inherits"]);
    fake_built_with(app.path().join("libggml-hip.so"), &[utf8(&other), "-Wl,--enable-new-dtags,-rpath,/nowhere"], &[]);
    let (program, mut cc) = (app.path().join("devices"), Command::new("cc"));
    cc.arg("-I").arg(ggml_headers(RELEASE)).arg(project().join("host/tests/embedding/programs/devices.c"));
    cc.arg("-o").args([&program, &RELEASE.registry(), &RELEASE.core()]);
    run(cc.arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN/private:$ORIGIN")).success();

    assert_eq!(run(&mut command_at(Path::new(&program))).stdout, "devices: Inherits0 CPU");
    let seen = see(program);
    assert_eq!(seen.devices(), ["Inherits0", "CPU"], "{}", seen.run);
    assert_eq!(["libggml-cuda.so", "libggml-hip.so"].map(|file| seen.verdict_on(file)), ["loaded", "broken"]);
}

#[test]
fn a_better_variant_that_the_application_never_tries() {
    let app = llama();
    fake(app.path().join("libggml-cuda-old.so"), &["score=1", "name=Old"]);
    fake(app.path().join("plugins/libggml-cuda-new.so"), &["score=2", "name=New"]);
    let seen = see(app.path().join("llama-bench"));
    let remedy = seen.expect("plugins", &["Old0", "CPU"]).only_finding(&["libggml-cuda-new.so", "not that folder"]);
    assert!(remedy.contains(" run --plugin "), "{remedy}");
}
