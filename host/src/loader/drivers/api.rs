//! The GPU APIs that ggml's backends use, and the hardware that each serves.

use crate::loader::file_name::PluginName;
use crate::os::gpus::{Gpu, Vendor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Cuda,
    Hip,
    Sycl,
    Cann,
    Musa,
    Vulkan,
    OpenCl,
    WebGpu,
}

impl Api {
    /// The vendors' own APIs come first.
    pub const ALL: [Self; 8] =
        [Self::Cuda, Self::Hip, Self::Sycl, Self::Cann, Self::Musa, Self::Vulkan, Self::OpenCl, Self::WebGpu];

    /// The API of a plugin's family or of a backend's name, in any letter case.
    pub fn named(name: &str) -> Option<Self> {
        let is_it = |api: &Self| [api.family(), api.name()].iter().any(|own| own.eq_ignore_ascii_case(name));
        Self::ALL.into_iter().find(is_it)
    }

    /// The API of a plugin file, also of one that `install` has put into another family.
    pub fn of_plugin(name: &PluginName) -> Option<Self> {
        name.borrower().and_then(|own| Self::named(&own.family)).or_else(|| Self::named(&name.family))
    }

    /// The family of its plugin files.
    pub fn family(self) -> &'static str {
        match self {
            Self::Cuda => "cuda",
            Self::Hip => "hip",
            Self::Sycl => "sycl",
            Self::Cann => "cann",
            Self::Musa => "musa",
            Self::Vulkan => "vulkan",
            Self::OpenCl => "opencl",
            Self::WebGpu => "webgpu",
        }
    }

    /// The name of its backend.
    pub fn name(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::Hip => "ROCm",
            Self::Sycl => "SYCL",
            Self::Cann => "CANN",
            Self::Musa => "MUSA",
            Self::Vulkan => "Vulkan",
            Self::OpenCl => "OpenCL",
            Self::WebGpu => "WebGPU",
        }
    }

    /// `None` for a portable API.
    pub fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Cuda => Some(Vendor::Nvidia),
            Self::Hip => Some(Vendor::Amd),
            Self::Sycl => Some(Vendor::Intel),
            Self::Cann => Some(Vendor::Huawei),
            Self::Musa => Some(Vendor::MooreThreads),
            Self::Vulkan | Self::OpenCl | Self::WebGpu => None,
        }
    }

    /// Whether a backend of this API could use the GPU.
    pub fn serves(self, gpu: &Gpu) -> bool {
        match (self, gpu.vendor) {
            // ggml's OpenCL backend takes only Qualcomm's and Intel's GPUs.
            (Self::OpenCl, vendor) => matches!(vendor, None | Some(Vendor::Intel)),
            (Self::Vulkan | Self::WebGpu, vendor) => vendor != Some(Vendor::Huawei),
            // If the system names neither the vendor nor a driver that would rule one out, it may be anyone's.
            (Self::Hip | Self::Sycl, None) => matches!(gpu.kernel_driver.as_deref(), None | Some("dxgkrnl")),
            (_, vendor) => vendor == self.vendor(),
        }
    }

    pub fn uses_vulkan(self) -> bool {
        matches!(self, Self::Vulkan | Self::WebGpu)
    }
}
