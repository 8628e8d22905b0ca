//! `install --isolate` and `uninstall`, under an application's own loader.

use crate::rig::{NEW, OLD, RECENT, Vendor, app, ggml_host, llama, program, small_model};
use ggml_testkit::{App, Finished, folder_state, project, run};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn install(plugin: &Path, glob: &str, app: &App) -> Finished {
    run(&mut ggml_host(&[&"install", &plugin, &"--isolate", &glob, &"--into", &app.path()]))
}

fn hidden_folders(app: &App) -> Vec<PathBuf> {
    app.path().read_dir().unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect()
}

fn generate(app: &App) -> Finished {
    run(app.command("llama").arg("generate").arg(small_model()).arg("2")).success()
}

#[test]
fn an_installation_stands_alone_and_is_removed_whole() {
    let (app, vendor) = (llama(NEW), Vendor::npu(OLD));
    // The plugin finds one library by a relative path, and one by an absolute path, as in a build tree.
    fs::create_dir(vendor.folder.path().join("runtime")).unwrap();
    let mut cc = Command::new("cc");
    run(cc.args(["-shared", "-xc", "/dev/null", "-o", "runtime/libruntime.so"]).current_dir(vendor.folder.path()))
        .success();
    let plugin = vendor.folder.path().join("libggml-vendor npu é.so");
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-Wl,--no-as-needed", "libggml-npu.so", "-Lruntime", "-lruntime", "libggml-base.so"]);
    cc.arg(format!("-Wl,-rpath,$ORIGIN:$ORIGIN/runtime:{}", vendor.folder.path().display()));
    run(cc.arg("-o").arg(&plugin).current_dir(vendor.folder.path())).success();

    let before = folder_state(app.path());
    for verb in ["installed", "updated"] {
        assert!(install(&plugin, "*", &app).success().stdout.starts_with(verb));
        assert_eq!(hidden_folders(&app).len(), 1);
    }
    drop(vendor);
    assert_eq!(generate(&app).counter("graphs_run"), 2);
    let diagnosis = run(&mut ggml_host(&[&"doctor", &app.path()])).success();
    assert!(diagnosis.stdout.contains("A test NPU (isolated)"), "{diagnosis}");
    run(&mut ggml_host(&[&"uninstall", &plugin, &"--into", &app.path()])).success();
    assert_eq!(folder_state(app.path()), before);
}

#[test]
fn a_failed_installation_changes_nothing() {
    let (app, vendor) = (app(NEW, &[]), Vendor::npu(OLD));
    let before = folder_state(app.path());
    let unmatched = install(&vendor.plugin, "cuda", &app);
    assert!(unmatched.status.code() == Some(2) && unmatched.stderr.contains("matches none"), "{unmatched}");
    vendor.fail_next_graph("abort");
    let crashed = install(&vendor.plugin, "npu", &app);
    assert!(crashed.status.code() == Some(1) && crashed.stderr.contains("out of cheese"), "{crashed}");
    assert_eq!(folder_state(app.path()), before);
}

#[test]
fn the_applications_own_plugin_is_replaced_only_while_the_bridge_can_start() {
    let app = llama(RECENT);
    let stock = generate(&app).stdout;
    install(&app.path().join("libggml-cpu-haswell.so"), "cpu", &app).success();
    let isolated = generate(&app);
    assert!(isolated.stdout == stock && isolated.counter("graphs_run") == 2, "{isolated}");

    let second = install(&RECENT.bin().join("libggml-cpu-x64.so"), "cpu", &app);
    assert!(second.status.code() == Some(1) && second.stderr.contains("would compete with"), "{second}");

    fs::remove_file(hidden_folders(&app)[0].join("libggml-base.so")).unwrap();
    let damaged = generate(&app);
    assert!(damaged.stdout == stock && damaged.stderr.contains("libggml-base.so: there is no such file"), "{damaged}");
}

#[test]
fn doctor_gives_the_command_for_a_plugin_of_another_release() {
    let (app, vendor) = (llama(NEW), Vendor::npu(OLD));
    let diagnosis = run(ggml_host(&[&"doctor", &app.path()]).env("GGML_BACKEND_PATH", &vendor.plugin));
    let is_the_step = |line: &&str| line.contains("--isolate npu --into /") && !line.contains("APP");
    let command = diagnosis.stdout.lines().find(is_the_step).unwrap_or_else(|| panic!("{diagnosis}"));
    let mut shell = Command::new("sh");
    run(shell.args(["-c", command.trim().trim_start_matches("$ ")]).env("XDG_STATE_HOME", app.path())).success();
    assert_eq!(generate(&app).counter("graphs_run"), 2);

    // Without its own core, the bridge would not help.
    fs::remove_file(vendor.folder.path().join("libggml-base.so")).unwrap();
    let alone = run(&mut ggml_host(&[&"doctor", &"--path", &app.path(), &"--plugin", &vendor.plugin]));
    assert!(alone.stdout.contains("incompatible") && !alone.stdout.contains("--isolate"), "{alone}");
}

#[test]
fn the_commands_in_the_manual_work() {
    let (app, vendor) = (app(RECENT, &["llama"]), Vendor::vulkan(OLD));
    let page = fs::read_to_string(project().join("docs/bridge.md")).unwrap();
    let examples = String::from_iter(page.split("```sh").skip(1).map(|rest| rest.split("```").next().unwrap()));
    let path = std::env::join_paths([program().parent().unwrap(), "/usr/bin".as_ref(), "/bin".as_ref()]).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-e", "-c", &examples]).env("PATH", path).env("APP", app.path()).env("OLD", vendor.folder.path());
    // The probe would compile shaders on lavapipe three times.
    shell.env("GGML_HOST_PROBE", "off").env("GGML_VK_VISIBLE_DEVICES", "0");
    let finished = run(shell.env("XDG_STATE_HOME", env!("CARGO_TARGET_TMPDIR"))).success();
    assert_eq!(finished.stdout.matches("(isolated)").count(), 2, "{finished}");
}
