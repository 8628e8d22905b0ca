//! Tests that `install` and `uninstall` either complete or change nothing, and that their exit status says which.

use crate::install::RECORD;
use crate::support::{COMMAND, app, command, command_at, compile, fake, scratch, write};
use ggml_testkit::{project, run};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

/// The files that the commands write, hidden ones included.
fn contents(folder: &Path) -> BTreeMap<OsString, Vec<u8>> {
    let names = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name());
    let is_written = |name: &OsString| {
        [".", "cuda", "hip"].iter().any(|part| name.to_string_lossy().trim_start_matches("libggml-").starts_with(part))
    };
    names.filter(is_written).map(|name| (name.clone(), fs::read(folder.join(name)).unwrap())).collect()
}

fn install(folder: &Path, plugins: &[&Path]) -> Command {
    let mut command = command();
    command.arg("install").args(plugins).arg("--into").arg(folder);
    command
}

#[test]
fn a_full_disk_or_a_signal_at_any_step_changes_nothing() {
    let sources = scratch();
    let disk = sources.path().join("disk.so");
    compile(&project().join("host/tests/embedding/programs/failing_disk.c"), &disk, &[]);
    let old = fake(sources.path().join("old/libggml-cuda.so"), &["name=Old"]);
    let [cuda, hip] = ["cuda", "hip"].map(|name| fake(sources.path().join(format!("libggml-{name}.so")), &[]));
    for (trouble, signal) in [("full", None), ("2", Some(libc::SIGINT))] {
        let app = app();
        run(&mut install(app.path(), &[&old])).success();
        let mut uninstall = command();
        uninstall.args(["uninstall", "cuda", "--from"]).arg(app.path());
        for (mut change, files_after) in [(install(app.path(), &[&cuda, &hip]), 3), (uninstall, 2)] {
            let before = contents(app.path());
            change.env("LD_PRELOAD", &disk).env("TROUBLE", trouble);
            let failures = (1..).map(|step: u32| run(change.env("STEP", step.to_string())));
            let failures = failures.take_while(|finished| !finished.status.success()).inspect(|failed| {
                assert!(failed.stderr.contains("trouble") && failed.stderr.contains("nothing was"), "{failed}");
                assert_eq!((failed.status.signal(), failed.status.code()), (signal, signal.is_none().then_some(1)));
                assert!(contents(app.path()) == before, "{:?} after {failed}", contents(app.path()).keys());
            });
            assert!(failures.count() >= 2);
            let after = contents(app.path());
            assert!(after.len() == files_after && after != before, "{:?}", after.keys());
        }
    }
}

#[test]
fn a_signal_during_the_trial_leaves_no_partial_file() {
    let (app, sources) = (app(), scratch());
    let mark = sources.path().join("loaded");
    let plugin = fake(sources.path().join("libggml-cuda.so"), &["do=hang", &format!("mark={}", mark.display())]);
    let mut child = install(app.path(), &[&plugin]).args(["--timeout", "600"]).stderr(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while !mark.exists() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    // SAFETY: `kill` touches no memory, and the child has not been reaped, so its pid cannot have been reused.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().signal(), Some(libc::SIGTERM));
    assert!(mark.exists() && contents(app.path()).is_empty());
}

#[test]
fn it_succeeds_with_sigchld_ignored_and_with_nowhere_to_print() {
    let (app, sources) = (app(), scratch());
    let [cuda, hip] = ["cuda", "hip"].map(|name| fake(sources.path().join(format!("libggml-{name}.so")), &[]));
    let mut ignoring = command_at("env".as_ref());
    run(ignoring.args(["--ignore-signal=CHLD", COMMAND, "install"]).arg(cuda).arg("--into").arg(app.path())).success();
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert!(install(app.path(), &[&hip]).stdout(full).stderr(Stdio::null()).status().unwrap().success());
    assert_eq!(contents(app.path()).len(), 3);
}

#[test]
fn a_record_that_an_editor_saved_works_or_gets_a_remedy() {
    let (app, sources) = (app(), scratch());
    run(&mut install(app.path(), &[&fake(sources.path().join("libggml-cuda.so"), &[])])).success();
    let record = app.path().join(RECORD);
    let saved = format!("\u{feff}{}", fs::read_to_string(&record).unwrap().replace('\n', "\r\n"));
    let uninstall = || run(command().args(["uninstall", "--from"]).arg(app.path()));
    let utf16 = Vec::from_iter(saved.encode_utf16().flat_map(u16::to_le_bytes));
    for (bytes, remedy) in [(&utf16[..], "save it as UTF-8"), (&saved.as_bytes()[..40], "Repair it, or delete it")] {
        write(&record, bytes);
        let refused = uninstall();
        assert!(refused.status.code() == Some(1) && refused.stderr.contains(remedy), "{refused}");
    }
    write(&record, saved);
    uninstall().success();
    assert!(contents(app.path()).is_empty());
}
