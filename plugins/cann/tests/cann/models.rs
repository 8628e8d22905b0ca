//! Small models of several architectures in libllama. Each must run as one split, and give the CPU's results.

use crate::applications::{app_on_stand_in, clean_report};
use crate::rig::{CAPTURE, CHIPS, RELEASE};
use ggml_testkit::{App, Finished, plugin, project, run, script};
use std::collections::BTreeSet;
use std::process::Command;

/// A copy of llama.cpp with `evaluate.c` built in its folder, and the same CPU variant on every machine.
fn app_with_evaluator(setting: &str) -> App {
    let app = app_on_stand_in(RELEASE, "llama", setting).with_env("GGML_SCHED_DEBUG", "1");
    app.keep_cpu_plugins(&["libggml-cpu-haswell.so"]);
    let files = app.path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let is_linked = |name: &str| ["libllama.", "libggml.", "libggml-base."].iter().any(|start| name.starts_with(start));
    let mut build = Command::new("cc");
    build.arg(project().join("plugins/cann/tests/cann/evaluate.c"));
    build.args(["include", "ggml/include"].map(|folder| format!("-I{}", RELEASE.source().join(folder).display())));
    build.args(files.filter(|file| is_linked(file.file_name().unwrap().to_str().unwrap())));
    run(build.args(["-Wl,-rpath,$ORIGIN", "-o"]).arg(app.path().join("evaluate"))).success();
    app
}

fn evaluate(app: &App, architecture: &str, weights: &str, attention: &str) -> Finished {
    let model = script("model", &[&format!("small-{architecture}"), weights]);
    let output = if architecture == "bert" { "embeddings" } else { "logits" };
    run(app.command("evaluate").arg(model).args([output, attention])).success()
}

/// The NMSE of each token's results, smallest first.
fn errors(actual: &Finished, expected: &Finished) -> Vec<f64> {
    let numbers = |line: &str| line.split(' ').map(|number| number.parse().unwrap()).collect::<Vec<f64>>();
    let error = |(actual, expected): (&str, &str)| {
        let (actual, expected) = (numbers(actual), numbers(expected));
        let squares: f64 = actual.iter().zip(&expected).map(|(a, b)| (a - b).powi(2)).sum();
        squares / expected.iter().map(|value| value * value).sum::<f64>()
    };
    let mut errors: Vec<_> = actual.stdout.lines().zip(expected.stdout.lines()).map(error).collect();
    assert!(errors.len() >= 40 && errors.iter().all(|error| error.is_finite()), "{actual}");
    errors.sort_by(f64::total_cmp);
    errors
}

/// The number and the backend of every graph split that ggml's scheduler logged, such as `1: CANN0`.
fn splits(finished: &Finished) -> BTreeSet<&str> {
    let lines = finished.stderr.lines().filter_map(|line| line.split_once("## SPLIT #"));
    lines.map(|(_, split)| split.split(" #").next().unwrap()).collect()
}

/// Runs each architecture on the stand-in with `setting`, and returns the stand-in's reports.
fn check_models(setting: &str, weights: &str, attention: &str, tolerance: f64) -> [serde_json::Value; 4] {
    let (stock, ours) = (app_with_evaluator(""), app_with_evaluator(setting));
    ours.add(&plugin("cann"));
    ["llama", "qwen3moe", "gemma3", "bert"].map(|architecture| {
        // The CPU backend's flash attention sums in F16, so its plain attention is the better reference.
        let expected = evaluate(&stock, architecture, weights, "plain");
        let actual = evaluate(&ours, architecture, weights, attention);
        assert_eq!(splits(&actual), ["0: CPU", "1: CANN0"].into(), "{architecture}");
        assert!(!actual.stderr.contains("could not be captured"), "{actual}");
        let errors = errors(&actual, &expected);
        let (median, worst) = (errors[errors.len() / 2], errors[errors.len() - 1]);
        println!("{architecture} in {weights}, {attention}, {setting}: median NMSE {median:.1e}, worst {worst:.1e}");
        // Both sides round a quantized matmul's activations, each in its own way. That makes a token choose another
        // expert if two scores are nearly tied.
        let rerouted = if (architecture, weights) == ("qwen3moe", "Q8_0") { 2 } else { 0 };
        assert!(errors[errors.len() - 1 - rerouted] < tolerance, "{architecture}: {errors:?}");
        clean_report(&ours)
    })
}

#[test]
fn models_run_in_one_split_with_flash_attention() {
    for report in check_models("", "F16", "flash", 1e-5) {
        assert!(report["calls"]["aclnnFusedInferAttentionScoreV2"].as_u64() > Some(0) && report["captures"] == 0);
    }
}

#[test]
fn quantized_models_run_in_one_split_and_generation_is_captured() {
    let [decoders @ .., _bert] = check_models(CAPTURE, "Q8_0", "flash", 3e-3);
    assert!(decoders.iter().all(|report| report["replays"].as_u64() > Some(0)));
}

#[test]
fn models_run_in_one_split_on_the_310p() {
    check_models(CHIPS[1], "F16", "plain", 1e-5);
}
