//! Rust versions of ggml's small enums. They cross the C boundary only as integers, since a newer core may pass an
//! unknown value.

use std::ffi::c_int;
use std::fmt;

/// What kind of hardware a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum DeviceType {
    /// The CPU, which computes in system memory.
    Cpu,
    /// A GPU or similar device with its own memory. llama.cpp offloads layers to devices of this type.
    Gpu,
    /// A GPU that shares system memory.
    IntegratedGpu,
    /// An accelerator that works alongside the CPU backend, such as BLAS.
    Accelerator,
    /// Several devices acting as one.
    Meta,
}

impl DeviceType {
    /// Every type, in ggml's numbering.
    pub const ALL: &[Self] = &[Self::Cpu, Self::Gpu, Self::IntegratedGpu, Self::Accelerator, Self::Meta];

    /// Converts from `enum ggml_backend_dev_type`. Returns `None` for an unknown value.
    pub fn from_raw(raw: c_int) -> Option<Self> {
        Self::ALL.get(usize::try_from(raw).ok()?).copied()
    }

    /// Converts to `enum ggml_backend_dev_type`.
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

/// What a buffer holds, as declared by the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum BufferUsage {
    /// The application has not declared a usage.
    Any,
    /// A model's weights. The scheduler prefers to run an operation on the device that holds its weights.
    Weights,
    /// A graph's intermediate results.
    Compute,
}

impl BufferUsage {
    /// Converts from `enum ggml_backend_buffer_usage`. An unknown value becomes `Any`, which promises nothing.
    pub const fn from_raw(raw: c_int) -> Self {
        match raw {
            1 => Self::Weights,
            2 => Self::Compute,
            _ => Self::Any,
        }
    }

    /// Converts to `enum ggml_backend_buffer_usage`.
    pub const fn to_raw(self) -> c_int {
        self as c_int
    }
}
