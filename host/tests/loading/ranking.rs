//! Which variant of a family loads.

use crate::support::*;
use ggml_testkit::{plugin, run};
use std::fs;

#[test]
fn the_best_score_wins_ties_go_by_name_and_no_score_comes_last() {
    let app = app();
    let file = |name: &str| app.path().join(format!("libggml-gpu-{name}.so"));
    fake_built_with(file("a-unscored"), &["-DNO_SCORE"], &[]);
    for (name, score) in [("low", "score=1"), ("tie2", "score=9"), ("tie1", "score=9")] {
        fake(file(name), &[score]);
    }
    doctor(app.path(), &[])
        .expect(file("tie1"), "loaded", &[])
        .expect(file("tie2"), "outranked", &["libggml-gpu-tie1.so", "by name"])
        .expect(file("low"), "outranked", &["9 against 1"])
        .expect(file("a-unscored"), "outranked", &["last resort"]);
    doctor(app.path(), &["--exclude", "TIE?", "--exclude", "*-low.so"])
        .expect(file("tie1"), "excluded", &["TIE?"])
        .expect(file("a-unscored"), "loaded", &[]);
}

#[test]
fn a_preferred_variant_wins_only_where_it_can_run() {
    let app = app();
    let file = |name: &str| app.path().join(format!("libggml-gpu-{name}.so"));
    for (name, score) in [("low", "score=1"), ("high", "score=9"), ("never", "score=0")] {
        fake(file(name), &[score]);
    }
    doctor(app.path(), &["--prefer", "low"]).expect(file("low"), "loaded", &[]).expect(
        file("high"),
        "outranked",
        &["preferred"],
    );
    doctor(app.path(), &["--prefer", "never"]).expect(file("high"), "loaded", &[]);
    let typo = doctor(app.path(), &["--prefer", "lwo"]);
    assert!(text(&typo.json["warnings"][0]).contains("lwo"), "{}", typo.run);
}

#[test]
fn an_excluded_file_never_runs() {
    let app = app();
    let mark = app.path().join("ran");
    let file = fake(app.path().join("libggml-vulkan.so"), &[&format!("mark={}", mark.display())]);
    // The folder's name, which starts with `app-`, is not matched.
    doctor(app.path(), &["--exclude", "vulkan", "--exclude", "*app-*"]).expect(file, "excluded", &[]).expect_good_cpu();
    assert!(!mark.exists());
}

#[test]
fn a_variant_without_devices_yields_to_one_with_and_loads_when_alone() {
    let app = app();
    let new = fake(app.path().join("cuda_v12/libggml-cuda.so"), &["devices=0"]);
    let rpc = fake(app.path().join("libggml-rpc.so"), &["devices=0"]);
    let old = fake(app.path().join("cuda_v13/libggml-cuda.so"), &[]);
    doctor(app.path(), &[]).expect(new, "unsupported", &["no device"]).expect(old, "loaded", &[]).expect(
        rpc,
        "loaded",
        &[],
    );
}

#[test]
fn a_named_variant_loads_beside_the_winner_and_only_once() {
    let app = app();
    let slow = app.add(&RELEASE.bin().join("libggml-cpu-x64.so"));
    let good = app.path().join(GOOD);
    let diagnosis = doctor(app.path(), &["--plugin", slow.to_str().unwrap(), "--plugin", good.to_str().unwrap()]);
    assert_eq!(diagnosis.devices(), ["CPU", "CPU-x64"]);
    assert_eq!(diagnosis.column("plugins", "verdict"), ["loaded"; 2]);
}

#[test]
fn the_reference_is_the_cpus_last_resort() {
    let app = app();
    let reference = app.add(&plugin("cpu-ref"));
    doctor(app.path(), &[]).expect(&reference, "outranked", &["last resort"]).expect_good_cpu();
    assert_eq!(doctor(app.path(), &["--exclude", "haswell"]).devices(), ["CPU-ref"]);
}

#[test]
fn our_cpu_plugin_leaves_alone_the_variants_that_the_host_refused() {
    let app = app();
    let ours = app.add(&plugin("cpu"));
    let mark = app.path().join("ran");
    fake(app.path().join("libggml-cpu-crash.so"), &["do=segv"]);
    fake(app.path().join("libggml-cpu-dropped.so"), &[&format!("mark={}", mark.display())]);
    write(app.path().join("libggml-cpu-cut.so"), &fs::read(app.path().join(GOOD)).unwrap()[..100_000]);
    doctor(app.path(), &["--exclude", "dropped"]).expect(&ours, "loaded", &[]).expect(GOOD, "outranked", &[]);

    fs::remove_file(ours).unwrap();
    let mut beside = install_command(&app.path().join("ggml-host"));
    let listed = run(beside.args(["--list-devices", "--exclude", "dropped"])).success();
    assert!(listed.stdout.contains("CPU-rs") && listed.stdout.contains("built-in:cpu-rs"), "{listed}");
    assert!(!mark.exists());
}
