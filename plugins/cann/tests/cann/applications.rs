//! The plugin in unmodified upstream programs: `test-backend-ops` and llama.cpp.

use crate::rig::{CAPTURE, CHIPS, RELEASE, assert_clean, toolkit, variables};
use ggml_testkit::{App, Finished, RELEASES, Release, plugin, run, smollm2};
use std::collections::BTreeSet;
use std::process::Command;

const REPORT: &str = "acl-report.json";
/// The operations that both chips support, and that every release's suite has cases for.
const OPERATIONS: &str = "ABS ADD ARGSORT CLAMP CONCAT CONT COS CPY DIV DUP ELU EXP GEGLU GEGLU_ERF GEGLU_QUICK GELU \
    GELU_ERF GELU_QUICK GET_ROWS HARDSIGMOID HARDSWISH IM2COL L2_NORM LEAKY_RELU LOG MEAN MUL MUL_MAT MUL_MAT_ID NEG \
    NORM PAD POOL_2D REGLU RELU REPEAT RMS_NORM ROPE SCALE SET_ROWS SGN SIGMOID SILU SIN SOFT_MAX SQR SQRT SSM_CONV \
    STEP SUB SUM_ROWS SWIGLU SWIGLU_OAI TANH";
/// The operations that older releases lack.
const NEWER_OPERATIONS: &str = "CEIL CUMSUM EXPM1 FILL POOL_1D SOFTPLUS SWIGLU_CLAMP TRUNC";
const ONLY_ON_910B: &str = "FLASH_ATTN_EXT";

pub fn app_on_stand_in(release: Release, tools: &str, setting: &str) -> App {
    let app = App::new(release, &[tools]).with_env("ASCEND_TOOLKIT_HOME", toolkit());
    let common = [("ACL_STANDIN_REPORT", REPORT), ("OMP_WAIT_POLICY", "passive")];
    variables(setting).chain(common).fold(app, |app, (name, value)| app.with_env(name, value))
}

/// Reads and deletes the report that the stand-in wrote when the last program exited. Asserts that it shows no
/// violations or leaks.
#[track_caller]
pub fn clean_report(app: &App) -> serde_json::Value {
    let file = app.path().join(REPORT);
    let report = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    std::fs::remove_file(file).unwrap();
    assert_clean(&report);
    report
}

/// Runs a sample of `test-backend-ops`, `per_operation` cases of each operation, on `chip`. `ci/suite` runs all cases.
fn check_slice(release: Release, chip: &str, per_operation: usize) {
    let (app, plugin) = (app_on_stand_in(release, "ops", chip), plugin("cann"));
    let mut cases = app.slice(&plugin, "CANN0", per_operation);
    // `test-backend-ops` lists a multi-node case as supported even if only its last node is, so drop cases that are
    // named after other operations.
    let mut expected: BTreeSet<_> = OPERATIONS.split(' ').collect();
    expected.extend(NEWER_OPERATIONS.split(' ').filter(|_| release == RELEASE));
    expected.extend(Some(ONLY_ON_910B).filter(|_| chip == CHIPS[0]));
    cases.retain(|case| expected.contains(case.operation.as_str()));
    let operations: BTreeSet<_> = cases.iter().map(|case| case.operation.as_str()).collect();
    assert_eq!(operations, expected, "in {release}");
    for cases in cases.chunks(200) {
        app.run_slice(&plugin, "CANN0", cases);
        assert!(clean_report(&app)["kernels"].as_u64() > Some(0));
    }
}

#[test]
fn a_slice_of_the_suite_passes_on_both_chips() {
    CHIPS.into_iter().for_each(|chip| check_slice(RELEASE, chip, 12));
}

#[test]
fn one_file_passes_a_slice_in_every_release() {
    RELEASES.into_iter().filter(|&release| release != RELEASE).for_each(|release| check_slice(release, CHIPS[0], 1));
}

/// Runs a llama.cpp tool with only the stock CPU backend, for the reference result.
fn run_on_cpu(release: Release, command: impl Fn(&App) -> Command) -> Finished {
    let app = App::new(release, &["llama"]);
    // Use the same CPU variant on every machine, because variants round differently.
    app.keep_cpu_plugins(&["libggml-cpu-haswell.so", "libggml-cpu.so"]);
    run(command(&app).args(["-t", "1"])).success()
}

/// Runs a llama.cpp tool with all layers offloaded. The plugin is copied into the tool's folder, where ggml's own
/// loader finds it. Returns the tool's output and the stand-in's report.
#[track_caller]
fn run_on_npus(release: Release, setting: &str, command: impl Fn(&App) -> Command) -> (Finished, serde_json::Value) {
    let app = app_on_stand_in(release, "llama", setting);
    app.add(&plugin("cann"));
    let finished = run(command(&app).args(["-ngl", "99", "-t", "1"])).success();
    assert!(!finished.stderr.contains("could not be captured") && finished.counter("nodes") > 500, "{finished}");
    (finished, clean_report(&app))
}

fn check_perplexity(weights: &str, settings: &[&str]) {
    // With much less text, the CPU backend's 8-bit quantization of activations alone shifts perplexity by 1%.
    let command = |app: &App| app.perplexity_command(&smollm2(weights), 2);
    let expected = run_on_cpu(RELEASE, command).perplexity();
    for setting in settings {
        let (finished, _) = run_on_npus(RELEASE, setting, command);
        let actual = finished.perplexity();
        println!("{weights} with {setting}: {actual}, and {expected} on the CPU");
        assert!((actual / expected - 1.0).abs() < 0.01, "{actual} is not {expected} with {setting}");
        assert_eq!(finished.counter("peer_copies") > 0, setting.contains("DEVICES=2"));
    }
}

#[test]
fn f16_perplexity_is_within_a_percent_of_the_cpus() {
    check_perplexity("F16", &["ACL_STANDIN_DEVICES=1", "ACL_STANDIN_DEVICES=2 ACL_STANDIN_VMM=off", CHIPS[1]]);
}

#[test]
fn q8_0_perplexity_is_within_a_percent_of_the_cpus() {
    check_perplexity("Q8_0", &["ACL_STANDIN_DEVICES=1", "ACL_STANDIN_DEVICES=2"]);
}

#[test]
fn generation_replays_graphs_and_gives_the_cpus_text() {
    const TOKENS: usize = 8;
    for (release, weights, devices) in [(RELEASE, "F16", 1), (Release("1.0.0"), "Q8_0", 2)] {
        let command = |app: &App| app.completion_command(&smollm2(weights), "1, 2, 3, 4, 5,", TOKENS);
        let expected = run_on_cpu(release, command).stdout;
        let (finished, report) = run_on_npus(release, &format!("{CAPTURE} ACL_STANDIN_DEVICES={devices}"), command);
        assert_eq!(finished.stdout, expected);
        // Prompt processing gives the first token, and the second token's graph is launched directly. Each device then
        // captures its graph once, and replays it for every remaining token.
        assert_eq!((&report["captures"], &report["replays"]), (&devices.into(), &(devices * (TOKENS - 2)).into()));
    }
}

/// Runs the `ggml-host check` command that docs/cann.md shows.
#[test]
fn check_passes_on_every_device() {
    let mut check = Command::new(ggml_testkit::dist("host").join("bin/ggml-host"));
    check.arg("check").arg("--plugin").arg(plugin("cann"));
    let checked = run(check.env("ASCEND_TOOLKIT_HOME", toolkit()).env("ACL_STANDIN_DEVICES", "2")).success();
    assert!(["CANN0: ok", "CANN1: ok"].iter().all(|words| checked.stdout.contains(words)), "{checked}");
}
