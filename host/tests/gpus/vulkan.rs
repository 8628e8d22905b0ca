//! Upstream's real Vulkan plugin on the real Vulkan loader, with Mesa's software driver and stand-ins for others.

use crate::machine::*;
use crate::support::*;
use std::path::{Path, PathBuf};

const PLUGIN: &str = "libggml-vulkan.so";
const DRIVERS: &str = "/usr/share/vulkan/icd.d";

fn with_plugin(machine: Machine) -> Machine {
    std::fs::hard_link(RELEASE.stage(&["vulkan"]).join("vulkan").join(PLUGIN), machine.app.path().join(PLUGIN))
        .unwrap();
    machine
}

fn add_manifest(machine: &Machine, name: &str, library: &str) -> PathBuf {
    let manifest =
        serde_json::json!({"file_format_version": "1.0.0", "ICD": {"library_path": library, "api_version": "1.3.0"}});
    machine.file(&format!("{DRIVERS}/{name}"), &manifest.to_string())
}

fn add_software_driver(machine: &Machine) {
    let real = glob::glob(&format!("{DRIVERS}/lvp_icd*.json")).unwrap().flatten().last().expect("Mesa's lavapipe");
    machine.file(&format!("{DRIVERS}/lvp_icd.json"), &std::fs::read_to_string(real).unwrap());
}

/// Runs `doctor` with only the machine's own Vulkan drivers.
fn doctor(machine: &Machine, more: &[(&str, &str)]) -> Diagnosis {
    let drivers = machine.path(DRIVERS);
    let diagnosis = machine.doctor(&[&[("VK_ICD_FILENAMES", drivers.to_str().unwrap())], more].concat());
    diagnosis.expect_good_cpu();
    diagnosis
}

#[test]
fn with_no_driver_null_gets_its_cause_and_the_package_to_install() {
    let machine = with_plugin(Machine::with_amd());
    // These keep the real system's drivers from the loader, which does not know of the laid-out machine.
    let shared = machine.path("/usr/share");
    let diagnosis = machine.doctor(&[("XDG_DATA_DIRS", shared.to_str().unwrap()), ("VK_LOADER_DRIVERS_DISABLE", "*")]);
    diagnosis.expect(PLUGIN, "broken", &["it returned NULL", "no Vulkan driver for AMD"]);
    diagnosis.expect_advice(Path::new(PLUGIN), &["`sudo apt install mesa-vulkan-drivers`"]);
    assert_eq!(diagnosis.expect_unused(&["no Vulkan driver"], &["Mesa"]), "sudo apt install mesa-vulkan-drivers");
}

#[test]
fn a_variable_that_leaves_no_driver_is_named() {
    let machine = with_plugin(Machine::new());
    let diagnosis = doctor(&machine, &[]);
    diagnosis.expect(PLUGIN, "broken", &["no Vulkan driver", DRIVERS, "VK_ICD_FILENAMES"]);
    diagnosis.expect_advice(Path::new(PLUGIN), &["`unset VK_ICD_FILENAMES`"]);
}

#[test]
fn with_only_a_software_driver_there_is_no_device() {
    let machine = with_plugin(Machine::new());
    add_software_driver(&machine);
    let words = ["no device", "ggml_vulkan: No devices found", "only llvmpipe", "software", "shows no GPU"];
    doctor(&machine, &[]).expect(PLUGIN, "loaded", &words).expect_advice(Path::new(PLUGIN), &["Vulkan driver"]);

    machine.file("/.dockerenv", "");
    doctor(&machine, &[]).expect_advice(Path::new(PLUGIN), &["--device /dev/dri", "--gpus all"]);
    doctor(&machine, &[("GGML_VK_VISIBLE_DEVICES", "")]).expect(PLUGIN, "loaded", &["VISIBLE_DEVICES", "hides every"]);
    let words = ["Invalid device index 7", "GGML_VK_VISIBLE_DEVICES is \"7\""];
    doctor(&machine, &[("GGML_VK_VISIBLE_DEVICES", "7")]).expect(PLUGIN, "broken", &words);
}

#[test]
fn a_driver_that_misses_a_library_is_named_with_the_linkers_error() {
    let (machine, elsewhere) = (with_plugin(Machine::with_nvidia()), scratch());
    let egl = library(elsewhere.path(), &absent("libEGL.so.1"), &[]);
    library(&machine.path("/lib"), "libGLX_nvidia.so.0", &[&egl]);
    let manifest = add_manifest(&machine, "nvidia_icd.json", "libGLX_nvidia.so.0");
    add_manifest(&machine, "radeon_icd.json", "./libirrelevant.so");
    let words = [manifest.to_str().unwrap(), "libGLX_nvidia.so.0", "libEGL.so.1", "cannot open shared object file"];

    let diagnosis = doctor(&machine, &[]);
    diagnosis.expect(PLUGIN, "broken", &words);
    assert_eq!(diagnosis.expect_unused(&words, &["EGL"]), "sudo apt install libegl1");
    assert!(!diagnosis.run.stdout.contains("libirrelevant"), "{}", diagnosis.run);

    add_software_driver(&machine);
    doctor(&machine, &[]).expect(PLUGIN, "loaded", &[&words[..], &["no device"]].concat());
}

/// The real driver opens libEGL itself, so it loads, and then gives the Vulkan loader no entry points.
#[test]
fn nvidias_driver_that_loads_but_lacks_a_working_libegl_is_explained() {
    let (machine, elsewhere) = (with_plugin(Machine::with_nvidia()), scratch());
    library(&machine.path("/lib"), "libGLX_nvidia.so.0", &[]);
    add_manifest(&machine, "nvidia_icd.json", "libGLX_nvidia.so.0");
    let dispatch = library(elsewhere.path(), &absent("libGLdispatch.so.0"), &[]);
    library(&machine.path("/lib"), "libEGL.so.1", &[&dispatch]);
    let diagnosis = doctor(&machine, &[]);
    assert_eq!(diagnosis.expect_unused(&["needs libEGL", "libGLdispatch.so.0"], &["EGL"]), "sudo apt install libegl1");

    library(&machine.path("/lib"), "libEGL.so.1", &[]);
    let loaders_words = ["VK_ERROR_INCOMPATIBLE_DRIVER", "its loader says", "libGLX_nvidia.so.0"];
    doctor(&machine, &[]).expect_unused(&loaders_words, &["Vulkan driver"]);
}

#[test]
fn a_driver_that_crashes_or_has_a_damaged_manifest_is_named() {
    let machine = with_plugin(Machine::with_amd());
    fake(machine.path("/lib/libvulkan_radeon.so"), &["do=segv"]);
    add_manifest(&machine, "radeon_icd.json", "../../../../lib/libvulkan_radeon.so");
    machine.file(&format!("{DRIVERS}/z_cut.json"), "{\"ICD\": {");
    let diagnosis = Diagnosis::of(
        &mut machine
            .command(&["--list-devices", "--json"], &[("VK_ICD_FILENAMES", machine.path(DRIVERS).to_str().unwrap())]),
    );
    diagnosis
        .expect(PLUGIN, "crashed", &["libvulkan_radeon.so died of SIGSEGV", "z_cut.json", "not JSON"])
        .expect_good_cpu();
}

#[test]
fn a_render_node_that_is_closed_to_this_user_is_named_with_its_group() {
    let amd = with_plugin(Machine::with_amd());
    // A sandbox may show the node and nothing of the PCI bus.
    for machine in [amd, with_plugin(Machine::new())] {
        add_software_driver(&machine);
        add_manifest(
            &machine,
            "radeon_icd.json",
            library(&machine.path("/lib"), "libradeon.so", &[]).to_str().unwrap(),
        );
        machine.close("/dev/dri/renderD128", 0o060, "render", "");
        let (diagnosis, words) = (doctor(&machine, &[]), ["/dev/dri/renderD128", "group render", "Permission denied"]);
        diagnosis.expect(PLUGIN, "loaded", &words).expect_advice(Path::new(PLUGIN), &["usermod -aG render"]);
        assert_eq!(diagnosis.expect_unused(&words, &["log in again"]), "sudo usermod -aG render \"$(id -un)\"");
    }
}
