//! Tests that upstream's known faults are listed apart from new ones, and excuse nothing else.

use crate::faults::{Wrapper, outcomes};
use crate::{command, items, json, scratch, text};
use ggml_testkit::{RELEASES, Release, run};
use serde_json::Value;
use std::collections::BTreeMap;
use std::process::Command;

const OUTLIERS: &str = "^type=Q4_[01],k=512,m=32,n=1,values=Outliers,buffer=CPU,";

fn check_stock(release: Release) -> Command {
    let mut check = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
    check.arg("check").arg("--plugin").arg(release.avx2_plugin());
    check
}

/// How many cases each known fault excused.
fn excused(report: &Value) -> Vec<(&str, usize)> {
    let mut counts = BTreeMap::new();
    for case in items(&report["devices"][0]["cases"]).filter(|case| case["outcome"] == "known-fault") {
        *counts.entry(text(&case["known_fault"]["id"])).or_default() += 1;
    }
    counts.into_iter().collect()
}

#[test]
fn the_stock_cpu_of_each_release_has_its_known_faults() {
    for release in RELEASES {
        let pattern = "^type=Q4_[01],k=512,m=32,n=9,(values=Outliers|form=Window|batches=.*,form=Heads),buffer";
        let (report, finished) = json(check_stock(release).args(["-o", "MUL_MAT", "-p", pattern]));
        assert!(finished.status.success(), "{release}: {finished}");
        let batches = if release.0 == "0.9.4" { "repack-skips-batches" } else { "repack-fourth-dimension" };
        let mut expected = [("q8_1-sum-overflow", 1), (batches, 1), ("repack-row-gaps", 1)];
        expected.sort_unstable();
        assert_eq!(excused(&report), expected, "{release}");
    }
}

#[test]
#[ignore = "runs every default case in every release, which takes minutes"]
fn the_stock_cpu_of_each_release_has_no_other_fault() {
    for release in RELEASES {
        run(&mut check_stock(release)).success();
    }
}

#[test]
fn outliers_overflow_upstreams_q8_1_activations_and_no_other_type() {
    let filter = ["-o", "MUL_MAT,MUL_MAT_ID", "-p", "values=Outliers"];
    let (report, finished) = json(command("check").args(["--device", "CPU-haswell"]).args(filter));
    let cases = &report["devices"][0]["cases"];
    assert!(items(cases).count() > 100, "{finished}");
    for case in items(cases) {
        let overflows = ["type=Q4_1,", "type=Q5_1,"].iter().any(|ty| text(&case["parameters"]).starts_with(ty));
        assert_eq!(case["outcome"], if overflows { "known-fault" } else { "passed" }, "{case}");
        // The JSON report writes NaN and infinity as strings.
        let difference = &case["difference"];
        assert!(!overflows || difference["expected"].is_number() && difference["actual"].is_string(), "{case}");
    }
}

#[test]
fn a_known_fault_shows_in_every_format_and_fails_only_a_strict_run() {
    let folder = scratch();
    let junit = folder.path().join("report.xml");
    let check = |more: &[&str]| {
        let mut check = command("check");
        check.args(["--device", "CPU-haswell", "-o", "MUL_MAT", "-p", OUTLIERS]).args(more).arg("--junit").arg(&junit);
        check
    };
    let read_junit = |element: &str| {
        let script = "import sys, xml.etree.ElementTree as tree\nsuite = tree.parse(sys.argv[1]).find('testsuite')\n\
                      print(suite.get('failures'), suite.get('skipped'), suite.findtext('testcase/' + sys.argv[2]))";
        run(Command::new("python3").args(["-c", script]).arg(&junit).arg(element)).success().stdout
    };
    let fault = "q8_1-sum-overflow, in ggml 0.9.4 to 1.0.0. Q4_1 and Q5_1";

    let shown = run(&mut check(&[])).success().stdout;
    let words =
        ["KNOWN upstream", fault, "  MUL_MAT(type=Q4_1,", ": ok: 1 passed, 0 failed, 0 unsupported, 1 with known"];
    assert!(words.iter().all(|word| shown.contains(word)) && !shown.contains("FAILED"), "{shown}");
    let skipped = read_junit("skipped");
    assert!(skipped.starts_with("0 1 ") && skipped.contains(fault) && skipped.contains("first at"), "{skipped}");

    let device = &json(&mut check(&[])).0["devices"][0];
    assert_eq!((&device["known"], text(&device["known_faults"][0]["releases"])), (&1.into(), "0.9.4 to 1.0.0"));
    let repeat = text(&items(&device["cases"]).find(|case| case["outcome"] == "known-fault").unwrap()["repeat"]);
    assert_eq!(outcomes(Command::new("sh").args(["-c", &format!("{repeat} \"$0\"")])).0.len(), 1);

    let strict = run(&mut check(&["--strict"]));
    assert!(strict.status.code() == Some(1) && strict.stdout.contains(fault), "{strict}");
    assert!(
        strict.stdout.contains("FAILED: 1 passed, 1 failed") && read_junit("failure").starts_with("1 0 "),
        "{strict}"
    );
}

#[test]
fn another_symptom_another_backend_or_a_plugin_of_ours_is_not_excused() {
    let wrapper = Wrapper::build();
    let gaps = "^type=Q4_0,k=512,m=32,n=9,form=Window,buffer=CPU_REPACK";
    let failures = |check: &mut Command| outcomes(check).0.len();
    assert_eq!(failures(&mut wrapper.check("", gaps)), 0);
    assert_eq!(failures(&mut wrapper.check("always", gaps)), 1);
    assert_eq!(failures(&mut wrapper.check("overrun", gaps)), 1);
    assert_eq!(failures(wrapper.check("", gaps).env("BACKEND", "Vulkan")), 1);
    let marker = format!("-Wl,--defsym={}=ggml_backend_init", ggml_plugin_abi::SDK_MARKER.to_str().unwrap());
    assert_eq!(failures(&mut Wrapper::build_with(&[&marker]).check("", gaps)), 1);
}

/// The wrapper only imitates CUDA. This shows that the entries select the cases that its source gets wrong.
#[test]
fn an_imitation_of_cudas_faults_is_known_only_under_that_name() {
    let wrapper = Wrapper::build();
    let check = |backend| {
        let mut check = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
        check.args(["check", "-p", "in_place,|Softcap|input=F16", "--plugin"]).arg(wrapper.file());
        json(check.env("PLANTED", "cuda").env("BACKEND", backend))
    };
    let (report, finished) = check("CUDA");
    assert!(finished.status.success(), "{finished}");
    let expected = [
        ("cuda-f16-unaligned-view", 2),
        ("cuda-norm-in-place", 15),
        ("cuda-softcap-head-64", 3),
        ("cuda-unary-in-place", 24),
    ];
    assert_eq!(excused(&report), expected);
    assert_eq!(check("CPU").0["devices"][0]["failed"], 44);
}

#[test]
fn progress_shows_without_a_terminal_and_leaves_the_json_alone() {
    let quick = "ADD,SUB,MUL,DIV,CPY,CONT,SET_ROWS,ROPE,NORM,RMS_NORM,L2_NORM,SOFT_MAX";
    let (_, finished) = json(command("check").args(["--device", "CPU-haswell", "-o", quick]));
    let lines = Vec::from_iter(finished.stderr.lines().filter(|line| line.starts_with("checking CPU-haswell: ")));
    assert!(lines[0].contains(": 0/") && lines.iter().any(|line| line.contains(": 1000/")), "{finished}");
}
