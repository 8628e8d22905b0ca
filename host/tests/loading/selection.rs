//! Choosing a device.

use crate::support::*;
use ggml_testkit::{App, run};

/// Fakes a laptop: an integrated GPU that is found first and has the most memory, and a discrete GPU that two backends
/// expose.
fn laptop() -> App {
    let app = app();
    fake(app.path().join("libggml-accel.so"), &["name=Blas", "type=3"]);
    fake(app.path().join("libggml-builtin.so"), &["name=Igpu", "type=2", "memory=64000000000"]);
    fake(app.path().join("libggml-cuda.so"), &["name=CUDA", "id=0000:0a:00.0", "memory=8000000000"]);
    fake(app.path().join("libggml-vulkan.so"), &["name=Vulkan", "id=0000:0A:00.0"]);
    app
}

fn chosen(app: &App, more: &[&str]) -> Vec<String> {
    let listed = Diagnosis::of(command().args(["--list-devices", "--json", "--path"]).arg(app.path()).args(more));
    listed.devices().into_iter().map(String::from).collect()
}

#[test]
fn discrete_comes_before_integrated_and_one_card_is_marked_as_one() {
    let diagnosis = doctor(laptop().path(), &[]);
    assert_eq!(diagnosis.devices(), ["CUDA0", "Vulkan0", "Igpu0", "CPU", "Blas0"]);
    assert_eq!(diagnosis.column("devices", "type"), ["gpu", "gpu", "igpu", "cpu", "accel"]);
    assert_eq!(diagnosis.column("devices", "same_as"), ["", "CUDA0", "", "", ""]);
}

#[test]
fn a_device_is_chosen_by_name_type_id_or_index_and_a_card_only_once() {
    let app = laptop();
    let rows: [(_, &[_]); _] = [
        ("best", &["CUDA0"]),
        ("GPU", &["CUDA0"]),
        ("0000:0A:00.0", &["CUDA0"]),
        ("CUDA0,Vulkan0", &["CUDA0"]),
        (" vulkan0 ", &["Vulkan0"]),
        ("vulkan", &["Vulkan0"]),
        ("2", &["Igpu0"]),
        ("all", &["CUDA0", "Igpu0", "CPU", "Blas0"]),
    ];
    for (wanted, expected) in rows {
        assert_eq!(chosen(&app, &["--device", wanted]), expected, "{wanted}");
    }
    assert_eq!(chosen(&app, &["--device", "gpu", "--prefer", "vulkan"]), ["Vulkan0"]);
}

#[test]
fn four_cards_with_one_id_stay_four() {
    let app = app();
    fake(app.path().join("libggml-hip.so"), &["name=ROCm", "devices=4", "id=0000:00:00.0"]);
    assert_eq!(chosen(&app, &["--device", "gpu"]), ["ROCm0", "ROCm1", "ROCm2", "ROCm3"]);
}

#[test]
fn a_bad_choice_lists_the_good_ones() {
    let app = laptop();
    for junk in ["5", "-1", "0x", "1.0", "+0", "99999999999999999999999", "", "CUDA7"] {
        let run = run(command().args(["--list-devices", &format!("--device={junk}"), "--path"]).arg(app.path()));
        assert!(run.status.code() == Some(1) && run.stdout.is_empty(), "{run}");
        assert!(run.stderr.contains("0: CUDA0 (gpu), 1: Vulkan0 (gpu), 2: Igpu0 (igpu), 3: CPU (cpu)"), "{run}");
    }
}

#[test]
fn an_unmet_requirement_fails_after_the_report() {
    let app = app();
    let file = fake(app.path().join("libggml-cuda.so"), &["at=init", "do=abort"]);
    assert!(doctor(app.path(), &["--require", "CPU"]).run.status.success());
    let unmet = doctor(app.path(), &["--require", "gpu"]);
    unmet.expect(file, "crashed", &[]);
    assert!(unmet.run.status.code() == Some(1) && unmet.run.stderr.contains("0: CPU (cpu)"), "{}", unmet.run);
}
