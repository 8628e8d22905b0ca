//! Tests `check` on upstream's unmodified CPU variants.

use crate::{RELEASE, command, items, json, text};
use ggml_testkit::{RELEASES, run};
use std::process::Command;

#[test]
fn every_variant_that_can_run_is_listed_and_tested_with_repacked_weights() {
    let (doctor, _) = json(&mut command("doctor"));
    let runnable = items(&doctor["plugins"]).filter(|plugin| plugin["score"].as_i64() > Some(0));
    let mut expected: Vec<_> = runnable.map(|plugin| format!("CPU-{}", text(&plugin["variant"]))).collect();
    expected.sort();
    let listed = run(command("check").arg("--list")).success().stdout;
    assert!(expected.iter().all(|name| listed.contains(&format!("{name} "))), "{listed}");

    let filter = [
        "--all-variants",
        "-o",
        "MUL_MAT,MUL_MAT_ID",
        "-p",
        "^type=q4_[0k],k=512,m=32,n=(1|9),(buffer|experts|values)",
    ];
    let (report, finished) = json(command("check").args(filter));
    let mut tested: Vec<_> = items(&report["devices"]).map(|device| text(&device["device"])).collect();
    tested.sort_unstable();
    assert_eq!(tested, expected);
    let haswell = items(&report["devices"]).find(|device| device["device"] == "CPU-haswell").unwrap();
    let repack = items(&haswell["buffer_types"]).find(|buffer_type| buffer_type["name"] == "CPU_REPACK").unwrap();
    assert_eq!(repack["repacked"], serde_json::json!(["Q4_0", "Q4_K"]));
    // Require only haswell to pass: which other variants run depends on the machine, and they may have upstream bugs.
    assert_eq!(haswell["failed"], 0, "{finished}");
    assert!(items(&report["devices"]).all(|device| device["passed"].as_u64() >= Some(24)), "{finished}");
}

#[test]
fn the_contract_and_whole_blocks_hold_on_the_stock_plugin_of_each_release() {
    for release in RELEASES {
        let mut check = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
        check.arg("check").arg("--plugin").arg(release.avx2_plugin()).args(["-o", "contract", "-o", "BLOCK"]);
        run(check.args(["-p", "^[a-z_]+,buffer|q4_0.*threads=2$"])).success();
    }
}

#[test]
fn a_run_without_a_case_fails_and_a_wrong_call_names_the_mistake() {
    for (arguments, status, words) in [
        (["-p", "no such case"], 1, "no case ran"),
        (["-o", "MUL_MAD"], 2, "there are no cases of MUL_MAD"),
        (["-p", "("], 2, "not a regular expression"),
        (["--device", "CPU-pentium"], 1, "CPU-haswell"),
    ] {
        let finished = run(command("check").args(arguments));
        assert_eq!(finished.status.code(), Some(status), "{finished}");
        assert!(finished.stdout.contains(words) || finished.stderr.contains(words), "{finished}");
    }
    let lost = run(command("check").arg("--plugin").arg(RELEASE.bin().join("libggml-absent.so")));
    assert!(!lost.status.success() && lost.stderr.contains("no such file"), "{lost}");
}

#[test]
fn the_devices_tested_are_those_asked_for() {
    let tested = |more: &[&str]| {
        let (report, _) = json(command("check").args(["-o", "SCALE"]).args(more).env("GGML_HOST_CHECK_CHILD", ""));
        Vec::from_iter(items(&report["devices"]).map(|device| text(&device["device"]).to_owned()))
    };
    // The search also finds the named plugin, which must still be the only one tested.
    assert_eq!(tested(&["--plugin", RELEASE.bin().join("libggml-cpu-x64.so").to_str().unwrap()]), ["CPU-x64"]);
    assert_eq!(tested(&["--device", "cpu-x64", "--device", "CPU-sse42"]), ["CPU-sse42", "CPU-x64"]);
    assert_eq!(tested(&["--device", "cpu"]).len(), 1);
}

#[test]
fn a_check_that_cannot_start_leaves_an_earlier_report_alone() {
    let report = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&report, "earlier").unwrap();
    assert!(!run(command("check").args(["--device", "typo", "--junit"]).arg(report.path())).status.success());
    assert_eq!(std::fs::read_to_string(report).unwrap(), "earlier");
}
