//! A CUDA plugin that starts with no device. The plugin and NVIDIA's driver are stand-ins.

use crate::machine::*;
use crate::support::*;
use ggml_testkit::{project, run};
use std::path::PathBuf;

/// Adds the driver, and a plugin for CUDA 13 that prints the runtime's `error` as ggml's does.
pub fn idle_plugin(machine: &Machine, error: &str) -> PathBuf {
    compile(&project().join("host/tests/gpus/libcuda.c"), &machine.path("/lib/libcuda.so.1"), &[]);
    let runtime = library(&machine.path("/lib"), "libcudart.so.13", &[]);
    let print = format!("print=ggml_cuda_init: failed to initialize CUDA: {error}");
    machine.plugin("cuda", &[runtime.to_str().unwrap()], &["name=CUDA", "devices=0", "at=init", &print])
}

#[test]
fn each_state_of_the_driver_has_its_cause_and_remedy() {
    let machine = Machine::with_nvidia();
    let plugin = idle_plugin(&machine, "its own words");
    let library = machine.path("/lib/libcuda.so.1").display().to_string();
    let rows: [(_, &[&str], _); _] = [
        (("VERSION", "12020"), &["too old", "CUDA 13 runtime", "supports CUDA 12.2"], "Update NVIDIA's driver"),
        (("STATUS", "34"), &[&library, "toolkit's stub"], "off LD_LIBRARY_PATH"),
        (("STATUS", "803"), &["535.183.01", "803 (CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)"], "restart"),
        (("STATUS", "999"), &["cuInit", "error 999"], "nvidia_uvm"),
        (("CRASH", "1"), &["libcuda.so.1 died of SIGABRT"], "reinstall"),
        (("VERSION", "13000"), &["no fault shows"], "support the GPU"),
    ];
    for (variable, cause, remedy) in rows {
        let diagnosis = machine.doctor(&[variable]);
        diagnosis.expect(&plugin, "loaded", &[&["no device", "CUDA: its own words"], cause].concat());
        diagnosis.expect_advice(&plugin, &[remedy]).expect_good_cpu();
        diagnosis.expect_unused(&[cause, &["its own words"]].concat(), &[remedy]);
    }
}

#[test]
fn the_plugins_own_words_are_understood_where_the_driver_does_not_confirm_them() {
    for (error, cause, remedy) in [
        ("CUDA driver version is insufficient for CUDA runtime version", "too old", "Update NVIDIA's driver"),
        ("CUDA driver is a stub library", "toolkit's stub", "LD_LIBRARY_PATH"),
    ] {
        let machine = Machine::new();
        let plugin = idle_plugin(&machine, error);
        machine.doctor(&[]).expect(&plugin, "loaded", &["no device", error, cause]).expect_advice(&plugin, &[remedy]);
    }
}

#[test]
fn a_variable_that_hides_the_gpu_is_named_even_when_it_is_empty() {
    let machine = Machine::with_nvidia();
    idle_plugin(&machine, "no CUDA-capable device is detected");
    for (value, effect) in [("", "hides every GPU"), ("-1", "hides every GPU"), ("3", "limits the GPUs")] {
        let diagnosis = machine.doctor(&[("STATUS", "100"), ("CUDA_VISIBLE_DEVICES", value)]);
        let command = diagnosis.expect_unused(&[&format!("CUDA_VISIBLE_DEVICES is {value:?}"), effect], &["Unset"]);
        assert_eq!(command, "unset CUDA_VISIBLE_DEVICES");
    }
    // A list that names a GPU is not blamed for a driver's fault.
    let diagnosis = machine.doctor(&[("STATUS", "34"), ("CUDA_VISIBLE_DEVICES", "0")]);
    assert!(!diagnosis.run.stdout.contains("CUDA_VISIBLE_DEVICES"), "{}", diagnosis.run);
}

#[test]
fn the_text_and_the_log_say_that_there_is_no_device() {
    let machine = Machine::with_nvidia();
    idle_plugin(&machine, "its own \x1b[2Jwords");
    let variables = [("CUDA_VISIBLE_DEVICES", "")];
    let report = run(&mut machine.command(&["doctor"], &variables)).stdout;
    let words = ["NVIDIA GeForce RTX 4090", "no device", "its own \\u{1b}[2Jwords", "unset CUDA_VISIBLE_DEVICES"];
    assert!(words.iter().all(|word| report.contains(word)) && !report.contains('\x1b'), "{report}");
    let listed = run(&mut machine.command(&["--list-devices"], &variables)).success();
    assert!(listed.stderr.contains("no device") && listed.stderr.contains("hides every GPU"), "{listed}");
}

#[test]
fn any_plugin_without_a_device_says_so_except_the_rpc_client() {
    let machine = Machine::new();
    let idle = machine.plugin("npu", &[], &["devices=0", "at=init", "print=no board answers"]);
    let rpc = machine.plugin("rpc", &[], &["name=RPC", "devices=0"]);
    let diagnosis = machine.doctor(&[]);
    diagnosis.expect(&idle, "loaded", &["no device", "no board answers"]).expect_advice(&idle, &["driver"]);
    assert!(diagnosis.plugin(rpc)["reason"].is_null());
}
