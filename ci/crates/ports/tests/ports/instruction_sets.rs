//! The CPU plugin's kernels for instruction sets that this machine may lack, checked against the reference backend on
//! emulated CPUs. The plugin's own tests cover each set that the machine has.

use crate::listing::{LIST, Listing, text};
use crate::port::{Application, COMPUTE_OUTPUT, Port};
use ggml_testkit::{project, run};
use serde_json::Value;
use std::collections::BTreeSet;
use std::process::Command;

/// Matmuls in every weight type: streamed for one token and for several, and tiled.
const MATMULS: [&str; 4] = [
    "-o",
    "MUL_MAT,MUL_MAT_ID",
    "-p",
    r"^type=\w+,k=(96|768),m=(16,n=1|24,n=5|64,n=17),buffer|^type=\w+,k=512,m=32,n=9,values=Extreme,(buffer|experts)",
];

/// The other operations that have vector kernels. Each has cases with rows of an odd length.
const OTHERS: [&str; 2] = [
    "-o",
    "FLASH_ATTN_EXT,SOFT_MAX,RMS_NORM,NORM,ROPE,SWIGLU,GEGLU,SILU,ADD,CPY,GET_ROWS,SET_ROWS,SSM_CONV,IM2COL,TANH,GELU",
];

const CHECK: [&str; 4] = ["check", "--json", "--device", "CPU-rs"];

/// Asserts that a report of `check` has no failure, and returns its passed cases.
#[track_caller]
fn passed_cases(report: &Value) -> Vec<&Value> {
    let device = &report["devices"][0];
    assert_eq!(device["failed"], 0, "{device}");
    device["cases"].as_array().unwrap().iter().filter(|case| case["outcome"] == "passed").collect()
}

#[track_caller]
fn assert_every_type_passed(report: &Value) {
    let cases = passed_cases(report);
    let types: BTreeSet<_> = cases.iter().map(|case| text(&case["parameters"]).split(',').next()).collect();
    assert!(types.len() >= 28 && cases.iter().any(|case| case["buffer_type"] == "CPU_RS_REPACK"), "{types:?}");
}

fn arm_application(processor: &'static str) -> Application {
    let application = Application::new(Port::Aarch64(processor));
    application.add(&Port::Aarch64(processor).plugin("cpu"));
    application
}

#[test]
fn arm_matmuls_are_right_in_every_type_with_each_extension() {
    for (processor, set) in [("neoverse-n1", "DOTPROD"), ("max,sme=off,sve=off", "I8MM")] {
        let application = arm_application(processor);
        assert_every_type_passed(&Listing::of(application.host(&CHECK).args(MATMULS)).json);
        let inspected = run(&mut application.host(&["inspect", "libggml-cpu-rs.so"])).success();
        assert!(inspected.stdout.contains(set), "{inspected}");
    }
}

#[test]
#[ignore = "takes minutes"]
fn the_other_arm_kernels_are_right() {
    let application = arm_application("neoverse-n1");
    assert!(passed_cases(&Listing::of(application.host(&CHECK).args(OTHERS)).json).len() > 300);
}

#[test]
fn on_arm_it_yields_to_the_stock_variants_and_computes_when_it_is_alone() {
    let listing = Listing::of(&mut arm_application("cortex-a53").host(LIST));
    listing.expect("libggml-cpu-rs.so", "unsupported", &["dot-product extension"]);

    let application = arm_application("neoverse-n1");
    let mut compute = application.compute();
    assert!(run(&mut compute).success().stderr.contains("libggml-cpu-armv8.2_2.so"));
    for variant in ["armv8.0_1", "armv8.2_1", "armv8.2_2"] {
        std::fs::remove_file(application.path().join(format!("libggml-cpu-{variant}.so"))).unwrap();
    }
    let computed = run(&mut compute).success();
    assert!(computed.stdout.trim_end() == COMPUTE_OUTPUT && computed.counter("mul_mat") == 1, "{computed}");
}

#[test]
#[ignore = "takes minutes, and installs Bochs"]
fn avx512_kernels_are_right_in_every_type_with_and_without_vnni() {
    let application = Application::empty(Port::X86("max"));
    application.add_host();
    application.add(&Port::X86("max").release().join("bin/libggml-base.so"));
    let check = |set: &str, cases: &[&str]| {
        let words: Vec<_> = CHECK.iter().chain(cases).map(|word| format!("'{word}'")).collect();
        let command = format!("GGML_CPU_RS_ISA={set} ./ggml-host {} --timeout 600 2>/tmp/log", words.join(" "));
        let emulated = run(Command::new(project().join("ci/bochs")).arg(application.path()).arg(command)).success();
        serde_json::from_str::<Value>(&emulated.stdout).unwrap_or_else(|error| panic!("{error}: {emulated}"))
    };
    assert_every_type_passed(&check("avx512-vnni", &MATMULS));
    assert_every_type_passed(&check("avx512", &MATMULS));
    assert!(passed_cases(&check("avx512", &OTHERS)).len() > 300);
}
