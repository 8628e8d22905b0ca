//! The plugin probe on Windows, with plugins that crash, hang, print or start child processes. Also checks that system
//! error dialogs are turned off.

use crate::listing::{LIST, Listing, text};
use crate::port::{Application, Port};
use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

/// The Windows release, plus a build of `fixtures/faulty.c` named `ggml-NAME.dll` for each of `names`.
fn with_faulty(names: &[&str]) -> Application {
    let application = Application::new(Port::Windows);
    let built = fs::read(application.compile("faulty.c", "faulty.dll", &["-shared"])).unwrap();
    for name in names {
        application.write(&format!("ggml-{name}.dll"), &built);
    }
    application.compile("sleeper.c", "sleeper.exe", &[]);
    application
}

#[track_caller]
fn expect_faults(rows: &[(&str, &str, &[&str])], more: &[&str]) -> Application {
    let application = with_faulty(&Vec::from_iter(rows.iter().map(|row| row.0)));
    let listing = Listing::of(application.host(LIST).args(more));
    for (name, verdict, words) in rows {
        listing.expect(&format!("ggml-{name}.dll"), verdict, words);
    }
    assert_eq!(listing.json["devices"][0]["name"], "CPU", "{}", listing.run);
    application
}

/// The command lines of the processes running from the application's folder. Each Wine process is a Linux process, so
/// `/proc` lists them.
fn running(application: &Application) -> Vec<String> {
    let folder = application.path().file_name().unwrap().to_str().unwrap();
    let lines =
        fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    lines.map(|line| String::from_utf8_lossy(&line).into_owned()).filter(|line| line.contains(folder)).collect()
}

#[track_caller]
fn wait_until(application: &Application, holds: impl Fn(&[String]) -> bool) {
    let give_up = Instant::now() + Duration::from_secs(60);
    while !holds(&running(application)) {
        assert!(Instant::now() < give_up, "running: {:?}", running(application));
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[test]
fn the_host_survives_a_crashing_dll_and_loads_the_next_best() {
    expect_faults(
        &[
            ("cpu-attach+segv", "crashed", &["access violation", "constructor"]),
            ("cpu-attach+ill", "crashed", &["illegal instruction", "constructor"]),
            ("cpu-attach+refuse", "broken", &["DllMain failed"]),
            ("cpu-score+segv", "crashed", &["access violation (0xC0000005)", "ggml_backend_score"]),
            ("cpu-score+exit", "crashed", &["exited with status 0"]),
            ("cpu-init+ill", "crashed", &["illegal instruction", "ggml_backend_init"]),
            ("cpu-init+throw", "crashed", &["C++ exception"]),
            ("cpu-init+abort", "crashed", &["abort", "from msvcrt | from ucrt | from the handle"]),
        ],
        &[],
    );
}

#[test]
fn the_probe_has_the_systems_dialogs_turned_off() {
    expect_faults(&[("gpu-init+mode", "crashed", &["error mode 0x8003"])], &[]);
}

#[test]
fn a_hang_ends_at_the_deadline_and_nothing_that_a_plugin_started_is_left() {
    let application = expect_faults(
        &[
            ("a-attach+hang", "timed-out", &["constructor"]),
            ("b-score+flood", "timed-out", &["ggml_backend_score", "flood"]),
            ("c-init+start-and-hang", "timed-out", &["the sleeper runs"]),
            ("d-init+start-and-crash", "crashed", &["the sleeper runs"]),
        ],
        &["--timeout", "5"],
    );
    wait_until(&application, <[_]>::is_empty);
}

#[test]
fn a_host_that_is_killed_leaves_nothing_running() {
    let application = with_faulty(&["gpu-init+start-and-hang"]);
    let mut host = application.host(LIST);
    // Probe only one plugin. A second probe could be mid-creation when the host is killed, and Windows would leave that
    // process suspended.
    host.args(["--timeout", "300", "--exclude", "cpu"]);
    let mut host = host.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(&application, |running| running.iter().any(|line| line.contains("sleeper.exe")));
    host.kill().unwrap();
    host.wait().unwrap();
    wait_until(&application, <[_]>::is_empty);
}

#[test]
fn a_plugin_reaches_neither_the_channel_nor_the_results_nor_the_exit_status() {
    let names = ["a-init+print", "b-score+read", "c-detach+exit", "d-detach+hang"];
    let application = with_faulty(&names);
    let listing = Listing::of(&mut application.host(LIST));
    for name in names {
        listing.expect(&format!("ggml-{name}.dll"), "loaded", &[]);
    }
    let printer = listing.plugins().find(|plugin| plugin["family"] == "a").unwrap();
    for line in ["from msvcrt", "from ucrt", "from the handle"] {
        assert!(text(&printer["printed"]).contains(line) && listing.run.stderr.contains(line), "{}", listing.run);
    }
}
