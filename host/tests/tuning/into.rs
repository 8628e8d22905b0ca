//! The APP forms of `install --into` and `uninstall --into`.

use crate::rig::{OURS, PROMPT, Rig, STOCK};
use crate::support::{fake, write};
use ggml_testkit::{Finished, conda, folder_state, plugin, run};
use std::ffi::OsStr;
use std::fs;
use std::process::Command;

fn into(rig: &Rig, words: &[&str], application: impl AsRef<OsStr>) -> Finished {
    run(rig.command(words[0]).args(&words[1..]).arg("--into").arg(application).env("PATH", rig.app.path()))
}

#[track_caller]
fn expect_refusal(refused: Finished, words: &str) {
    assert!(refused.status.code() == Some(1) && refused.stderr.contains(words), "{refused}");
}

#[test]
fn a_program_by_path_or_by_name_means_its_plugin_folder() {
    let rig = Rig::new(PROMPT);
    let before = folder_state(rig.app.path());
    let installed = into(&rig, &["install", "cpu"], "llama-bench").success();
    assert!(rig.app.path().join(OURS).exists() && installed.stderr.contains("ggml-host tune "), "{installed}");
    assert_eq!(rig.cpu_in_use(), STOCK);
    into(&rig, &["uninstall"], rig.app.path().join("llama-bench")).success();
    assert_eq!(folder_state(rig.app.path()), before);
    expect_refusal(into(&rig, &["install", "cpu"], "no-such-program"), "no-such-program");
}

#[test]
fn an_application_that_would_not_use_the_plugin_is_refused_with_what_works() {
    let rig = Rig::new(PROMPT);
    let (linked, ollama) = (conda("llama.cpp"), conda("ollama"));
    for folder in [linked.clone(), linked.join("lib"), linked.join("bin"), linked.join("bin/llama-bench")] {
        expect_refusal(into(&rig, &["install", "cpu"], folder), "run --plugin cpu --prefer cpu-rs -- ");
    }
    expect_refusal(into(&rig, &["install", "cpu"], ollama.join("lib/ollama")), "Ollama 0.30");
}

#[test]
fn webgpu_without_a_device_is_installed_with_a_warning() {
    let rig = Rig::new(PROMPT);
    let installed = into(&rig, &["install", plugin("webgpu").to_str().unwrap()], rig.app.path()).success();
    let listed = run(rig.app.command("llama-bench").arg("--list-devices")).success();
    assert_eq!(installed.stderr.contains("will have no effect"), !listed.stdout.contains("WebGPU0"), "{installed}");
}

#[test]
fn a_folder_with_a_record_of_the_first_release_is_updated_and_restored() {
    let rig = Rig::new(PROMPT);
    let before = folder_state(rig.app.path());
    let old = fake(rig.app.path().join(OURS), &[]);
    let digest = run(Command::new("sha256sum").arg(&old)).success().stdout[..64].to_owned();
    let files = format!(r#"[{{"name": "{OURS}", "plugin": "cpu-rs", "sha256": ["{digest}"]}}]"#);
    write(rig.app.path().join(".ggml-host-install.json"), format!(r#"{{"format_version": 1, "files": {files}}}"#));
    for words in [&["apps"][..], &["doctor", "llama-bench"]] {
        let shown = run(rig.command(words[0]).args(&words[1..]).env("PATH", rig.app.path())).success();
        assert!(shown.stdout.contains("cpu-rs (outscored)"), "{shown}");
    }
    assert!(into(&rig, &["install", "cpu"], "llama-bench").success().stdout.starts_with("updated"));
    assert_eq!(fs::read(old).unwrap(), fs::read(plugin("cpu")).unwrap());
    into(&rig, &["uninstall", "cpu"], "llama-bench").success();
    assert_eq!(folder_state(rig.app.path()), before);
}

#[test]
fn a_folder_that_was_deleted_can_be_uninstalled_once() {
    let rig = Rig::new(PROMPT);
    into(&rig, &["install", "cpu"], rig.app.path()).success();
    fs::remove_dir_all(rig.app.path()).unwrap();
    assert!(into(&rig, &["uninstall"], rig.app.path()).success().stdout.contains("was gone already"));
    expect_refusal(into(&rig, &["uninstall"], rig.app.path()), "cannot use the folder");
}

#[test]
fn a_folder_near_the_core_is_refused_unless_a_program_would_search_it() {
    let rig = Rig::new(PROMPT);
    let folder = rig.app.path().join("plugins");
    fs::create_dir(&folder).unwrap();
    expect_refusal(into(&rig, &["install", "cpu"], &folder), "does not load plugins from");
    assert_eq!(folder.read_dir().unwrap().count(), 0);
    fs::copy("/bin/true", folder.join("program")).unwrap();
    into(&rig, &["install", "cpu"], &folder).success();
    assert!(folder.join(OURS).exists());
}
