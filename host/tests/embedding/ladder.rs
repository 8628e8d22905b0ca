//! Tests how `Ladder` picks a device. Each test runs in its own process, so it may set environment variables.

use crate::support::{COMMAND, app, fake, options};
use ggml_host::{Error, Host, Ladder, Probe};
use ggml_testkit::{App, in_child};

fn set(name: &str, value: &str) {
    // SAFETY: the test runs in its own process, whose only other thread is the harness waiting for it.
    unsafe { std::env::set_var(name, value) };
}

fn unset(name: &str) {
    // SAFETY: the test runs in its own process, whose only other thread is the harness waiting for it.
    unsafe { std::env::remove_var(name) };
}

/// A host with a CPU and fake devices. The probe is off, so that a device that fails to initialize is still listed.
fn host_with(fakes: &[(&str, &[&str])]) -> (App, Host) {
    let app = app();
    for (name, settings) in fakes {
        fake(app.path().join(format!("libggml-{name}.so")), &[*settings, &[&format!("name={name}")]].concat());
    }
    let host = Host::load(&options().probe(Probe::Off).path(app.path())).unwrap();
    (app, host)
}

#[track_caller]
fn expect(ladder: &Ladder, host: &Host, device: &str, words: &[&str], problems: usize) {
    let ready = ladder.start_on(host).unwrap();
    assert!(ready.device.name() == device && words.iter().all(|word| ready.summary.contains(word)), "{ready:?}");
    assert_eq!((ready.problems.len(), ready.summary.lines().count()), (problems, 1), "{ready:?}");
}

const DEAD: &[&str] = &["none=device.init_backend"];

#[test]
fn it_takes_the_best_accelerator_that_starts_and_else_the_cpu() {
    in_child(&["rungs"], |_| {
        unset(Ladder::VARIABLE);
        let throws = &["at=stream", "do=throw"];
        let (_app, host) = host_with(&[("a", &["type=2"]), ("b", DEAD), ("c", throws), ("d", &[]), ("e", &["type=3"])]);
        let ladder = Ladder::new().threads(3);
        expect(&ladder, &host, "d0", &["best accelerator", "b0 did not start", "c0 did not start", "no driver"], 2);
        let unload = |name| assert!(host.unload(&host.backend_by_name(name).unwrap()));
        unload("d");
        expect(&ladder, &host, "a0", &[], 2);
        unload("a");
        expect(&ladder, &host, "CPU", &["with 3 threads", "no accelerator started"], 2);
        ["b", "c"].into_iter().for_each(unload);
        expect(&ladder, &host, "CPU", &["no accelerator that can run a graph alone"], 0);
        expect(&ladder.clone().fallback(true), &host, "e0", &["3 threads of CPU for what it lacks"], 0);
        let denying = ladder.clone().deny("gelu").start_on(&host).unwrap();
        assert_eq!(denying.stream.fallback_report().unwrap().unmatched_denials, ["GELU"]);
        assert!(Ladder::new().threads(513).start_on(&host).unwrap_err().to_string().contains("512"));
        unload("CPU");
        assert!(ladder.start_on(&host).unwrap_err().to_string().contains("no CPU backend is loaded"));
    });
}

#[test]
fn the_variable_picks_a_device_and_junk_is_never_an_index() {
    in_child(&["variable"], |_| {
        let (_app, host) = host_with(&[("a", &["devices=2"]), ("b", DEAD)]);
        // The application prefers device 1, so device 0 can be chosen only through the variable.
        let ladder = Ladder::new().device("a1");
        for (value, device) in [("0", "a0"), (" 3 ", "CPU"), ("Cpu", "CPU"), ("A0", "a0"), ("gpu", "a0")] {
            set(Ladder::VARIABLE, value);
            expect(&ladder, &host, device, &[&format!("GGML_HOST_DEVICE={} asks", value.trim())], 0);
        }
        for empty in ["", "  "] {
            set(Ladder::VARIABLE, empty);
            expect(&ladder, &host, "a1", &["the application asks"], 0);
        }
        for junk in ["0x", "-0", "+0", "0.0", "zero", "4", "18446744073709551616", "\x1b[2J\n0"] {
            set(Ladder::VARIABLE, junk);
            expect(&ladder, &host, "a1", &["there is no device", "3: CPU"], 1);
        }
        set(Ladder::VARIABLE, "2");
        expect(&ladder, &host, "a1", &["b0 did not start"], 1);
        set("MY_APP_DEVICE", "cpu");
        expect(&ladder.variable("MY_APP_DEVICE"), &host, "CPU", &["MY_APP_DEVICE=cpu"], 0);
    });
}

#[test]
fn a_required_device_has_no_next_rung() {
    in_child(&["required"], |_| {
        unset(Ladder::VARIABLE);
        let (_app, host) = host_with(&[("a", &["devices=2"]), ("b", DEAD)]);
        let required = |device| Ladder::new().device(device).required(true);
        for device in ["b0", "9"] {
            expect(&Ladder::new().device(device), &host, "a0", &[], 1);
            assert!(matches!(required(device).start_on(&host), Err(Error::NoBackend { .. })));
        }
        expect(&required(""), &host, "a0", &[], 0);
        set(Ladder::VARIABLE, "1");
        expect(&required("gpu"), &host, "a1", &[], 0);
        set(Ladder::VARIABLE, "cpu");
        expect(&required("gpu"), &host, "a0", &["is ignored, since the application requires"], 1);
        set(Ladder::VARIABLE, "9");
        assert!(required("").start_on(&host).unwrap_err().to_string().contains("required"));
    });
}

#[test]
fn defaults_are_set_once_before_a_backend_starts_and_never_over_the_users() {
    in_child(&["defaults"], |_| {
        unset(Ladder::VARIABLE);
        let app = app();
        // This plugin crashes if the variable is set, which shows that even the probe sees it.
        fake(app.path().join("libggml-touchy.so"), &["do=crash-if-spoiled"]);
        fake(app.path().join("libggml-x.so"), &["name=Named", "type=2"]);
        fake(app.path().join("libggml-metal-borrower.so"), &["do=crash-if-spoiled", "score=0"]);
        set("USERS", "own");
        set("USERS_EMPTY", "");
        let defaults = [("TOUCHY", "FAKE_SPOILED"), ("named", "BY_NAME"), ("cpu", "USERS"), ("cpu", "USERS_EMPTY")];
        // SAFETY: the test runs in its own process, where no other thread uses the environment.
        let with = |ladder: Ladder, (backend, name)| unsafe { ladder.env_default(backend, name, "1") };
        let ladder = with(defaults.into_iter().fold(Ladder::new(), with), ("absent", "NOT_NEEDED"));
        let ladder = with(ladder, ("borrower", "INSTALLED"));

        let host = Host::new();
        assert_eq!(ladder.load_and_start(&host, &options().path(app.path())).unwrap().device.name(), "Named0");
        assert!(host.report().plugins.iter().any(|plugin| plugin.family == "touchy" && plugin.verdict.is_fault()));
        let values = ["BY_NAME", "USERS", "USERS_EMPTY", "NOT_NEEDED"].map(|name| std::env::var(name).ok());
        assert_eq!(values.each_ref().map(Option::as_deref), [Some("1"), Some("own"), Some(""), None]);

        assert!(std::env::var_os("INSTALLED").is_some());

        unset("BY_NAME");
        ladder.start_on(&host).unwrap();
        assert!(std::env::var_os("BY_NAME").is_none());
        assert!(with(Ladder::new(), ("cpu", "A=B")).start_on(&host).is_err());
    });
}

#[test]
fn one_call_loads_and_starts() {
    in_child(&["one call"], |_| {
        let app = app();
        unset(Ladder::VARIABLE);
        set("GGML_HOST_PATH", app.path().to_str().unwrap());
        set("GGML_HOST_PROBE", COMMAND);
        let example = || -> ggml_host::Result<_> {
            let ready = ggml_host::Ladder::new().threads(8).start()?;
            eprintln!("{}", ready.summary);
            Ok(ready)
        };
        assert!(example().unwrap().summary.ends_with("with 8 threads: there is no accelerator"));
    });
}
