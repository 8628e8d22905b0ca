//! ggml's small enums, as Rust enums that never cross the boundary themselves.

use std::ffi::c_int;
use std::fmt;

/// What kind of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceType {
    /// The processor, on system memory.
    Cpu,
    /// A GPU or similar with its own memory. llama.cpp offloads layers to these.
    Gpu,
    /// A GPU that shares system memory.
    IntegratedGpu,
    /// A helper that works beside the CPU, such as BLAS.
    Accelerator,
    /// Several devices acting as one.
    Meta,
}

impl DeviceType {
    /// Every type, in ggml's numbering.
    pub const ALL: &[Self] = &[Self::Cpu, Self::Gpu, Self::IntegratedGpu, Self::Accelerator, Self::Meta];

    /// From `enum ggml_backend_dev_type`.
    pub fn from_raw(raw: c_int) -> Option<Self> {
        Self::ALL.get(usize::try_from(raw).ok()?).copied()
    }

    /// To `enum ggml_backend_dev_type`.
    pub const fn to_raw(self) -> c_int {
        self as c_int
    }

    /// `cpu`, `gpu`, `igpu`, `accel` or `meta`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Gpu => "gpu",
            Self::IntegratedGpu => "igpu",
            Self::Accelerator => "accel",
            Self::Meta => "meta",
        }
    }
}

impl fmt::Display for DeviceType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// What the application says that a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BufferUsage {
    /// Nothing was said.
    Any,
    /// A model's weights. The scheduler runs operations where their weights are.
    Weights,
    /// A graph's intermediate results.
    Compute,
}

impl BufferUsage {
    /// From `enum ggml_backend_buffer_usage`. An unknown usage promises nothing, like `Any`.
    pub const fn from_raw(raw: c_int) -> Self {
        match raw {
            1 => Self::Weights,
            2 => Self::Compute,
            _ => Self::Any,
        }
    }

    /// To `enum ggml_backend_buffer_usage`.
    pub const fn to_raw(self) -> c_int {
        self as c_int
    }
}
