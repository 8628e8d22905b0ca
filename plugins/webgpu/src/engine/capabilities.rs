//! An adapter's features and limits, restricted to a tier.

use super::submissions;
use wgpu::{CooperativeScalarType, Features};

/// The smallest subgroup size that WebGPU allows. The shaders work with any size from this one up.
pub const SMALLEST_SUBGROUP: usize = 4;
/// The cores of a large GPU, which kernels try to fill. WebGPU does not report the real number.
pub const CORES: usize = 132;
/// The matrix tier passes its shaders to the driver as SPIR-V.
const MATRIX_FEATURES: Features = Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::PASSTHROUGH_SHADERS);

/// Which features beyond core WebGPU the shaders may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// No optional features, and WebGPU's default shader limits.
    Portable,
    /// Subgroups, F16, immediates (push constants) and integer dot products, each if the adapter supports it.
    Subgroup,
    /// Everything in the subgroup tier, plus cooperative matrices.
    Matrix,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Portable, Self::Subgroup, Self::Matrix];

    pub fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Subgroup => "subgroup",
            Self::Matrix => "matrix",
        }
    }
}

/// Everything that kernel selection depends on. All of it is known before the device is opened.
#[derive(Clone, Debug)]
pub struct Capabilities {
    pub tier: Tier,
    pub features: Features,
    /// The adapter's minimum subgroup size, or `None` if shaders may not use subgroups. Outside the matrix tier the
    /// size only tunes kernels: no result depends on it.
    pub subgroup: Option<usize>,
    /// Whether the shader compiler follows the standard, as a browser's does. It then requires `enable subgroups`, which
    /// naga rejects, and a proof that every thread reaches a barrier.
    pub strict_wgsl: bool,
    pub integer_dot: bool,
    pub immediate_bytes: usize,
    pub workgroup_bytes: usize,
    pub bindings: usize,
    pub binding_bytes: usize,
    pub binding_alignment: usize,
    pub buffer_bytes: usize,
    /// The estimated work that one submission may hold, in FLOP.
    pub submission_budget: u64,
}

impl Capabilities {
    /// The adapter's capabilities at the best tier that it supports, up to `highest`.
    pub fn of(adapter: &wgpu::Adapter, highest: Tier) -> Self {
        let (info, offered) = (adapter.get_info(), adapter.features());
        let mut extras = offered & (Features::SUBGROUP | Features::SHADER_F16 | Features::IMMEDIATES);
        if (info.subgroup_min_size as usize) < SMALLEST_SUBGROUP {
            extras.remove(Features::SUBGROUP);
        }
        let tier = highest.min(match extras {
            _ if has_matrices(adapter) => Tier::Matrix,
            extras if extras.is_empty() => Tier::Portable,
            _ => Tier::Subgroup,
        });
        let features = match tier {
            Tier::Portable => Features::empty(),
            Tier::Subgroup => extras,
            Tier::Matrix => extras | MATRIX_FEATURES,
        };
        let limits = adapter.limits();
        let shader_limits = if tier == Tier::Portable { wgpu::Limits::defaults() } else { limits.clone() };
        // Shaders use 32-bit byte offsets, which limits the size of buffers and bindings. So do 32-bit pointers.
        let addressable = |bytes: u64| (bytes.min(u32::MAX.into()).min(isize::MAX as u64) & !0xffff) as usize;
        Self {
            tier,
            features: features | offered & Features::TIMESTAMP_QUERY,
            subgroup: features.contains(Features::SUBGROUP).then_some(info.subgroup_min_size as usize),
            strict_wgsl: info.backend == wgpu::Backend::BrowserWebGpu,
            // Metal has no integer dot product instruction, nor does a shader compiler that is too old for subgroups.
            integer_dot: features.contains(Features::SUBGROUP) && info.backend != wgpu::Backend::Metal,
            immediate_bytes: if features.contains(Features::IMMEDIATES) {
                limits.max_immediate_size as usize
            } else {
                0
            },
            workgroup_bytes: shader_limits.max_compute_workgroup_storage_size as usize,
            bindings: shader_limits.max_storage_buffers_per_shader_stage as usize,
            binding_bytes: addressable(limits.max_storage_buffer_binding_size),
            binding_alignment: shader_limits.min_storage_buffer_offset_alignment.max(16) as usize,
            buffer_bytes: addressable(limits.max_buffer_size),
            submission_budget: submissions::default_budget(info.device_type, tier),
        }
    }
}

/// Whether the adapter can run the cooperative matrix kernels, which assume Vulkan's load semantics, 16x16 matrices and
/// subgroups of exactly 32 threads. Vulkan may give a pipeline any subgroup size between the adapter's minimum and
/// maximum, so both must be 32.
fn has_matrices(adapter: &wgpu::Adapter) -> bool {
    let info = adapter.get_info();
    let needed = MATRIX_FEATURES | Features::SUBGROUP | Features::SHADER_F16;
    adapter.features().contains(needed)
        && (info.backend, info.subgroup_min_size, info.subgroup_max_size) == (wgpu::Backend::Vulkan, 32, 32)
        && adapter.limits().max_compute_workgroup_storage_size >= 48 << 10
        && adapter.cooperative_matrix_properties().iter().any(|shape| {
            (shape.m_size, shape.n_size, shape.k_size) == (16, 16, 16)
                && (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
        })
}
