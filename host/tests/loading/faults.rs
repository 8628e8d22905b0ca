//! Plugins that misbehave.

use crate::support::*;
use ggml_testkit::run;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

#[test]
fn a_crash_names_its_stage_and_signal() {
    expect_faults(
        &[
            (&["do=segv"], "crashed", &["SIGSEGV", "constructor"]),
            (&["at=score", "do=ill"], "crashed", &["SIGILL", "ggml_backend_score"]),
            (
                &["at=init", "do=abort", "print=out of luck"],
                "crashed",
                &["SIGABRT", "ggml_backend_init", "out of luck"],
            ),
            (&["at=devices", "do=segv"], "crashed", &["SIGSEGV", "listing its devices"]),
            (&["at=stream", "do=segv"], "crashed", &["SIGSEGV", "stream"]),
            (&["at=compute", "do=ill"], "crashed", &["SIGILL", "compute ADD"]),
            (&["at=compute", "do=segv"], "crashed", &["SIGSEGV", "compute ADD"]),
        ],
        &[],
    );
}

#[test]
fn an_exit_or_an_exception_is_a_crash_with_its_text() {
    expect_faults(
        &[
            (&["do=exit"], "crashed", &["exited with status 0", "constructor"]),
            (&["at=score", "do=exit"], "crashed", &["exited", "ggml_backend_score"]),
            (&["at=init", "do=exit"], "crashed", &["exited", "ggml_backend_init"]),
            (&["do=throw"], "crashed", &["threw", "constructor", "no driver"]),
            (&["at=score", "do=throw"], "crashed", &["threw", "ggml_backend_score", "no driver"]),
            (&["at=init", "do=throw"], "crashed", &["threw", "ggml_backend_init", "no driver"]),
            (&["at=devices", "do=throw"], "crashed", &["threw", "no driver"]),
            (&["at=compute", "do=throw"], "crashed", &["threw", "compute ADD", "no driver"]),
        ],
        &[],
    );
}

#[test]
fn an_exception_stops_at_the_boundary_without_the_probe_too() {
    expect_faults(
        &[
            (&["at=score", "do=throw"], "crashed", &["no driver"]),
            (&["at=init", "do=throw"], "crashed", &["no driver"]),
            (&["at=devices", "do=throw"], "crashed", &["no driver"]),
            (&["null=device.get_props"], "broken", &["get_props"]),
        ],
        &["--no-probe"],
    );
}

#[test]
fn a_null_slot_name_or_device_is_named() {
    expect_faults(
        &[
            (&["none=init", "at=init", "print=no GPU here"], "broken", &["ggml_backend_init", "NULL", "no GPU here"]),
            (&["null=registry.get_device_count"], "broken", &["registry", "get_device_count"]),
            (&["none=registry.get_name"], "broken", &["get_name", "NULL"]),
            (&["none=registry.get_device"], "broken", &["device 0 is NULL"]),
            (&["null=device.reg"], "broken", &["(reg) is NULL"]),
            (&["null=device.get_memory"], "broken", &["device", "get_memory"]),
            (&["null=device.supports_op"], "broken", &["supports_op"]),
            (&["none=device.get_name"], "broken", &["device's name", "NULL"]),
            (&["none=device.get_buffer_type"], "broken", &["get_buffer_type", "NULL"]),
            (&["none=device.init_backend"], "broken", &["init_backend", "NULL"]),
            (&["null=type.alloc_buffer"], "broken", &["buffer type", "alloc_buffer"]),
            (&["null=stream.graph_compute"], "broken", &["stream", "graph_compute"]),
            (&["null=stream.free"], "broken", &["stream", "free"]),
            (&["null=buffer.get_base"], "broken", &["buffer", "get_base"]),
            (&["null=buffer.set_tensor"], "broken", &["buffer", "set_tensor"]),
            (&["type=77"], "broken", &["type", "77"]),
        ],
        &[],
    );
}

#[test]
fn a_plugin_that_does_not_fit_is_refused_with_its_likely_release() {
    expect_faults(
        &[
            (&["api=2"], "incompatible", &["api_version is 2", "needs 3", "0.9.4 to 0.23"]),
            (&["api=99"], "incompatible", &["api_version is 99"]),
            (&["layout=A"], "incompatible", &["layout", "0.9.4 to 0.9.11"]),
            (&["wrong=MUL"], "incompatible", &["MUL wrongly", "element 5", "1.0.0"]),
            (&["wrong=ADD"], "broken", &["ADD wrongly"]),
            (&["none=stream.graph_compute"], "broken", &["compute ADD"]),
        ],
        &[],
    );
}

#[test]
fn a_score_of_zero_or_less_is_unsupported_in_the_plugins_own_words() {
    expect_faults(
        &[
            (&["score=0", "at=score", "print=needs AMX"], "unsupported", &["score is 0", "needs AMX"]),
            (&["score=-3"], "unsupported", &["score is -3"]),
        ],
        &[],
    );
}

#[test]
fn a_plugin_that_meddles_with_the_channel_or_passes_a_limit_is_refused() {
    let long = format!("name={}", "n".repeat(4097));
    expect_faults(
        &[
            (&["at=init", "do=garble"], "broken", &["channel"]),
            (&["at=score", "do=shout"], "broken", &["2147483647 bytes", "limit of 4194304"]),
            (&["at=init", "do=close"], "crashed", &["channel was closed"]),
            (&["devices=1025"], "broken", &["1025 devices", "limit of 1024"]),
            (&["devices=-1"], "broken", &["limit of 1024"]),
            (&[&long], "broken", &["limit of 4096 bytes"]),
        ],
        &[],
    );
}

#[test]
fn a_plugin_at_the_limits_loads() {
    let app = app();
    fake(app.path().join("libggml-many.so"), &["devices=1024"]);
    fake(app.path().join("libggml-wordy.so"), &[&format!("name={}", "n".repeat(4096))]);
    assert_eq!(doctor(app.path(), &[]).devices().len(), 1026);
}

#[test]
fn too_many_candidates_are_refused_before_any_is_read() {
    let folder = scratch();
    (0..4096).for_each(|index| drop(write(folder.path().join(format!("libggml-x-{index}.so")), "")));
    assert_eq!(doctor(folder.path(), &[]).column("plugins", "verdict"), ["broken"; 4096]);
    write(folder.path().join("libggml-x-last.so"), "");
    let run = run(command().args(["doctor", "--path"]).arg(folder.path()));
    assert!(run.status.code() == Some(1) && run.stderr.contains("limit of 4096 plugin files"), "{run}");
}

#[test]
fn a_fault_is_not_blamed_on_the_next_file() {
    let app = app();
    let spoiler = fake(app.path().join("libggml-gpu-a.so"), &["do=spoil", "score=1"]);
    let victim = fake(app.path().join("libggml-gpu-b.so"), &["do=crash-if-spoiled", "score=2"]);
    doctor(app.path(), &[]).expect(spoiler, "outranked", &[]).expect(victim, "loaded", &[]);
}

#[test]
fn a_destructor_cannot_spoil_the_exit_status() {
    let app = app();
    let file = fake(app.path().join("libggml-late.so"), &["at=destructor", "do=segv"]);
    doctor(app.path(), &[]).expect(file, "loaded", &[]).expect_good_cpu();
}

#[test]
fn a_hang_times_out_and_leaves_no_process() {
    let app = app();
    let mark = app.path().join("pids");
    let rows = [
        ("constructor", "hang", "timed-out", "constructor"),
        ("score", "flood", "timed-out", "ggml_backend_score"),
        ("init", "daemon-and-hang", "timed-out", "ggml_backend_init"),
        ("compute", "stop", "timed-out", "compute"),
        ("init", "fork-and-crash", "crashed", "SIGABRT"),
    ];
    let files = rows.map(|(stage, deed, ..)| {
        let settings = [format!("at={stage}"), format!("do={deed}"), format!("mark={}", mark.display())];
        fake(app.path().join(format!("libggml-{deed}.so")), &settings.each_ref().map(String::as_str))
    });
    let diagnosis = doctor(app.path(), &["--timeout", "6"]);
    for (file, (_, _, verdict, word)) in files.iter().zip(rows) {
        diagnosis.expect(file, verdict, &[word]).expect_good_cpu();
    }
    assert!(text(&diagnosis.plugin(&files[1])["printed"]).len() <= 4096);
    assert_eq!(marked(&mark).len(), 7, "{}", diagnosis.run);
    eventually("every probe and sleeper is gone", || !marked(&mark).iter().any(|pid| is_running(pid)));
}

#[test]
fn what_a_refused_plugin_started_ends_with_its_probe() {
    let app = app();
    let mark = app.path().join("pids");
    let settings = ["at=score", "do=daemon", "score=0", &format!("mark={}", mark.display())];
    let file = fake(app.path().join("libggml-daemon.so"), &settings);
    doctor(app.path(), &[]).expect(file, "unsupported", &[]);
    assert_eq!(marked(&mark).len(), 2);
    eventually("the probe and its sleeper are gone", || !marked(&mark).iter().any(|pid| is_running(pid)));
}

#[test]
fn the_probe_ends_with_a_host_that_is_killed() {
    let app = app();
    let mark = app.path().join("pids");
    fake(app.path().join("libggml-stuck.so"), &["do=daemon-and-hang", &format!("mark={}", mark.display())]);
    let mut host = command();
    let mut host =
        host.args(["doctor", "--timeout=600", "--path"]).arg(app.path()).stdout(Stdio::null()).spawn().unwrap();
    eventually("the probe and its sleeper run", || marked(&mark).len() == 2);
    host.kill().unwrap();
    host.wait().unwrap();
    eventually("both are gone", || !marked(&mark).iter().any(|pid| is_running(pid)));
}

fn marked(mark: &Path) -> Vec<String> {
    fs::read_to_string(mark).unwrap_or_default().lines().map(String::from).collect()
}

/// Whether the process exists and is not a zombie. In a container, PID 1 may never reap orphans.
fn is_running(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

#[track_caller]
fn eventually(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(120);
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
