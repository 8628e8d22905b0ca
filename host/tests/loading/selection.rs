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
fn a_unique_part_of_a_description_chooses_and_an_ambiguous_one_is_refused() {
    let app = app();
    let plugin = |family: &str, settings: &[&str]| fake(app.path().join(format!("libggml-{family}.so")), settings);
    plugin("cuda", &["name=CUDA", "description=NVIDIA GeForce RTX 4090", "id=0000:01:00.0"]);
    plugin("vulkan", &["name=Vulkan", "description=NVIDIA GeForce RTX 4090", "id=0000:01:00.0"]);
    plugin("sycl", &["name=SYCL", "description=Große Arc A770 (Level Zero, not OpenCL) iGPU"]);
    plugin("musa", &["name=MUSA", "description=Große MTT S80"]);
    for (wanted, expected) in [("nvidia", "CUDA0"), (" rtx 4090", "CUDA0"), ("4090", "CUDA0"), ("GROßE ARC", "SYCL0")]
    {
        assert_eq!(chosen(&app, &["--device", wanted]), [expected], "{wanted}");
    }
    assert_eq!(chosen(&app, &["--device", "nvidia", "--prefer", "vulkan"]), ["Vulkan0"]);
    let ambiguous = "more than one device: MUSA0 (Große MTT S80), SYCL0";
    for (wanted, words) in [("große", ambiguous), ("opencl", "no device"), ("igpu", "no device"), ("90", "no device")]
    {
        let run = run(command().args(["--list-devices", "--device", wanted, "--path"]).arg(app.path()));
        assert!(run.status.code() == Some(1) && run.stderr.contains(words), "{run}");
    }
}

#[test]
fn an_apu_that_one_backend_calls_discrete_ranks_after_the_real_card() {
    let app = app();
    fake(app.path().join("libggml-hip.so"), &["name=ROCm", "id=0000:c5:00.0"]);
    fake(app.path().join("libggml-vulkan.so"), &["name=Vulkan", "type=2", "id=0000:C5:00.0"]);
    assert_eq!(chosen(&app, &["--device", "gpu"]), ["ROCm0"], "alone, it still meets a request for a GPU");

    fake(app.path().join("libggml-webgpu.so"), &["name=Card", "id=0000:03:00.0"]);
    assert_eq!(chosen(&app, &[]), ["Card0", "ROCm0", "Vulkan0", "CPU"]);
    for (wanted, expected) in [("best", "Card0"), ("gpu", "Card0"), ("igpu", "ROCm0")] {
        assert_eq!(chosen(&app, &["--device", wanted]), [expected], "{wanted}");
    }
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
