//! Small random models of many architectures in unmodified llama.cpp: no node is handed over, and the results are the
//! stock plugin's.

use crate::llama::avx2_app;
use crate::rig::{NEWEST, relative_error};
use ggml_testkit::{Finished, plugin, run, script};
use std::path::Path;

/// The stock plugin takes GELU from a table of F16 values, which accounts for about a tenth of this.
const MAX_ERROR: f64 = 2e-6;

fn values(printed: &Finished) -> Vec<f32> {
    printed.stdout.lines().map(|line| line.parse().unwrap()).collect()
}

fn check(architectures: &[&str]) {
    let app = avx2_app(NEWEST, &["llama"]).with_env("OMP_WAIT_POLICY", "passive");
    app.compile(NEWEST, &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cpu/outputs.c"));
    let cases = || architectures.iter().flat_map(|architecture| ["on", "off"].map(|options| (architecture, options)));
    let outputs = |(architecture, options)| {
        let model = script("model", &[&format!("small-{architecture}"), "F16"]);
        run(app.command("outputs").arg(model).arg(options).env("GGML_PLUGIN_LOG", "debug")).success()
    };
    let stock: Vec<_> = cases().map(outputs).collect();
    app.add(&plugin("cpu"));
    for (case, stock) in cases().zip(stock) {
        let ours = outputs(case);
        let handed_over = ours.stderr.lines().find(|line| line.contains("handing over"));
        assert!(ours.counter("handed_over") == 0 && ours.counter("own_nodes") > 300, "{case:?}: {handed_over:?}");
        let error = relative_error(&values(&ours), &values(&stock));
        println!("{case:?}: {error:.1e}");
        assert!(error < MAX_ERROR, "{case:?}: {error}");
    }
}

#[test]
fn hybrids_with_the_delta_rule_stay_in_our_pool() {
    check(&["qwen35", "qwen3next"]);
}

#[test]
fn hybrids_with_mamba_2_and_mamba_1_stay_in_our_pool() {
    check(&["granitehybrid", "jamba"]);
}

#[test]
fn transformers_with_experts_sinks_and_windows_and_bert_stay_in_our_pool() {
    check(&["llama", "qwen3moe", "gpt-oss", "gemma3", "bert"]);
}
