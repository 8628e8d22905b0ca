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
    // The folder's name starts with `app-`, but a glob matches only the file name, so `*app-*` excludes nothing.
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

#[test]
fn an_exclusion_may_be_a_list_or_a_path_and_holds_under_every_name() {
    let app = app();
    let file = fake(app.path().join("odd[1],x/libggml-gpu.so.0"), &[]);
    let link = file.with_file_name("libggml-gpu.so");
    std::os::unix::fs::symlink(&file, &link).unwrap();
    for exclusion in ["libggml-gpu.so", "vulkan, GPU", link.to_str().unwrap(), "./odd[1],x/libggml-gpu.so.0"] {
        let mut doctor = command();
        doctor.args(["doctor", "--json", "--path", ".", "--exclude", exclusion]).current_dir(app.path());
        Diagnosis::of(&mut doctor).expect("libggml-gpu.so.0", "excluded", &[]).expect(
            "libggml-gpu.so",
            "excluded",
            &[],
        );
    }
}

#[test]
fn our_cpu_plugin_is_kept_from_faulty_neighbours_that_no_search_found() {
    let (app, alone) = (app(), scratch());
    let ours = app.add(&plugin("cpu"));
    fake(app.path().join("libggml-cpu-crash.so"), &["do=segv"]);
    write(app.path().join("libggml-cpu-cut.so"), &fs::read(app.path().join(GOOD)).unwrap()[..30_000]);
    let named = Diagnosis::of(command().args(["doctor", "--json", "--plugin"]).arg(&ours));
    let warnings = named.expect(&ours, "loaded", &[]).json["warnings"].to_string();
    assert!(warnings.contains("truncated") && warnings.contains("SIGSEGV"), "{warnings}");
    run(command().args(["check", "-o", "SCALE", "--device", "CPU-rs", "--path"]).arg(app.path())).success();

    fs::remove_file(ours).unwrap();
    let mut built_in = install_command(&alone.path().join("bin/ggml-host"));
    run(built_in.args(["check", "-o", "SCALE", "--device", "CPU-rs", "--core"]).arg(app.path())).success();
}
