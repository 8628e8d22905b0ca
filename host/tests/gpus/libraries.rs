//! A plugin that misses a library of its GPU's driver or runtime.

use crate::machine::*;
use crate::support::*;
use ggml_testkit::run;
use std::path::PathBuf;
use std::process::Command;

/// Adds a plugin that links libraries which are then removed.
fn plugin_needing(machine: &Machine, family: &str, names: &[&str]) -> PathBuf {
    let elsewhere = scratch();
    let libraries = Vec::from_iter(names.iter().map(|name| library(elsewhere.path(), &absent(name), &[])));
    machine.plugin(family, &Vec::from_iter(libraries.iter().map(|file| file.to_str().unwrap())), &[])
}

#[test]
fn libcuda_is_nvidias_driver_and_how_to_get_it_depends_on_where_we_run() {
    let rows = [
        ("/etc/hostname", "", "Install NVIDIA's driver and restart"),
        ("/etc/os-release", "ID=pop\nID_LIKE=\"ubuntu debian\"\n", "`sudo ubuntu-drivers install`"),
        ("/proc/sys/kernel/osrelease", "6.6.87.2-microsoft-standard-WSL2\n", "driver in Windows"),
        ("/.dockerenv", "", "start the container with `--gpus all`"),
        ("/run/.containerenv", "", "`--device nvidia.com/gpu=all`"),
        ("/proc/1/cgroup", "0::/kubepods/burstable/pod1\n", "`nvidia.com/gpu: 1`"),
    ];
    let machine = Machine::with_nvidia();
    let plugin = plugin_needing(&machine, "cuda", &["libcuda.so.1"]);
    machine.doctor(&[]).expect_unused(&["libcuda.so.1", "NVIDIA's driver"], &["Install NVIDIA's driver"]);
    // Each mark outranks those before it.
    for (mark, content, advice) in rows {
        machine.file(mark, content);
        let diagnosis = machine.doctor(&[]);
        diagnosis.expect(&plugin, "broken", &["libcuda.so.1", "NVIDIA's driver", "cannot open shared object file"]);
        diagnosis.expect_advice(&plugin, &[advice]);
        assert!(!text(&diagnosis.plugin(&plugin)["advice"]).contains("beside the plugin"), "{}", diagnosis.run);
    }
}

#[test]
fn every_runtime_is_named_with_its_remedy() {
    let machine = Machine::new();
    let rows: [(_, &[_], _, &[_]); _] = [
        ("cuda", &["libcudart.so.12", "libcublas.so.12"], "CUDA runtime", &["cuBLAS"]),
        ("hip", &["libamdhip64.so.6"], "AMD's ROCm", &["release of ROCm"]),
        ("sycl", &["libsycl.so.8"], "oneAPI", &["setvars"]),
        ("vulkan", &["libvulkan.so.1"], "the Vulkan loader", &["`sudo apt install libvulkan1`"]),
        ("opencl", &["libOpenCL.so.1"], "the OpenCL loader", &["`sudo apt install ocl-icd-libopencl1`"]),
        ("cann", &["libascendcl.so"], "CANN toolkit", &["set_env.sh"]),
        ("musa", &["libmusa.so.1", "libunheard.so.1"], "MUSA", &["MUSA driver", "Install the library"]),
    ];
    let plugins = rows.map(|(family, names, ..)| plugin_needing(&machine, family, names));
    let diagnosis = machine.doctor(&[]);
    for (plugin, (_, names, product, advice)) in plugins.iter().zip(rows) {
        diagnosis.expect(plugin, "broken", &[names, &[product]].concat()).expect_advice(plugin, advice);
    }
}

#[test]
fn the_command_for_a_runtime_off_the_library_path_makes_the_plugin_load() {
    let machine = Machine::with_nvidia();
    let plugin = plugin_needing(&machine, "cuda", &["libcudart.so.12"]);
    library(&machine.path("/usr/local/cuda-12.4 it's/lib64"), &absent("libcudart.so.12"), &[]);
    let diagnosis = machine.doctor(&[]);
    let export = diagnosis.expect_unused(&["libcudart.so.12", "CUDA runtime"], &["cuda-12.4 it's/lib64"]);
    let path = run(Command::new("sh").env_clear().args(["-c", &format!("{export}; printf %s \"$LD_LIBRARY_PATH\"")]));
    machine.doctor(&[("LD_LIBRARY_PATH", &path.success().stdout)]).expect(plugin, "loaded", &[]);
}
