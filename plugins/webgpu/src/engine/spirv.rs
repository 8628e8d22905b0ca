//! Translates the shaders that use cooperative matrices to SPIR-V, with a loop hint that WGSL cannot express.
//!
//! NVIDIA's driver unrolls a loop that multiplies cooperative matrices eight times, unless it is told not to. The
//! unrolled loop is slower, most of all when it has few iterations, and the largest matmul tile spills registers in it.

use super::modules::CHECKS_BOUNDS;
use ggml_plugin_sdk::{Error, Result};
use naga::back::spv;
use naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use spirv::{LoopControl, Op};

const HEADER_WORDS: usize = 5;

/// The SPIR-V of a shader whose bind group layout has `entries`, in ascending order. Like wgpu, this rejects a shader that
/// needs more than `workgroup_bytes` of workgroup memory.
pub fn translate(source: &str, entries: &[wgpu::BindGroupLayoutEntry], workgroup_bytes: u32) -> Result<Vec<u32>> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| Error::Failed(error.emit_to_string(source)))?;
    let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).map_err(Error::failed)?;
    let bytes = workgroup_memory(&module);
    if bytes > workgroup_bytes {
        return Err(Error::Failed(format!("a shader needs {bytes} bytes of workgroup memory, of {workgroup_bytes}")));
    }

    // wgpu numbers the bindings of a Vulkan descriptor set from zero, without gaps.
    let binding_map = entries.iter().zip(0..).map(|(entry, number)| {
        let target = spv::BindingInfo { descriptor_set: 0, binding: number, ..Default::default() };
        (naga::ResourceBinding { group: 0, binding: entry.binding }, target)
    });
    let policy = if CHECKS_BOUNDS { BoundsCheckPolicy::Restrict } else { BoundsCheckPolicy::Unchecked };
    let options = spv::Options {
        // Cooperative matrices need full subgroups, which this version implies.
        lang_version: (1, 6),
        flags: spv::WriterFlags::empty(),
        fake_missing_bindings: false,
        binding_map: binding_map.collect(),
        bounds_check_policies: BoundsCheckPolicies { index: policy, buffer: policy, ..Default::default() },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        ..Default::default()
    };
    let mut words = spv::write_vec(&module, &info, &options, None).map_err(Error::failed)?;
    forbid_unrolling(&mut words);
    Ok(words)
}

/// The bytes of workgroup memory that a shader needs, with each variable padded as WebGPU counts it.
pub fn workgroup_memory(module: &naga::Module) -> u32 {
    let shared = module.global_variables.iter().filter(|(_, global)| global.space == naga::AddressSpace::WorkGroup);
    shared.map(|(_, global)| module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16)).sum()
}

/// Marks each loop that contains a matrix multiplication. naga writes a loop's blocks between its header and its merge block.
fn forbid_unrolling(words: &mut [u32]) {
    let (mut at, mut open_loops) = (HEADER_WORDS, Vec::new());
    while let Some(&first) = words.get(at) {
        match Op::from_u32(first & 0xffff) {
            Some(Op::LoopMerge) => open_loops.push(at),
            Some(Op::Label) => open_loops.retain(|&merge| words[merge + 1] != words[at + 1]),
            Some(Op::CooperativeMatrixMulAddKHR) => {
                open_loops.iter().for_each(|&merge| words[merge + 3] = LoopControl::DONT_UNROLL.bits());
            }
            _ => {}
        }
        at += (first >> 16) as usize;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const THREE_LOOPS: &str = "
        enable wgpu_cooperative_matrix;
        var<workgroup> data: array<f32, 256>;
        @compute @workgroup_size(32) fn main() {
            let a = coopLoad<coop_mat16x16<f32, A>>(&data[0], 16u);
            let b = coopLoad<coop_mat16x16<f32, B>>(&data[0], 16u);
            var sum = coop_mat16x16<f32, C>();
            for (var i = 0; i < 2; i++) { data[i] = 0.0; }
            for (var i = 0; i < 9; i++) {
                for (var j = 0; j < 2; j++) { data[j] = 1.0; }
                sum = coopMultiplyAdd(a, b, sum);
            }
        }";

    #[test]
    fn only_the_loop_that_multiplies_matrices_is_not_unrolled() {
        let words = translate(THREE_LOOPS, &[], 1024).unwrap();
        let merges = words.windows(4).filter(|instruction| instruction[0] == 4 << 16 | Op::LoopMerge as u32);
        assert_eq!(Vec::from_iter(merges.map(|merge| merge[3])), [0, LoopControl::DONT_UNROLL.bits(), 0]);
    }

    #[test]
    fn too_much_workgroup_memory_is_an_error() {
        let error = translate(THREE_LOOPS, &[], 1008).unwrap_err().to_string();
        assert!(error.contains("needs 1024 bytes of workgroup memory"), "{error}");
    }
}
