//! Tests the command's output and exit status.

use crate::support::*;
use ggml_testkit::{plugin, run};
use serde_json::json;
use std::fs;

const HOSTILE: &str = "a\x1b[2Jb\n\u{9b}\u{202e}\"c";

#[test]
fn a_machine_with_no_ggml_gets_the_bundled_core_and_the_built_in_devices() {
    let (prefix, cache) = (scratch(), scratch());
    let program = prefix.path().join("bin/ggml-host");
    install_command(&program);
    let list = |cache: &std::path::Path| {
        let listed =
            Diagnosis::of(command_at(&program).args(["--list-devices", "--json"]).env("XDG_CACHE_HOME", cache));
        assert_eq!(listed.devices(), ["CPU", "CPU-ref"], "{}", listed.run);
        assert_eq!(listed.json["core"]["version"], "0.26.0");
        std::path::PathBuf::from(text(&listed.json["core"]["path"]))
    };
    let core = list(cache.path());
    assert!(core.starts_with(cache.path()));
    let whole = fs::read(&core).unwrap();
    write(&core, &whole[..1000]);
    assert_eq!(fs::read(list(cache.path())).unwrap(), whole);
    assert_eq!(core.parent().unwrap().read_dir().unwrap().count(), 1);

    // The probe must get the bundled core even when there is no writable cache folder to unpack it into.
    let file = fake(prefix.path().join("gpu.so"), &[]);
    let mut doctor = command_at(&program);
    let unwritable =
        Diagnosis::of(doctor.args(["doctor", "--json", "--plugin"]).arg(&file).env("XDG_CACHE_HOME", &file));
    assert_eq!((unwritable.devices(), &unwritable.plugin(&file)["probed"]), (vec!["Fake0"], &json!(true)));
}

#[test]
fn a_shipped_plugin_takes_the_place_of_its_built_in_twin() {
    let prefix = scratch();
    write(prefix.path().join("lib/ggml-host/libggml-cpu-rs.so"), fs::read(plugin("cpu")).unwrap());
    let diagnosis = Diagnosis::of(install_command(&prefix.path().join("bin/ggml-host")).args(["doctor", "--json"]));
    assert_eq!(diagnosis.expect("built-in:cpu-rs", "outranked", &["in its place"]).devices(), ["CPU", "CPU-ref"]);
}

#[test]
fn the_json_has_the_documented_fields() {
    let app = app();
    let file = fake(app.path().join("libggml-gpu-v1.so"), &["score=7", "id=0000:01:00.0", "memory=4096"]);
    let Diagnosis { json, .. } = Diagnosis::of(command().args(["--list-devices", "--json", "--path"]).arg(app.path()));
    let expected = json!({
        "": {"schema_version": 1},
        "/core": {"path": app.path().join("libggml-base.so"), "version": "0.29.0", "api_version": 3},
        "/devices/0": {"name": "Fake0", "description": "A fake", "type": "gpu", "backend": "Fake", "plugin": file,
                       "device_id": "0000:01:00.0", "memory_total": 4096, "memory_free": 4096},
        "/devices/1": {"name": "CPU", "device_id": null},
        "/devices/1/caps": {"buffer_from_host_ptr": true, "async": false},
        "/plugins/0": {"path": file, "family": "gpu", "score": 7, "api_version": 3, "verdict": "loaded", "reason": null},
    });
    for (pointer, fields) in expected.as_object().unwrap() {
        for (field, value) in fields.as_object().unwrap() {
            assert_eq!(json.pointer(&format!("{pointer}/{field}")), Some(value), "{pointer}/{field}");
        }
    }
}

#[test]
fn what_a_plugin_prints_stays_out_of_the_results() {
    let app = app();
    for stage in ["constructor", "score", "init", "devices"] {
        fake(app.path().join(format!("libggml-{stage}.so")), &[&format!("at={stage}"), "print=}] hello"]);
    }
    let diagnosis = doctor(app.path(), &[]);
    assert_eq!(diagnosis.devices().len(), 5);
    assert_eq!(diagnosis.plugin("libggml-init.so")["printed"], "}] hello");
}

#[test]
fn text_from_a_plugin_is_escaped_everywhere() {
    let app = app();
    let loads = fake(app.path().join("libggml-a.so"), &[&format!("name={HOSTILE}"), &format!("description={HOSTILE}")]);
    let crashes = fake(app.path().join(format!("libggml-{HOSTILE}.so")), &[&format!("print={HOSTILE}"), "do=abort"]);
    let path = app.path().to_str().unwrap();
    let calls: [&[&str]; _] = [
        &["--list-devices", "--path", path, "--require", "igpu"],
        &["doctor", "--path", path],
        &["doctor", "--json", "--path", path],
        &["inspect", loads.to_str().unwrap()],
        &["inspect", crashes.to_str().unwrap()],
    ];
    for call in calls {
        let run = run(command().args(call).env("CLICOLOR_FORCE", "1"));
        let all = run.stdout + &run.stderr;
        assert!(
            all.contains("[2Jb") && ["\x1b[2J", "\u{9b}", "\u{202e}"].iter().all(|raw| !all.contains(raw)),
            "{all:?}"
        );
    }
    assert_eq!(doctor(app.path(), &[]).json["devices"][0]["description"], HOSTILE);
}

#[test]
fn doctor_and_the_list_say_what_is_wrong_in_colour_only_when_wanted() {
    let app = app();
    fake(app.path().join("libggml-cuda.so"), &["at=init", "do=segv"]);
    let plain = run(command().args(["doctor", "--path"]).arg(app.path())).success();
    for part in
        ["ggml 0.29.0", "2 candidates", "crashed", "why: it died of SIGSEGV", "fix: ", "1 device, 1 faulty plugin."]
    {
        assert!(plain.stdout.contains(part) && !plain.stdout.contains('\x1b'), "{part}: {plain}");
    }
    let coloured = run(command().args(["doctor", "--path"]).arg(app.path()).env("CLICOLOR_FORCE", "1"));
    assert!(coloured.stdout.contains("\x1b[31mcrashed"), "{coloured}");
    let listed = run(command().args(["--list-devices", "--path"]).arg(app.path())).success();
    assert!(listed.stdout.contains(GOOD) && listed.stderr.contains("libggml-cuda.so: crashed: it died of"), "{listed}");
}

#[test]
fn inspect_describes_a_c_plugin_a_rust_plugin_and_a_faulty_one() {
    let inspect = |file: &std::path::Path| Diagnosis::of(command().args(["inspect", "--json"]).arg(file));
    let stock = inspect(&RELEASE.avx2_plugin());
    let has = |list: &str, item| stock.json[list].as_array().unwrap().contains(&item);
    assert!(has("exports", json!("ggml_backend_score")) && has("features", json!(["AVX2", "1"])), "{}", stock.run);
    assert!(has("proved", json!("ROPE with an offset")) && has("extensions", json!("ggml_threadpool_new")));
    assert_eq!((&stock.json["score"], stock.column("devices", "name")), (&json!(64), vec!["CPU"]));
    assert!(stock.column("dependencies", "name").contains(&"libggml-base.so"));
    assert_eq!(
        stock.column("optional_slots", "level"),
        ["registry entry", "device", "buffer type", "stream", "buffer"]
    );

    let rust = inspect(&plugin("example-rust"));
    assert_eq!((&rust.json["rust_sdk"], &rust.json["diagnostics"]["layout"]), (&json!(true), &json!("C")));

    let folder = scratch();
    let faulty = inspect(&fake(folder.path().join("any name"), &["at=compute", "do=segv"]));
    assert_eq!((faulty.run.status.code(), &faulty.json["verdict"]), (Some(1), &json!("crashed")));
    assert_eq!(faulty.column("devices", "name"), ["Fake0"]);
}

#[test]
fn variables_stand_in_for_the_flags() {
    let app = app();
    let file = fake(app.path().join("libggml-gpu.so"), &[]);
    let mut doctor = command();
    doctor.args(["doctor", "--json"]).env("GGML_HOST_PATH", app.path()).env("GGML_HOST_EXCLUDE", "x, gpu");
    Diagnosis::of(doctor.env("GGML_HOST_CORE", "").env("GGML_HOST_TIMEOUT", " ")).expect(&file, "excluded", &[]);
    Diagnosis::of(doctor.args(["--exclude", "x"])).expect(&file, "loaded", &[]);
}

#[test]
fn a_wrong_call_exits_with_2_and_names_the_mistake() {
    let calls: [(&[&str], _); _] = [
        (&[], "Usage"),
        (&["--json"], "--list-devices"),
        (&["inspect"], "FILE"),
        (&["doctor", "--timeout", "soon"], "soon"),
        (&["doctor", "--exclude", "[a"], "[a"),
    ];
    for (call, word) in calls {
        let run = run(command().args(call));
        assert!(run.status.code() == Some(2) && run.stdout.is_empty() && run.stderr.contains(word), "{run}");
    }
}
