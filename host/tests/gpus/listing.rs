//! Listing a machine's GPUs, and telling which of them are used.

use crate::machine::*;
use crate::support::*;
use serde_json::{Value, json};
use std::os::unix::fs::symlink;

fn used_as(machine: &Machine) -> Value {
    let diagnosis = machine.doctor(&[]);
    let gpus = diagnosis.json["gpus"].as_array().unwrap();
    assert!(
        gpus.iter().all(|gpu| (gpu["used_as"] == json!([])) != (gpu["findings"] == json!([]))),
        "{}",
        diagnosis.run
    );
    gpus.iter().map(|gpu| gpu["used_as"].clone()).collect()
}

#[test]
fn gpus_are_listed_by_name_and_other_devices_are_not() {
    let machine = Machine::with_amd();
    let names = "# A comment\n1002  Advanced Micro Devices\n\t744c  Navi 31 [Radeon RX 7900 XTX]\n\
                 10de  NVIDIA\n\t46a6  Other\n";
    machine.file("/usr/share/misc/pci.ids", names);
    machine.pci("0000:00:02.0", ["0x030000", "0x8086", "0x46a6"], Some("i915"));
    machine.pci("0000:03:00.1", ["0x040300", "0x1002", "0xab30"], Some("snd_hda_intel"));
    machine.pci("0000:05:00.0", ["0x030000", "0x1a03", "0x2000"], Some("ast"));
    machine.pci("0000:06:00.0", ["0x120000", "0x19e5", "0xd802"], None);
    machine.pci("0000:07:00.0", ["not", "a", "number"], None);
    for (node, driver) in [("renderD129", "panfrost"), ("renderD130", "vgem")] {
        let device = machine.file(&format!("/sys/class/drm/{node}/device/uevent"), "");
        symlink(format!("../../drivers/{driver}"), device.with_file_name("driver")).unwrap();
    }
    machine.file("/dev/nvidia0", "");
    machine.file("/dev/nvidiactl", "");
    let diagnosis = machine.doctor(&[]);
    let expected = [
        "Intel device 8086:46a6",
        "AMD Navi 31 [Radeon RX 7900 XTX]",
        "Huawei device 19e5:d802",
        "GPU at /dev/dri/renderD129",
        "NVIDIA GPU at /dev/nvidia0",
    ];
    assert_eq!(diagnosis.column("gpus", "name"), expected);
    assert_eq!(diagnosis.column("gpus", "kernel_driver"), ["i915", "amdgpu", "", "panfrost", "nvidia"]);
    assert_eq!(Machine::new().doctor(&[]).json["gpus"], json!([]));
}

#[test]
fn a_device_is_matched_to_its_gpu_by_address_or_else_by_vendor() {
    let machine = Machine::with_nvidia();
    machine.pci("0000:0a:00.0", ["0x030200", "0x10de", "0x2330"], Some("nvidia"));
    machine.pci(AMD, ["0x030000", "0x1002", "0x744c"], Some("amdgpu"));
    machine.plugin("cuda", &[], &["name=CUDA", "id=0000:0A:00.0"]);
    assert_eq!(used_as(&machine), json!([[], [], ["CUDA0"]]));

    machine.plugin("cuda", &[], &["name=CUDA", "devices=2"]);
    machine.plugin("vulkan", &[], &["name=Vulkan", "description=llvmpipe (LLVM 15.0.6, 256 bits)"]);
    assert_eq!(used_as(&machine), json!([["CUDA0"], [], ["CUDA1"]]));

    machine.plugin("vulkan", &[], &["name=Vulkan", "description=Radeon RX 7900 XTX (RADV NAVI31)"]);
    assert_eq!(used_as(&machine), json!([["CUDA0"], ["Vulkan0"], ["CUDA1"]]));
}

#[test]
fn a_gpu_without_a_plugin_of_its_kind_gets_the_builds_that_would_use_it() {
    let machine = Machine::with_nvidia();
    machine.plugin("hip", &[], &["name=ROCm", "devices=0"]);
    let diagnosis = machine.doctor(&[]);
    let command = diagnosis.expect_unused(&["no plugin", "CUDA or Vulkan"], &["build of the application", "WebGPU"]);
    assert!(command.contains(" install webgpu --into "), "{command}");
}

#[test]
fn a_faulty_plugin_is_the_cause() {
    let machine = Machine::with_nvidia();
    machine.plugin("cuda", &[], &["name=CUDA", "api=1"]);
    machine.doctor(&[]).expect_unused(&["libggml-cuda.so is incompatible", "api_version is 1"], &["one build"]);
}

#[test]
fn a_plugin_that_scores_zero_for_a_missing_runtime_gets_advice_only_beside_its_hardware() {
    let machine = Machine::new();
    let print = "print=CANN: libascendcl.so: cannot open shared object file: No such file or directory";
    let plugin = machine.plugin("cann", &[], &["score=0", "at=score", print]);
    assert!(machine.doctor(&[]).plugin(&plugin)["advice"].is_null());
    machine.pci("0000:06:00.0", ["0x120000", "0x19e5", "0xd802"], Some("devdrv_device_driver"));
    let diagnosis = machine.doctor(&[]);
    diagnosis.expect(&plugin, "unsupported", &["CANN toolkit"]).expect_advice(&plugin, &["set_env.sh"]);
    assert!(text(&diagnosis.json["gpus"][0]["findings"][0]["cause"]).contains("libascendcl.so"));
}
