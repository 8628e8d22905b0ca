//! Kernel drivers, device nodes, containers and WSL.

use crate::cuda::idle_plugin;
use crate::machine::*;
use std::fs;

fn amd_with_idle_plugin() -> Machine {
    let machine = Machine::with_amd();
    machine.plugin("hip", &[], &["name=ROCm", "devices=0"]);
    machine
}

#[test]
fn the_remedy_for_a_closed_node_depends_on_its_mode_and_group() {
    let rows = [
        (0o060, "render", "bob", "Add this user to the group render", "sudo usermod -aG render \"$(id -un)\""),
        (0o060, "render", "bob,ada", "Log in again", "newgrp render"),
        (0o040, "video", "", "would not help", "sudo setfacl -m \"u:$(id -un):rw\" /dev/kfd"),
        (0o060, "root", "", "udev rule", "sudo setfacl -m \"u:$(id -un):rw\" /dev/kfd"),
    ];
    for (mode, group, members, remedy, command) in rows {
        let machine = amd_with_idle_plugin();
        machine.close("/dev/kfd", mode, group, members);
        let cause = ["/dev/kfd", &format!("group {group}"), "Permission denied"];
        assert_eq!(machine.doctor(&[]).expect_unused(&cause, &[remedy]), command);
    }
}

#[test]
fn a_container_is_told_how_to_get_the_nodes_and_their_group() {
    let machine = amd_with_idle_plugin();
    machine.file("/.dockerenv", "");
    fs::remove_file(machine.path("/dev/kfd")).unwrap();
    fs::remove_dir_all(machine.path("/dev/dri")).unwrap();
    machine.doctor(&[]).expect_unused(&["not passed into"], &["--device /dev/dri/renderD128 --device /dev/kfd"]);
    machine.close("/dev/kfd", 0o060, "render", "");
    machine.doctor(&[]).expect_unused(&["/dev/kfd"], &["--group-add"]);

    let machine = Machine::with_nvidia();
    idle_plugin(&machine, "no CUDA-capable device is detected");
    machine.file("/.dockerenv", "");
    fs::remove_file(machine.path("/dev/nvidia0")).unwrap();
    machine.doctor(&[("STATUS", "100")]).expect_unused(&["not passed into", "/dev/nvidia0"], &["--gpus all"]);
}

#[test]
fn a_missing_or_wrong_kernel_driver_is_named() {
    let machine = Machine::with_nvidia();
    idle_plugin(&machine, "no CUDA-capable device is detected");
    for (driver, cause, remedy) in [
        (None, "no kernel driver", "Install NVIDIA's driver"),
        (Some("nouveau"), "kernel driver nouveau", "Install NVIDIA's driver"),
        (Some("vfio-pci"), "reserves it for a virtual machine", "Unbind"),
    ] {
        machine.pci(NVIDIA, ["0x030000", "0x10de", "0x2684"], driver);
        machine.doctor(&[("STATUS", "100")]).expect_unused(&[NVIDIA, cause], &[remedy]);
    }
}

#[test]
fn under_wsl_the_driver_belongs_to_windows() {
    let machine = Machine::new();
    machine.file("/proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n");
    machine.file("/run/systemd/container", "wsl\n");
    let plugin = idle_plugin(&machine, "no CUDA-capable device is detected");
    let diagnosis = machine.doctor(&[("STATUS", "100")]);
    diagnosis.expect(&plugin, "loaded", &["/dev/dxg is missing"]).expect_advice(&plugin, &["wsl --update"]);

    machine.file("/dev/dxg", "");
    machine.file("/usr/lib/wsl/lib/libcuda.so.1", "");
    machine.doctor(&[("VERSION", "12040")]).expect_unused(&["too old"], &["Update NVIDIA's driver in Windows"]);
}
