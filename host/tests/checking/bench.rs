//! Tests the figures that `bench` reports for consistency. No test here asserts a speed.

use crate::{command, items, json, text};
use ggml_testkit::run;

const ONE_CASE: [&str; 6] = ["-o", "MUL_MAT_ID", "-p", "n=1,", "-t", "1"];

#[test]
fn rates_follow_from_the_medians_in_each_buffer_type() {
    let (report, _) = json(command("bench").args(["--device", "CPU-haswell"]).args(ONE_CASE));
    let case = &report["cases"][0];
    assert_eq!(case["flops"], 2 * 2048 * 768 * 8);
    assert_eq!(Vec::from_iter(items(&case["timings"]).map(|it| text(&it["buffer_type"]))), ["CPU", "CPU_REPACK"]);
    for timing in items(&case["timings"]) {
        let number = |value: &serde_json::Value| value.as_f64().unwrap();
        for (rate, amount) in [("gflops", "flops"), ("gigabytes_per_second", "bytes")] {
            let done = number(&timing[rate]) * 1e9 * number(&timing["median_seconds"]);
            assert!((done / number(&case[amount]) - 1.0).abs() < 1e-6, "{timing}");
        }
    }
}

#[test]
fn variants_stand_side_by_side_with_a_bar_each() {
    let two = ["--all-variants", "--exclude", "cpu-[!hx]*"];
    let shown = run(command("bench").args(two).args(ONE_CASE)).success().stdout;
    let overall = shown.split_once("Overall").expect(&shown).1;
    assert!(overall.contains("CPU-haswell") && overall.contains("CPU-x64") && overall.contains('█'), "{shown}");
}
