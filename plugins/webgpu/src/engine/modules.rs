//! Creates shader modules from WGSL, without runtime checks.

use ggml_plugin_sdk::Result;
use wgpu::{BindGroupLayoutEntry, Device, Label, ShaderModule, ShaderRuntimeChecks};

/// Unit tests keep the bounds checks, so that an out-of-bounds access shows up as a wrong result.
pub const CHECKS_BOUNDS: bool = cfg!(test);

/// # Safety
///
/// The shader must not access memory out of bounds, divide by zero or loop forever. Its bindings must be those of
/// `entries`, and it may use only the features that `device` has.
#[cfg_attr(any(target_vendor = "apple", target_family = "wasm"), expect(unused_variables))]
pub unsafe fn create(
    device: &Device,
    label: Label<'_>,
    source: String,
    entries: &[BindGroupLayoutEntry],
) -> Result<ShaderModule> {
    let uses_matrices = source.contains("enable wgpu_cooperative_matrix");
    #[cfg(test)]
    let source = super::emulation::rewritten(source);
    log::trace!("{source}");
    #[cfg(not(any(target_vendor = "apple", target_family = "wasm")))]
    if uses_matrices {
        let words = super::spirv::translate(&source, entries, device.limits().max_compute_workgroup_storage_size)?;
        // Only Metal reads this workgroup size.
        let main = wgpu::PassthroughShaderEntryPoint { name: "main".into(), workgroup_size: (0, 0, 0) };
        let descriptor = wgpu::ShaderModuleDescriptorPassthrough {
            label,
            entry_points: vec![main].into(),
            spirv: Some(words.into()),
            ..Default::default()
        };
        // SAFETY: naga has validated the module, and the rest is this function's precondition.
        return Ok(unsafe { device.create_shader_module_passthrough(descriptor) });
    }
    let descriptor = wgpu::ShaderModuleDescriptor { label, source: wgpu::ShaderSource::Wgsl(source.into()) };
    let checks = if CHECKS_BOUNDS { ShaderRuntimeChecks::checked() } else { ShaderRuntimeChecks::unchecked() };
    // SAFETY: this function's precondition rules out what the checks would catch.
    Ok(unsafe { device.create_shader_module_trusted(descriptor, checks) })
}
