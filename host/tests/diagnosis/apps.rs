//! `ggml-host apps`

use crate::rig::*;
use crate::support::{command, fake, scratch, text};
use ggml_testkit::{conda, run};
use serde_json::Value;
use std::fs;
use std::path::Path;
use std::process::Command;

/// The command for a user whose home and state are in `home`, with nothing active.
fn as_user(home: &Path, path: &[&Path]) -> Command {
    let mut command = command();
    command.env("HOME", home).env("XDG_STATE_HOME", home.join("state")).current_dir(home);
    command.env_remove("VIRTUAL_ENV").env_remove("CONDA_PREFIX").env_remove("XDG_DATA_HOME");
    command.env("PATH", std::env::join_paths(path).unwrap());
    command
}

/// The applications listed, apart from an Ollama that this machine may have.
fn listed(command: &mut Command) -> Vec<Value> {
    let json: Value = serde_json::from_str(&run(command.args(["apps", "--json"])).success().stdout).unwrap();
    json["applications"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| !text(&it["path"]).starts_with("/usr"))
        .cloned()
        .collect()
}

#[test]
fn applications_on_path_in_environments_and_in_usual_folders_are_listed_once_each() {
    let (app, home) = (llama(), scratch());
    for folder in
        [".lmstudio/extensions/backends/avx2-1.0", ".local/share/Jan/data/llamacpp/backends/b1/linux/build/bin"]
    {
        fs::create_dir_all(home.path().join(folder)).unwrap();
        fs::copy(app.path().join("libggml-base.so"), home.path().join(folder).join("libggml-base.so")).unwrap();
    }
    let mark = home.path().join("ran");
    fake(app.path().join("libggml-cuda.so"), &[&format!("mark={}", mark.display())]);
    let (whisper, ollama) = (conda("whisper.cpp"), conda("ollama"));
    let mut apps = as_user(home.path(), &[app.path(), &whisper.join("bin"), &ollama.join("bin")]);
    let listed = listed(apps.env("VIRTUAL_ENV", python_environment()).env("CONDA_PREFIX", &whisper));
    let rows = Vec::from_iter(listed.iter().map(|it| ["name", "kind", "release"].map(|field| text(&it[field]))));
    let expected = [
        ["whisper-cli", "linked", "0.9.5"],
        ["llama-bench", "plugins", "0.29.0"],
        ["Ollama", "unsupported", ""],
        ["pywhispercpp", "linked", "0.13.1"],
        ["LM Studio (avx2-1.0)", "plugins", "0.29.0"],
        ["Jan (bin)", "plugins", "0.29.0"],
    ];
    assert_eq!(rows, expected);
    assert!(!mark.exists() && !home.path().join("state").exists());
}

#[test]
fn an_upgrade_that_deleted_our_plugin_shows() {
    let (app, home) = (llama(), scratch());
    let user = || as_user(home.path(), &[app.path()]);
    let state = || text(&listed(&mut user())[0]["ours"][0]["state"]).to_owned();
    let source = fake(home.path().join("libggml-cuda.so"), &[]);
    run(user().arg("install").arg(&source).arg("--into").arg(app.path())).success();
    assert_eq!(state(), "in-use");

    // One upgrade deletes the files that it does not know, and another replaces the whole folder.
    for deleted in ["libggml-cuda.so", ".ggml-host-install.json"] {
        fs::remove_file(app.path().join(deleted)).unwrap();
        assert_eq!(state(), "deleted");
        Seen::by(user().args(["doctor", "--json", "llama-bench"])).only_finding(&["cuda", "deleted"]);
    }
    let shown = run(user().arg("apps")).success();
    assert!(shown.stdout.contains("cuda (deleted)"), "{shown}");
    assert!(shown.stdout.contains("uninstall cuda --into"), "{shown}");
    run(user().args(["uninstall", "cuda", "--into", "llama-bench"])).success();
    assert_eq!(listed(&mut user())[0]["ours"], serde_json::json!([]));

    run(user().arg("install").arg(source).arg("--into").arg(app.path())).success();
    drop(app);
    let gone = listed(&mut as_user(home.path(), &[]));
    assert!(gone[0]["kind"].is_null() && gone[0]["ours"][0]["state"] == "deleted", "{gone:#?}");
    let shown = run(as_user(home.path(), &[]).arg("apps")).success();
    let folder = text(&gone[0]["path"]);
    assert!(shown.stdout.contains(&format!("uninstall --into {folder}")), "{shown}");
    assert!(!shown.stdout.contains(&format!("doctor {folder}")), "{shown}");
}

#[test]
fn a_folder_that_we_installed_into_is_listed_without_a_core() {
    let (folder, home) = (scratch(), scratch());
    let mut install = as_user(home.path(), &[]);
    install.arg("install").arg(fake(home.path().join("libggml-cuda.so"), &[])).arg("--into").arg(folder.path());
    run(install.arg("--core").arg(crate::support::RELEASE.core())).success();
    let listed = listed(&mut as_user(home.path(), &[]));
    assert!(listed.len() == 1 && listed[0]["ours"][0]["state"] == "no-application", "{listed:#?}");
}

#[test]
fn a_plugin_that_an_upgrade_left_behind_no_longer_fits() {
    let (app, home) = (llama(), scratch());
    let user = || as_user(home.path(), &[app.path()]);
    let source = home.path().join("libggml-cpu-mine.so");
    fs::copy(crate::support::RELEASE.avx2_plugin(), &source).unwrap();
    run(user().arg("install").arg(source).arg("--into").arg(app.path())).success();
    app.keep_cpu_plugins(&["libggml-cpu-mine.so"]);
    let other = ggml_testkit::Release("0.17.0");
    app.add_as(&other.registry(), crate::support::RELEASE.registry().file_name().unwrap().to_str().unwrap());
    app.add(&other.core());
    assert_eq!(listed(&mut user())[0]["ours"][0]["state"], "unfit");
}
