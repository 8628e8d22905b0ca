//! What an adapter offers, cut down to a tier.

use wgpu::{CooperativeScalarType, Features};

/// The fewest threads in a subgroup that WebGPU allows. Shaders work with any size from here up.
pub const SMALLEST_SUBGROUP: usize = 4;

/// How much beyond standard WebGPU the shaders may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// No optional feature, and the limits that every WebGPU device has for shaders.
    Portable,
    /// Subgroups, F16, immediate parameters and integer dot products, each where it is offered.
    Subgroup,
    /// Cooperative matrices as well.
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

/// All that decides which kernels run. It is known before the device is opened.
#[derive(Clone, Debug)]
pub struct Capabilities {
    pub tier: Tier,
    pub features: Features,
    /// The fewest threads in a subgroup as the adapter reports it, if shaders may use them.
    /// Outside the matrix tier this only tunes kernels: no result depends on it.
    pub subgroup: Option<usize>,
    pub integer_dot: bool,
    pub immediate_bytes: usize,
    pub workgroup_bytes: usize,
    pub bindings: usize,
    pub binding_bytes: usize,
    pub binding_alignment: usize,
    pub buffer_bytes: usize,
}

impl Capabilities {
    /// The best that the adapter can do, up to a tier.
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
            Tier::Matrix => extras | Features::EXPERIMENTAL_COOPERATIVE_MATRIX,
        };
        let limits = adapter.limits();
        let shader_limits = if tier == Tier::Portable { wgpu::Limits::defaults() } else { limits.clone() };
        // Shaders address bytes with 32 bits.
        let addressable = |bytes: u64| (bytes.min(u32::MAX.into()) & !0xffff) as usize;
        Self {
            tier,
            features: features | offered & Features::TIMESTAMP_QUERY,
            subgroup: features.contains(Features::SUBGROUP).then_some(info.subgroup_min_size as usize),
            // Metal has no instruction for them, nor has a compiler too old for subgroups.
            integer_dot: features.contains(Features::SUBGROUP) && info.backend != wgpu::Backend::Metal,
            immediate_bytes: if features.contains(Features::IMMEDIATES) {
                limits.max_immediate_size as usize
            } else {
                0
            },
            workgroup_bytes: shader_limits.max_compute_workgroup_storage_size as usize,
            bindings: shader_limits.max_storage_buffers_per_shader_stage as usize,
            binding_bytes: addressable(limits.max_storage_buffer_binding_size),
            binding_alignment: limits.min_storage_buffer_offset_alignment.max(16) as usize,
            buffer_bytes: addressable(limits.max_buffer_size),
        }
    }
}

/// The matrix kernels are written for Vulkan's loads, 16 by 16 blocks and subgroups of exactly 32.
/// Vulkan keeps every pipeline's subgroup size between the adapter's least and most, so both must be 32.
fn has_matrices(adapter: &wgpu::Adapter) -> bool {
    let info = adapter.get_info();
    let needed = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP | Features::SHADER_F16;
    adapter.features().contains(needed)
        && (info.backend, info.subgroup_min_size, info.subgroup_max_size) == (wgpu::Backend::Vulkan, 32, 32)
        && adapter.limits().max_compute_workgroup_storage_size >= 48 << 10
        && adapter.cooperative_matrix_properties().iter().any(|shape| {
            (shape.m_size, shape.n_size, shape.k_size) == (16, 16, 16)
                && (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
        })
}
