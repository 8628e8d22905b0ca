//! The libraries of GPU drivers and runtimes: what each is part of, and how to get it.

use super::hardware::install_nvidia_driver;
use super::{Finding, without_repeats};
use crate::os::gpus::{Machine, Packages};
use crate::os::quote;
use std::path::PathBuf;

const NOT_FOUND: &str = ": cannot open shared object file";

/// A piece of software that plugins and drivers link.
struct Product {
    name: &'static str,
    /// Its libraries' names without `lib`, version and suffix, in lower case. A final `*` stands for any ending.
    stems: &'static [&'static str],
    source: Source,
    /// Glob patterns for the folders off the library path where its installer puts the libraries.
    folders: &'static [&'static str],
}

enum Source {
    NvidiaDriver { for_vulkan: bool },
    Distribution(Packages),
    Vendor(&'static str),
}

const NVIDIA_FOLDERS: &[&str] = &["/usr/lib/wsl/lib", "/usr/local/nvidia/lib64", "/run/opengl-driver/lib"];

#[rustfmt::skip]
const PRODUCTS: &[Product] = &[
    Product {
        name: "NVIDIA's driver", stems: &["cuda", "nvcuda", "nvidia-ml", "nvml"],
        source: Source::NvidiaDriver { for_vulkan: false }, folders: NVIDIA_FOLDERS,
    },
    Product {
        name: "NVIDIA's driver", stems: &["glx_nvidia", "egl_nvidia", "nvidia-*"],
        source: Source::NvidiaDriver { for_vulkan: true }, folders: NVIDIA_FOLDERS,
    },
    Product {
        name: "NVIDIA's CUDA runtime", stems: &["cudart*", "cublas*", "nvrtc*", "nvjitlink*"],
        source: Source::Vendor("Install the CUDA runtime and cuBLAS of the major version in that name, which the \
                                driver does not include, or put them beside the plugin."),
        folders: &["/usr/local/cuda*/lib64", "/opt/cuda/lib64"],
    },
    Product {
        name: "NVIDIA's NCCL", stems: &["nccl"],
        source: Source::Vendor("Install NCCL for your version of CUDA."), folders: &[],
    },
    Product {
        name: "AMD's ROCm",
        stems: &["amdhip*", "hipblas*", "rocblas", "rocsolver", "rccl", "hsa-runtime*", "amd_comgr*"],
        source: Source::Vendor("Install the release of ROCm (on Windows, the HIP SDK) that the plugin was built with."),
        folders: &["/opt/rocm*/lib"],
    },
    Product {
        name: "Intel's GPU compute driver", stems: &["ze_loader", "ze_intel_gpu", "igdrcl"],
        source: Source::Vendor("Install Intel's compute runtime, with Level Zero."), folders: &[],
    },
    Product {
        name: "Intel's oneAPI runtime",
        stems: &["sycl*", "mkl_*", "dnnl", "svml*", "imf", "intlc", "irng", "iomp*", "ur_loader", "umf"],
        source: Source::Vendor("Install the release of oneAPI that the plugin was built with, and run its setvars \
                                script in the application's shell."),
        folders: &["/opt/intel/oneapi/*/latest/lib"],
    },
    Product {
        name: "Huawei's Ascend driver", stems: &["ascend_hal", "drvdsmi_host"],
        source: Source::Vendor("Install the Ascend driver. Into a container, mount the host's \
                                /usr/local/Ascend/driver."),
        folders: &["/usr/local/Ascend/driver/lib64/*"],
    },
    Product {
        name: "Huawei's CANN toolkit", stems: &["ascendcl", "nnopbase", "opapi*", "acl_*"],
        source: Source::Vendor("Install the CANN toolkit and its kernels, and source its set_env.sh in the \
                                application's shell."),
        folders: &["/usr/local/Ascend/*/latest/lib64"],
    },
    Product {
        name: "Moore Threads' MUSA", stems: &["musa", "musart", "mublas", "mudnn"],
        source: Source::Vendor("Install the MUSA driver and SDK."), folders: &["/usr/local/musa*/lib"],
    },
    Product {
        name: "the Vulkan loader", stems: &["vulkan", "vulkan-1"],
        source: Source::Distribution(Packages("libvulkan1", "vulkan-loader", "vulkan-icd-loader")), folders: &[],
    },
    Product {
        name: "the OpenCL loader", stems: &["opencl"],
        source: Source::Distribution(Packages("ocl-icd-libopencl1", "ocl-icd", "ocl-icd")), folders: &[],
    },
    Product {
        name: "the EGL loader", stems: &["egl", "gldispatch"],
        source: Source::Distribution(Packages("libegl1", "libglvnd-egl", "libglvnd")), folders: &[],
    },
    Product {
        name: "the X11 client libraries", stems: &["x11", "xext"],
        source: Source::Distribution(Packages("libxext6", "libXext", "libxext")), folders: &[],
    },
];

/// The library that a message of the dynamic linker says is missing.
pub fn missing_name(message: &str) -> Option<&str> {
    message.split_once(NOT_FOUND)?.0.rsplit([' ', '(']).next()
}

/// The findings for the missing libraries that we know, in text with messages of the dynamic linker.
pub fn missing_libraries_named_in(text: &str) -> Vec<Finding> {
    let machine = Machine::this();
    without_repeats(text.lines().filter_map(missing_name).filter_map(|name| missing_library(&machine, name)))
}

/// What a missing library is part of, and how to get it. `None` for one that we do not know.
pub fn missing_library(machine: &Machine, name: &str) -> Option<Finding> {
    let name = name.rsplit('/').next()?;
    let product = product_of(name)?;
    let cause = format!("{name}, which is part of {}, is not on the library path", product.name);
    if let Some(folder) = product.installed_in(machine, name) {
        let remedy = format!("It is installed in {}: add that folder to LD_LIBRARY_PATH.", folder.display());
        let command = format!("export LD_LIBRARY_PATH={}\"${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\"", quote(folder));
        return Some(Finding::new(cause, remedy).with_command(command));
    }
    Some(match product.source {
        Source::NvidiaDriver { for_vulkan } => install_nvidia_driver(machine, cause, for_vulkan),
        Source::Distribution(_) if cfg!(windows) => {
            Finding::new(cause, format!("Install the GPU's driver from its vendor, which includes {}.", product.name))
        }
        Source::Distribution(packages) => {
            Finding::new(cause, format!("Install {}.", product.name)).with_command(machine.install_command(packages))
        }
        Source::Vendor(remedy) => Finding::new(cause, remedy),
    })
}

pub fn is_known_library(name: &str) -> bool {
    product_of(name).is_some()
}

fn product_of(name: &str) -> Option<&'static Product> {
    let name = name.to_ascii_lowercase();
    let stem = name.strip_prefix("lib").unwrap_or(&name).split('.').next()?;
    let matches = |own: &&str| own.strip_suffix('*').map_or(stem == *own, |start| stem.starts_with(start));
    PRODUCTS.iter().find(|product| product.stems.iter().any(matches))
}

impl Product {
    fn installed_in(&self, machine: &Machine, name: &str) -> Option<PathBuf> {
        self.folders.iter().flat_map(|pattern| machine.matching(pattern)).find(|folder| folder.join(name).is_file())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_is_known_under_its_names_on_both_systems() {
        for (names, product) in [
            (&["libcuda.so.1", "nvcuda.dll", "libGLX_nvidia.so.0"][..], Some("NVIDIA's driver")),
            (&["libcudart.so.12", "cudart64_12.dll", "cublasLt64_13.DLL"], Some("NVIDIA's CUDA runtime")),
            (&["libamdhip64.so.6", "amdhip64_6.dll", "libhipblas.dll"], Some("AMD's ROCm")),
            (&["libsycl.so.8", "sycl8.dll", "libmkl_sycl_blas.so.5"], Some("Intel's oneAPI runtime")),
            (&["libvulkan.so.1", "vulkan-1.dll"], Some("the Vulkan loader")),
            (&["libvulkan_radeon.so", "libggml-cuda.so", "libcudann.so", "libacl.so.1", ""], None),
        ] {
            names.iter().for_each(|name| assert_eq!(product_of(name).map(|own| own.name), product, "{name}"));
        }
    }
}
