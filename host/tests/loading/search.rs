//! Where plugins are looked for.

use crate::support::*;
use ggml_testkit::run;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::path::Path;
use std::process::Command;

fn named(file: impl AsRef<Path>, name: &str) {
    fake(file, &[&format!("name={name}")]);
}

fn fakes(diagnosis: &Diagnosis) -> Vec<&str> {
    let mut devices = diagnosis.devices();
    devices.retain(|device| !device.starts_with("CPU"));
    devices.sort();
    devices
}

#[test]
fn any_family_versioned_names_and_odd_spellings_are_found() {
    let app = app();
    fs::rename(app.path().join(GOOD), app.path().join("libggml-cpu.so.0")).unwrap();
    named(app.path().join("libggml-unheard.so.1.2.3"), "A");
    named(app.path().join("LIBGGML-Loud.SO"), "B");
    named(app.path().join("libggml-显卡 one.so"), "C");
    named(app.path().join(OsStr::from_bytes(b"libggml-\xff\xfe.so")), "D");
    write(app.path().join(OsStr::from_bytes(b"\xff notes")), "");
    for passed_by in ["libggml-old.so.bak", "libggml-host.so", "libother.so", "examples/libggml-example.so"] {
        named(app.path().join(passed_by), "No");
    }
    let diagnosis = doctor(app.path(), &[]);
    assert_eq!(fakes(diagnosis.expect("libggml-cpu.so.0", "loaded", &[])), ["A0", "B0", "C0", "D0"]);
}

#[test]
fn one_file_through_several_folders_and_links_loads_once() {
    let (app, other) = (app(), scratch());
    named(app.path().join("libggml-gpu.so.1"), "Once");
    symlink("libggml-gpu.so.1", app.path().join("libggml-gpu.so")).unwrap();
    symlink(app.path().join("libggml-gpu.so"), other.path().join("libggml-alias.so")).unwrap();
    symlink(app.path(), other.path().join("folder")).unwrap();
    let (again, link) = (other.path().join("folder"), other.path().join("libggml-alias.so"));
    let more = [
        "--path",
        other.path().to_str().unwrap(),
        "--path",
        again.to_str().unwrap(),
        "--plugin",
        link.to_str().unwrap(),
    ];
    let diagnosis = doctor(app.path(), &more);
    assert_eq!(diagnosis.expect(&link, "outranked", &["same file"]).devices(), ["Once0", "CPU"]);
}

#[test]
fn the_default_places_are_searched_and_the_current_folder_is_not() {
    let (prefix, app, current) = (scratch(), app(), scratch());
    named(prefix.path().join("bin/libggml-a.so"), "Beside");
    named(prefix.path().join("lib/libggml-b.so"), "Lib");
    named(prefix.path().join("lib/ggml-host/libggml-c.so"), "Shipped");
    named(prefix.path().join("lib/ollama/cuda_v12/libggml-cuda.so"), "Ollama");
    named(prefix.path().join("lib/ggml-host/examples/libggml-d.so"), "Example");
    named(app.path().join("libggml-e.so"), "WithCore");
    named(current.path().join("libggml-f.so"), "Current");
    let program = prefix.path().join("bin/renamed");
    install_command(&program);
    let doctor = |more: &[&str]| {
        Diagnosis::of(command_at(&program).args(["doctor", "--json"]).args(more).current_dir(current.path()))
    };
    let diagnosis = doctor(&["--core", app.path().to_str().unwrap()]);
    assert_eq!(fakes(&diagnosis), ["Beside0", "Lib0", "Ollama0", "Shipped0", "WithCore0"]);
    assert_eq!(diagnosis.plugin("libggml-a.so")["probed"], true);
    assert_eq!(doctor(&["--path", "."]).devices(), ["Current0"]);
}

#[test]
fn a_deleted_current_folder_has_no_effect() {
    let (app, current) = (app(), scratch());
    let mut shell = command_at(Path::new("sh"));
    shell.args(["-c", r#"rmdir "$PWD" && exec "$0" doctor --json --path "$1" --path gone"#, COMMAND]).arg(app.path());
    Diagnosis::of(shell.current_dir(current.path())).expect_good_cpu();
}

#[test]
fn the_backend_path_is_a_file_a_list_a_folder_or_nothing() {
    let (app, folder, current) = (app(), scratch(), scratch());
    let [one, two] = ["one.so", "with:colon.so"].map(|name| folder.path().join(name));
    named(&one, "One");
    named(&two, "Two");
    named(folder.path().join("libggml-three.so"), "Three");
    named(current.path().join("libggml-current.so"), "Current");
    let list = format!(":{}::{}:", one.display(), folder.path().display());
    let rows: [(&OsStr, &[&str]); _] = [
        ("".as_ref(), &[]),
        (":".as_ref(), &[]),
        (two.as_ref(), &["Two0"]),
        (folder.path().as_ref(), &["Three0"]),
        (list.as_ref(), &["One0", "Three0"]),
    ];
    for (value, expected) in rows {
        let mut doctor = command();
        doctor.args(["doctor", "--json", "--path"]).arg(app.path()).env("GGML_BACKEND_PATH", value);
        let diagnosis = Diagnosis::of(doctor.current_dir(current.path()));
        assert_eq!(fakes(diagnosis.expect_good_cpu()), expected, "{value:?}");
        assert_eq!(diagnosis.json["warnings"], serde_json::json!([]));
    }
}

#[test]
fn variables_are_ignored_under_raised_privileges() {
    let (app, folder) = (app(), scratch());
    let (program, extra) = (folder.path().join("ggml-host"), folder.path().join("extra.so"));
    named(&extra, "Extra");
    run(Command::new("cp").arg(COMMAND).arg(&program)).success();
    let found = || {
        let mut doctor = command_at(&program);
        doctor.args(["doctor", "--json", "--path"]).arg(app.path());
        fakes(Diagnosis::of(doctor.env("GGML_BACKEND_PATH", &extra).env("GGML_HOST_PLUGIN", &extra)).expect_good_cpu())
            .len()
    };
    assert_eq!(found(), 1);
    // Pick a group that `chown` allows: root may use any group, and other users only one that they belong to.
    let groups = run(Command::new("id").arg("-G")).success().stdout;
    let group = groups.split_whitespace().nth(1).map_or(65534, |group| group.parse().unwrap());
    chown(&program, None, Some(group)).expect("this test needs root, or a second group");
    fs::set_permissions(&program, fs::Permissions::from_mode(0o2755)).unwrap();
    assert_eq!(found(), 0);
}

#[test]
fn a_folder_that_cannot_be_searched_is_said_so() {
    let run = run(command().args(["--list-devices", "--path", "/no/such/place"]));
    assert!(run.status.code() == Some(1) && run.stdout.is_empty(), "{run}");
    assert!(run.stderr.contains("/no/such/place") && run.stderr.contains("no such folder"), "{run}");
}

#[test]
fn a_folder_given_as_the_core_is_searched_and_its_parent_is_not() {
    let (app, current) = (app(), scratch());
    named(current.path().join("libggml-f.so"), "Current");
    symlink(app.path(), current.path().join(".llama")).unwrap();
    let diagnosis = Diagnosis::of(command().args(["doctor", "--json", "--core", ".llama"]).current_dir(&current));
    assert!(!diagnosis.expect_good_cpu().devices().contains(&"Current0"));
}
