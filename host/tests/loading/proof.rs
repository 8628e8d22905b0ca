//! Tests that the probe checks what applications will use: every device, and quantized matmuls.

use crate::support::*;
use ggml_testkit::{plugin, project, run};
use std::path::Path;

#[test]
fn a_faulty_device_is_dropped_with_the_reason_and_the_others_stay() {
    let rows: [(&[&str], &str, &[&str]); 6] = [
        (&["only=1", "at=compute", "do=abort", "print=ECC error"], "1", &["SIGABRT", "compute ADD", "ECC error"]),
        (&["only=0", "at=stream", "do=segv"], "0", &["SIGSEGV", "opening a stream"]),
        (&["only=2", "at=compute", "do=throw"], "2", &["no driver"]),
        (&["only=0", "wrong=MUL"], "0", &["is dropped: it computes MUL wrongly"]),
        (&["only=1", "none=device.init_backend"], "1", &["init_backend returned NULL"]),
        (&["only=2", "at=devices", "do=abort"], "2", &["number 2", "SIGABRT"]),
    ];
    for (settings, faulty, words) in rows {
        let app = app();
        let file = fake(app.path().join("libggml-gpu.so"), &[settings, &["devices=3"]].concat());
        let diagnosis = doctor(app.path(), &[]);
        let sound = ["Fake0", "Fake1", "Fake2", "CPU"].into_iter().filter(|name| !name.ends_with(faulty));
        assert_eq!(diagnosis.expect(&file, "loaded", &[]).devices(), Vec::from_iter(sound), "{settings:?}");
        let dropped = &diagnosis.plugin(&file)["dropped_devices"];
        assert!(dropped[1].is_null() && text(&dropped[0]["name"]).ends_with(faulty), "{dropped}");
        assert!(words.iter().all(|word| text(&diagnosis.json["warnings"][0]).contains(word)), "{}", diagnosis.run);
    }
}

#[test]
fn a_device_that_hangs_is_dropped_and_counted() {
    let app = app();
    fake(app.path().join("libggml-gpu.so"), &["devices=2", "only=0", "at=compute", "do=hang"]);
    let told = run(command().args(["doctor", "--timeout", "2", "--path"]).arg(app.path())).success().stdout;
    assert!(
        told.contains("Fake0 is dropped: it hung") && told.contains("2 devices, 0 faulty plugins, 1 faulty device")
    );
}

#[test]
fn a_plugin_with_a_faulty_device_is_not_installed_for_the_stock_loader() {
    let (app, elsewhere) = (app(), scratch());
    let file = fake(elsewhere.path().join("libggml-cuda.so"), &["devices=2", "only=1", "wrong=ADD"]);
    let refused = run(command().arg("install").arg(file).arg("--into").arg(app.path()));
    assert!(refused.status.code() == Some(1) && refused.stderr.contains("faulty device Fake1"), "{refused}");
    assert!(!app.path().join("libggml-cuda.so").exists());
}

#[test]
fn a_plugin_whose_devices_all_fail_is_refused() {
    let abort = ["at=compute", "do=abort"];
    let (few, many) = ([&abort[..], &["devices=3"]].concat(), [&abort[..], &["devices=1024"]].concat());
    expect_faults(&[(&few, "crashed", &["SIGABRT", "compute ADD"]), (&many, "crashed", &["SIGABRT"])], &[]);
}

/// Builds `faulty_matmul.c`: a wrapper around `real` that runs the C statement `deed` after each matmul for which the C
/// expression `when` is true.
fn build_faulty_variant(file: &Path, real: &Path, when: &str, deed: &str) {
    let ggml = RELEASE.source().join("ggml");
    let headers = ["include", "src"].map(|folder| format!("-I{}", ggml.join(folder).display()));
    let settings = [format!("-DREAL={real:?}"), format!("-DWHEN={when}"), format!("-DDEED={deed}")];
    let core = [format!("-L{}", RELEASE.bin().display()), "-lggml-base".into()];
    let flags: Vec<_> = headers.iter().chain(&settings).chain(&core).map(String::as_str).collect();
    compile(&project().join("host/tests/loading/faulty_matmul.c"), file, &flags);
}

#[test]
fn a_cpu_variant_that_fails_only_quantized_matmuls_gives_way_to_the_next() {
    let is_repacked = r#"strstr(ggml_backend_buffer_name(w->buffer), "REPACK")"#;
    let rows = [
        ("ggml_is_quantized(w->type)", "raise(SIGILL)", "crashed", "MUL_MAT Q8_0"),
        ("w->type == GGML_TYPE_Q5_K && node->ne[1] > 1", "abort()", "crashed", "MUL_MAT Q5_K for 9 tokens"),
        ("w->type == GGML_TYPE_MXFP4 && node->op == GGML_OP_MUL_MAT_ID", "abort()", "crashed", "MUL_MAT_ID MXFP4"),
        (is_repacked, "abort()", "crashed", "Q4_0 in CPU_REPACK"),
        ("w->type == GGML_TYPE_Q6_K", "((float *)node->data)[31] *= 1.1f", "broken", "wrongly: element 31"),
    ];
    let app = app();
    let file = |index| app.path().join(format!("libggml-cpu-faulty{index}.so"));
    for (index, (when, deed, ..)) in rows.iter().enumerate() {
        build_faulty_variant(&file(index), &app.path().join(GOOD), when, deed);
    }
    let diagnosis = doctor(app.path(), &[]);
    for (index, (_, _, verdict, words)) in rows.iter().enumerate() {
        diagnosis.expect(file(index), verdict, &[words]);
    }
    diagnosis.expect_good_cpu();
}

#[test]
fn a_faulty_variant_beside_our_cpu_plugin_is_named_and_ours_is_loaded() {
    let app = app();
    let (ours, faulty) = (app.add(&plugin("cpu")), app.path().join("libggml-cpu-faulty.so"));
    build_faulty_variant(&faulty, &app.path().join(GOOD), "w->type == GGML_TYPE_TQ2_0", "abort()");
    let diagnosis = doctor(app.path(), &["--prefer", "cpu-rs"]);
    diagnosis.expect(ours, "loaded", &[]).expect(faulty, "crashed", &["MUL_MAT TQ2_0"]);
}
