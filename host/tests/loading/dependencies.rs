//! The libraries and the core that a plugin needs.

use crate::support::*;
use ggml_testkit::Release;
use std::fs;
use std::path::{Path, PathBuf};

fn fake_needing(file: PathBuf, needs: &[&Path], flags: &[&str]) -> PathBuf {
    let needs = Vec::from_iter(needs.iter().map(|needed| needed.to_str().unwrap()));
    fake_built_with(file, &[&needs, flags].concat(), &[])
}

/// This is the situation of the CUDA plugin on a machine without CUDA.
#[test]
fn every_missing_library_is_named_with_who_needs_it() {
    let (app, elsewhere) = (app(), scratch());
    let runtime = library(elsewhere.path(), "libabsentrt.so.12", &[]);
    let nested = library(elsewhere.path(), "libabsentLt.so.12", &[]);
    let blas = library(app.path(), "libpresentblas.so.12", &[&nested]);
    let file = fake_needing(app.path().join("libggml-cuda.so"), &[&runtime, &blas], &["-Wl,-rpath,$ORIGIN:"]);
    let words = ["missing", "libabsentrt.so.12", "libabsentLt.so.12 (needed by libpresentblas.so.12)"];
    doctor(app.path(), &[]).expect(&file, "broken", &words).expect_good_cpu();

    let mut with_path = command();
    with_path.args(["doctor", "--json", "--path"]).arg(app.path()).env("LD_LIBRARY_PATH", elsewhere.path());
    Diagnosis::of(&mut with_path).expect(&file, "loaded", &[]);
}

#[test]
fn a_library_beside_the_plugin_is_found_off_the_search_path() {
    let app = app();
    let inner = library(app.path(), "libinner.so.1", &[]);
    let outer = library(&app.path().join("gpu_v1"), "libouter.so.1", &[&inner]);
    let file = fake_needing(app.path().join("gpu_v1/libggml-gpu.so"), &[&outer], &[]);
    doctor(app.path(), &[]).expect(file, "loaded", &[]);
}

#[test]
fn one_that_cannot_be_loaded_beforehand_is_pointed_at() {
    let app = app();
    let unnamed = app.path().join("libunnamed.so");
    compile(&write(app.path().join("empty.c"), ""), &unnamed, &[]);
    let flags = ["-L", app.path().to_str().unwrap(), "-lunnamed"];
    let file = fake_built_with(app.path().join("libggml-gpu.so"), &flags, &[]);
    doctor(app.path(), &[]).expect(file, "broken", &["off its search path", unnamed.to_str().unwrap()]);
}

#[test]
fn a_truncated_library_is_named_before_it_is_mapped() {
    let app = app();
    let needed = library(app.path(), "libcut.so.1", &[]);
    let file = fake_needing(app.path().join("libggml-gpu.so"), &[&needed], &["-Wl,-rpath,$ORIGIN"]);
    write(&needed, &fs::read(&needed).unwrap()[..5000]);
    doctor(app.path(), &[]).expect(file, "broken", &["libcut.so.1", "truncated"]).expect_good_cpu();
}

#[test]
fn an_empty_runpath_entry_does_not_reach_the_current_folder() {
    let (app, current, real) = (app(), scratch(), scratch());
    let mark = current.path().join("ran");
    let planted = |name: &str| {
        let settings = [&*format!("mark={}", mark.display())];
        fake_built_with(current.path().join(name), &[&format!("-Wl,-soname,{name}")], &settings)
    };
    let only_here =
        fake_needing(app.path().join("libggml-here.so"), &[&planted("libhere.so")], &["-Wl,-rpath,$ORIGIN:"]);
    planted("libboth.so");
    let runpath = format!("-Wl,-rpath,:{}", real.path().display());
    let both =
        fake_needing(app.path().join("libggml-both.so"), &[&library(real.path(), "libboth.so", &[])], &[&runpath]);

    let mut doctor = command();
    let diagnosis =
        Diagnosis::of(doctor.args(["doctor", "--json", "--path"]).arg(app.path()).current_dir(current.path()));
    diagnosis.expect(only_here, "broken", &["libhere.so", "current folder"]).expect(both, "loaded", &[]);
    assert!(!mark.exists());
}

#[test]
fn an_import_that_nothing_defines_is_named() {
    let app = app();
    let importing = |name: &str| {
        fake_built_with(app.path().join(format!("libggml-{name}.so")), &[&format!("-DIMPORTS={name}")], &[])
    };
    let files = ["ggml_rope_set_truncate", "cuInit", "ggml_nbytes"].map(importing);
    doctor(app.path(), &[])
        .expect(&files[0], "incompatible", &["ggml_rope_set_truncate", "1.0.0 or later"])
        .expect(&files[1], "broken", &["cuInit"])
        // This plugin imports a core function without linking the core, and relies on the application to have loaded
        // it.
        .expect(&files[2], "loaded", &[]);
}

#[test]
fn the_plugins_own_core_beats_one_on_the_library_path() {
    let app = app();
    let mut doctor = command();
    doctor.args(["doctor", "--json", "--path"]).arg(app.path()).env("LD_LIBRARY_PATH", Release("0.9.4").bin());
    assert_eq!(Diagnosis::of(&mut doctor).expect_good_cpu().json["core"]["version"], "0.29.0");
}

#[test]
fn a_second_core_never_enters_the_process() {
    let app = app();
    let other = Release("1.0.0").avx2_plugin();
    let alone = write(app.path().join("alone/libggml-alone.so"), fs::read(&other).unwrap());
    doctor(app.path(), &["--plugin", other.to_str().unwrap(), "--core", app.path().to_str().unwrap()])
        .expect(&other, "incompatible", &["another core", "ggml 1.0.0"])
        .expect(alone, "incompatible", &["libggml-base.so.1", "missing"])
        .expect_good_cpu();
}

#[test]
fn a_leftover_of_another_release_does_not_choose_the_core() {
    let (app, other) = (app(), Release("1.0.0"));
    app.add_as(&other.core(), "libggml-base.so.1");
    let leftover = app.add_as(&other.stage(&["rpc"]).join("bin/libggml-rpc.so"), "libggml-blas.so");
    doctor(app.path(), &[]).expect(leftover, "incompatible", &["another core"]).expect_good_cpu();
}
