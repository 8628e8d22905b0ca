//! Tests device enumeration and the environment variables.

use crate::rig::{RELEASE, SOFTWARE, with_plugin};
use ggml_host::DeviceType;
use ggml_testkit::{App, SuiteRun, plugin};

fn software_devices(rig: &crate::rig::Rig) -> Vec<ggml_host::Device> {
    rig.backend.devices().unwrap().into_iter().filter(|device| device.description().starts_with("llvmpipe")).collect()
}

#[test]
fn the_software_adapter_appears_once_and_only_on_request() {
    let settings = ["GGML_WEBGPU_SOFTWARE= Yes ", "GGML_WEBGPU_SOFTWARE=", "GGML_WEBGPU_SOFTWARE=0"];
    with_plugin(&settings, |rig| assert_eq!(software_devices(rig).len(), usize::from(rig.setting == settings[0])));
}

#[test]
fn a_machine_without_drivers_has_no_devices_and_no_error() {
    with_plugin(&["VK_DRIVER_FILES=/nonexistent"], |rig| {
        assert_eq!((rig.backend.devices().unwrap().len(), rig.last_error()), (0, None));
    });
}

#[test]
fn a_device_reports_its_memory_and_what_it_can_do() {
    with_plugin(&[""], |rig| {
        let (gpu, memory) = (rig.gpu(), rig.gpu().memory().unwrap());
        assert_eq!(gpu.name(), "WebGPU0");
        assert_ne!(gpu.device_type(), DeviceType::Cpu);
        assert!(memory.total >= 256 << 20 && (1..=memory.total).contains(&memory.free), "{memory:?}");
        assert!(gpu.caps().events && !gpu.buffer_type().unwrap().is_host());
    });
}

#[test]
fn a_setting_forces_a_lower_tier() {
    with_plugin(&["GGML_WEBGPU_TIER=Portable", "GGML_WEBGPU_TIER=subgroup"], |rig| {
        let tier = rig.setting.split_once('=').unwrap().1.to_lowercase();
        let kernels = rig.backend.diagnostics().unwrap().unwrap().kernels;
        assert_eq!(kernels[0], ("WebGPU0".into(), format!("{tier} tier on vulkan")));
    });
}

#[test]
fn a_profile_times_each_kernel_and_a_wrong_setting_is_named() {
    let app = App::new(RELEASE, &["ops"]).with_env(SOFTWARE, "1");
    let mut command = app.suite_command(&plugin("webgpu"), "WebGPU0");
    command.env("GGML_WEBGPU_PROFILE", "1").env("GGML_WEBGPU_TIER", "turbo").args(["-o", "SQR"]);
    let errors = SuiteRun::passing(&mut command).finished.stderr;
    assert!(
        errors.contains("GGML_WEBGPU_TIER=\"turbo\" is ignored: use one of portable, subgroup, matrix"),
        "{errors}"
    );
    let row = errors.lines().find(|line| line.contains("  map F32[")).unwrap_or_else(|| panic!("{errors}"));
    assert!(row.split_whitespace().skip(2).take(2).all(|time| time.parse::<f64>().unwrap() > 0.0), "{row}");
}
