//! `doctor -- COMMAND`

use crate::rig::*;
use crate::support::{GOOD, compile, fake, fake_built_with, scratch, text, write};
use ggml_testkit::run;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

#[test]
fn the_plugins_that_a_command_really_loads_are_reported() {
    let (app, current) = (llama(), scratch());
    // `doctor APP` would not see this plugin, which the application finds only because of where it is started.
    fake(current.path().join("libggml-cuda.so"), &[]);
    let absent = current.path().join("libabsent.so");
    compile(&write(absent.with_extension("c"), ""), &absent, &["-Wl,-soname,libabsent.so"]);
    fake_built_with(app.path().join("libggml-hip.so"), &[absent.to_str().unwrap()], &[]);
    std::fs::remove_file(absent).unwrap();

    let mut doctor = doctor();
    doctor.args(["--json", "--", "sh", "-c", r#"true | "$0" --list-devices"#]).arg(app.path().join("llama-bench"));
    let seen = Seen::by(doctor.current_dir(current.path()));
    assert!(seen.run.status.success() && seen.run.stderr.contains("Available devices"), "{}", seen.run);
    assert_eq!((seen.devices(), seen.field("release")), (vec!["Fake0", "CPU"], "0.29.0"));
    assert_eq!([GOOD, "libggml-hip.so"].map(|file| seen.verdict_on(file)), ["loaded", "broken"]);
}

#[test]
fn a_wheels_ggml_is_seen_only_when_it_is_imported() {
    let python = python_environment().join("bin/python");
    let seen = Seen::by(doctor().args(["--json", "--"]).arg(&python).args(["-c", "import _pywhispercpp"]));
    assert!(seen.expect("linked", &["CPU"]).field("core").contains("pywhispercpp.libs"), "{}", seen.run);
    assert!(seen.recommends("python -c 'import _pywhispercpp'"), "{}", seen.run);

    let without = run(doctor().arg("--").arg(&python).args(["-c", "print('ran')"]));
    assert!(without.status.code() == Some(1) && without.stdout == "ran\n", "{without}");
    assert!(without.stderr.contains("loaded no ggml"), "{without}");
}

#[test]
fn a_command_that_fails_or_is_missing_fails_the_report() {
    let app = llama();
    let mut failing = doctor();
    failing.args(["--", "sh", "-c", r#""$0" --list-devices; exit 3"#]).arg(app.path().join("llama-bench"));
    let failed = run(&mut failing);
    assert!(failed.status.code() == Some(1) && failed.stdout.contains("computes on CPU"), "{failed}");
    assert!(failed.stderr.contains("exited with status 3"), "{failed}");
    let missing = run(doctor().args(["--", "no-such-program"]));
    assert!(missing.status.code() == Some(1) && missing.stderr.contains("cannot run no-such-program"), "{missing}");
}

#[test]
fn a_server_is_reported_on_when_the_user_ends_it() {
    let server = "import _pywhispercpp, sys, time; print('serving', file=sys.stderr, flush=True); time.sleep(600)";
    let mut doctor = doctor();
    doctor.args(["--json", "--"]).arg(python_environment().join("bin/python")).args(["-c", server]);
    let mut doctor = doctor.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let (mut log, mut line) = (BufReader::new(doctor.stderr.take().unwrap()), String::new());
    log.read_line(&mut line).unwrap();
    assert_eq!(line, "serving\n");
    run(Command::new("sh").args(["-c", &format!("kill -TERM {}", doctor.id())])).success();
    log.read_to_string(&mut line).unwrap();
    let ended = doctor.wait_with_output().unwrap();
    let report: serde_json::Value = serde_json::from_slice(&ended.stdout).unwrap();
    assert!(ended.status.success() && text(&report["application"]["name"]) == "pywhispercpp", "{report:#}");
}

#[test]
fn a_commands_secrets_stay_out_of_the_report() {
    for format in ["--json", "--verbose"] {
        let mut doctor = doctor();
        doctor.args([format, "--"]).arg(python_environment().join("bin/python"));
        let shown = run(doctor.args(["-c", "import _pywhispercpp", "--api-key", "s3cr3t", "--token=s3cr3t"])).success();
        assert!(shown.stdout.contains("--api-key YOUR-SECRET"), "{shown}");
        assert!(!shown.stdout.contains("s3cr3t") && !shown.stderr.contains("s3cr3t"), "{shown}");
    }
}
