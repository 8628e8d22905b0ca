//! `ggml-host install` and `uninstall`.

use crate::product::{copy_product, shipped_command, utf8};
use crate::support::{GOOD, RELEASE, app, command_at, compile, fake, fake_built_with, scratch, write};
use ggml_testkit::{App, Finished, Release, folder_state, plugin, run, script};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

pub const RECORD: &str = ".ggml-host-install.json";

fn install(folder: &Path, plugins: &[&str]) -> Finished {
    run(shipped_command().arg("install").args(plugins).arg("--into").arg(folder))
}

fn uninstall(folder: &Path, plugins: &[&str]) -> Finished {
    run(shipped_command().arg("uninstall").args(plugins).arg("--into").arg(folder))
}

#[track_caller]
fn expect_refusal(folder: &Path, action: impl FnOnce() -> Finished, words: &str) {
    let before = folder_state(folder);
    let refused = action();
    assert!(!refused.status.success() && refused.stderr.contains(words), "{refused}");
    assert_eq!(folder_state(folder), before);
}

#[test]
fn the_stock_loader_finds_what_is_installed_and_uninstall_restores_the_folder() {
    let (app, sources) = (App::new(RELEASE, &["llama"]), scratch());
    app.keep_cpu_plugins(&[GOOD]);
    fake(app.path().join("libggml-metal.so"), &["score=0"]);
    let before = folder_state(app.path());
    let webgpu = fake(sources.path().join("libggml-webgpu.so"), &[]);
    plugin("cpu");

    let installed = install(app.path(), &["CPU", utf8(&webgpu)]).success();
    assert!(installed.stdout.contains("borrows the family musa") && installed.stderr.is_empty(), "{installed}");
    assert_eq!(app.path().join("libggml-cpu-rs.so").metadata().unwrap().mode() & 0o777, 0o755);
    let listed = run(app.command("llama-bench").arg("--list-devices")).success();
    assert!(listed.stdout.contains("Fake0"), "{listed}");
    assert!(
        ["libggml-musa-webgpu.so", "libggml-cpu-rs.so"].iter().all(|file| listed.stderr.contains(file)),
        "{listed}"
    );

    fake(&webgpu, &["name=Newer"]);
    assert!(install(app.path(), &[utf8(&webgpu)]).success().stdout.starts_with("updated"));
    assert_eq!(fs::read(app.path().join("libggml-musa-webgpu.so")).unwrap(), fs::read(&webgpu).unwrap());

    uninstall(app.path(), &["webgpu"]).success();
    assert_eq!(folder_state(app.path()).len(), before.len() + 2);
    // The temporary file that a killed installation would leave behind.
    write(app.path().join(".ggml-host-partial-abc.tmp"), "");
    uninstall(app.path(), &[]).success();
    assert_eq!(folder_state(app.path()), before);
    assert!(uninstall(app.path(), &[]).success().stdout.contains("nothing is installed"));
}

#[test]
fn nothing_is_installed_unless_every_plugin_fits() {
    let (app, sources) = (app(), scratch());
    let good = fake(sources.path().join("libggml-good.so"), &[]);
    let cases = [
        (fake(sources.path().join("libggml-cpu-crash.so"), &["do=segv"]), "crashed"),
        (fake(sources.path().join("libggml-wrong.so"), &["wrong=MUL"]), "MUL"),
        (sources.path().join("libggml-cpu-old.so"), "incompatible"),
        (write(sources.path().join("libggml-text.so"), "text"), "broken"),
        (sources.path().join("missing.so"), "no such file"),
        (sources.path().to_owned(), "is not a file"),
        (good.clone(), "twice"),
    ];
    fs::copy(Release("0.17.0").avx2_plugin(), &cases[2].0).unwrap();
    for (bad, words) in cases {
        expect_refusal(app.path(), || install(app.path(), &[utf8(&good), utf8(&bad)]), words);
    }
    let bare = sources.path().join("no/core");
    expect_refusal(sources.path(), || install(&bare, &[utf8(&good)]), "cannot use the folder");
    fs::create_dir_all(&bare).unwrap();
    expect_refusal(&bare, || install(&bare, &[utf8(&good)]), "--core");
    install(&bare, &[utf8(&good), "--core", utf8(&RELEASE.core())]).success();
}

#[test]
fn a_file_that_it_did_not_write_is_never_replaced_or_removed() {
    let (app, sources) = (app(), scratch());
    let namesake = fake(sources.path().join(GOOD), &[]);
    expect_refusal(app.path(), || install(app.path(), &[utf8(&namesake)]), "left alone");
    expect_refusal(app.path(), || uninstall(app.path(), &[GOOD]), "was not installed");

    let (source, copy) = (fake(sources.path().join("libggml-cuda.so"), &[]), app.path().join("libggml-cuda.so"));
    std::os::unix::fs::symlink("dangling", &copy).unwrap();
    expect_refusal(app.path(), || install(app.path(), &[utf8(&source)]), "left alone");
    fs::remove_file(&copy).unwrap();

    install(app.path(), &[utf8(&source)]).success();
    write(&copy, "the application's next version brought its own");
    expect_refusal(app.path(), || install(app.path(), &[utf8(&source)]), "left alone");
    let kept = uninstall(app.path(), &[]);
    assert!(kept.status.code() == Some(1) && kept.stderr.contains("has changed"), "{kept}");
    assert!(copy.exists() && !app.path().join(RECORD).exists());
}

#[test]
fn a_record_that_it_cannot_trust_stops_it() {
    let (app, sources) = (app(), scratch());
    let source = fake(sources.path().join("libggml-cuda.so"), &[]);
    let outside = r#"{"format_version": 1, "files": [{"name": "../libggml-x.so", "plugin": "x", "sha256": []}]}"#;
    for (record, words) in [(r#"{"format_version": 2}"#, "format is 2"), ("{", "damaged"), (outside, "in its folder")] {
        write(app.path().join(RECORD), record);
        expect_refusal(app.path(), || install(app.path(), &[utf8(&source)]), words);
        expect_refusal(app.path(), || uninstall(app.path(), &[]), words);
    }
}

#[test]
fn it_warns_when_the_stock_loader_will_prefer_another_variant() {
    let (app, sources) = (app(), scratch());
    let installed = install(app.path(), &[utf8(&fake(sources.path().join("libggml-cpu-slow.so"), &[]))]).success();
    assert!(installed.stderr.contains(&format!("prefers {GOOD}, which scores 64")), "{installed}");
}

#[test]
fn installations_at_the_same_time_lose_nothing() {
    let (app, sources) = (app(), scratch());
    let before = folder_state(app.path());
    let plugins = ["a", "b", "c"].map(|name| fake(sources.path().join(format!("my {name} 显卡.so")), &[]));
    std::thread::scope(|scope| {
        for plugin in &plugins {
            scope.spawn(|| install(app.path(), &[utf8(plugin)]).success());
        }
    });
    assert_eq!(uninstall(app.path(), &[]).success().stdout.matches("removed").count(), 3);
    assert_eq!(folder_state(app.path()), before);
}

#[test]
fn it_warns_of_a_library_that_the_stock_loader_will_miss() {
    let (app, sources) = (app(), scratch());
    let library = app.path().join("libvendor.so");
    compile(&write(sources.path().join("vendor.c"), "int vendor;"), &library, &["-Wl,-soname,libvendor.so"]);
    let source = fake_built_with(sources.path().join("libggml-cuda.so"), &[utf8(&library)], &[]);
    let installed = install(app.path(), &[utf8(&source)]).success();
    assert!(installed.stderr.contains("needs libvendor.so, which is off its search path"), "{installed}");
}

/// ggml's own build ends each RUNPATH with an empty entry, which stands for the current folder.
#[test]
fn it_does_not_warn_of_a_library_that_the_dynamic_linker_finds_after_the_current_folder() {
    let (app, sources) = (app(), scratch());
    let library = sources.path().join("libvendor.so");
    compile(&write(sources.path().join("vendor.c"), "int vendor;"), &library, &["-Wl,-soname,libvendor.so"]);
    let runpath = format!("-Wl,-rpath,$ORIGIN::{}", sources.path().display());
    let source = fake_built_with(sources.path().join("libggml-cuda.so"), &[utf8(&library), &runpath], &[]);
    let installed = install(app.path(), &[utf8(&source)]).success();
    assert!(!installed.stderr.contains("libvendor.so"), "{installed}");
}

#[test]
fn an_installed_plugin_that_is_also_named_gives_its_devices_once() {
    let (app, sources) = (app(), scratch());
    let source = fake(sources.path().join("libggml-webgpu.so"), &[]);
    install(app.path(), &[utf8(&source)]).success();
    assert_eq!(crate::support::doctor(app.path(), &["--plugin", utf8(&source)]).devices(), ["Fake0", "CPU"]);
}

#[test]
fn of_two_cores_the_one_that_the_applications_plugins_link_judges() {
    let app = App::new(crate::NEWEST, &[]);
    fs::remove_file(app.path().join("libggml-base.so")).unwrap();
    app.add_as(&RELEASE.core(), "libggml-base.so.0");
    let stale = RELEASE.avx2_plugin();
    expect_refusal(app.path(), || install(app.path(), &[utf8(&stale)]), "libggml-base.so.1");
    app.keep_cpu_plugins(&[]);
    for linker in ["libggml-rpc.so", "libggml.so", "libggml.so.1", "libggml.so.1.0.0"] {
        fs::remove_file(app.path().join(linker)).ok();
    }
    expect_refusal(app.path(), || install(app.path(), &[utf8(&stale)]), "more than one ggml core");
}

#[test]
fn a_cpu_backend_under_another_name_is_refused() {
    let (app, sources) = (app(), scratch());
    let renamed = write(sources.path().join("fast.so"), fs::read(plugin("cpu")).unwrap());
    expect_refusal(app.path(), || install(app.path(), &[utf8(&renamed)]), "name it libggml-cpu-NAME.so");
}

#[test]
fn backends_that_a_distribution_links_are_no_faults_and_install_says_that_its_cpu_stays() {
    let (libraries, folder) = (script("upstream/stage-conda", &[]).join("lib"), scratch());
    let doctor = run(shipped_command().args(["doctor", "--path"]).arg(&libraries));
    assert!(doctor.stdout.contains("built without GGML_BACKEND_DL") && doctor.stdout.contains("0 faulty"), "{doctor}");
    plugin("cpu");
    let installed = install(folder.path(), &["cpu", "--core", utf8(&libraries.join("libggml-base.so"))]).success();
    assert!(installed.stderr.contains("links its own CPU backend"), "{installed}");
}

#[test]
fn a_word_for_a_plugin_that_was_not_shipped_is_a_wrong_call_with_advice() {
    let prefix = scratch();
    let command = copy_product(prefix.path()).join("bin/ggml-host");
    for (arguments, parts) in [
        (&["install", "cpu", "--into", "."][..], " c-library cpu\n"),
        (&["inspect", "WebGPU"], " c-library cpu webgpu\n"),
        (&["doctor", "--plugin", "cann"], " c-library cpu cann\n"),
    ] {
        let refused = run(command_at(&command).args(arguments).current_dir(prefix.path()));
        assert_eq!(refused.status.code(), Some(2), "{refused}");
        assert!(refused.stderr.contains(" --prefix ") && refused.stderr.ends_with(parts), "{refused}");
    }
}
