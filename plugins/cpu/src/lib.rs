//! A fast CPU backend for ggml.
//!
//! It computes the operations of a llama-style graph with its own SIMD kernels and thread pool. Every other node goes
//! to a fallback: the best compatible stock CPU plugin, or the reference backend if there is none.
//!
//! Link it with [`ggml_plugin_sdk::entry_points`], or load `libggml-cpu-rs.so`.
//!
//! To compute a graph, `stream` picks out the nodes that have kernels here, `ops` turns them into the tasks of a
//! `plan`, and the threads of `pool` run the tasks. Tasks call `kernels`, which are generic over the instruction sets
//! in `isa`. `sets` chooses one of those.

mod buffer;
mod counters;
mod device;
mod interleave;
mod isa;
mod kernels;
mod ops;
mod pages;
mod plan;
mod pool;
mod sets;
mod stream;
mod strided;
mod system;
mod trials;
#[doc(hidden)]
pub mod tuning;

pub use device::CpuDevice;
pub use sets::{InstructionSet, instruction_sets};
pub use stream::CpuStream;

use counters::Counters;
use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::{Backend, Core, Diagnostics, ForeignDevice, ProcAddress, Result, entry_points, log};
use ops::Engine;
use std::ffi::CStr;
use std::path::Path;
use std::sync::Arc;

const NUMA_INIT: &CStr = c"ggml_backend_cpu_numa_init";
const IS_NUMA: &CStr = c"ggml_backend_cpu_is_numa";

/// The backend, for `export_backend!` or `entry_points`. Its only device is named `CPU`, or `CPU-rs` if another CPU
/// device was registered first.
pub struct CpuBackend(Arc<Shared>);

/// State shared by the backend, its device and its streams.
struct Shared {
    set: &'static InstructionSet,
    engine: Arc<dyn Engine>,
    fallback: ForeignDevice,
    counters: Counters,
}

impl Backend for CpuBackend {
    type Device = CpuDevice;
    const NAME: &'static str = "CPU";

    fn score(_: &'static Core) -> Result<u32> {
        sets::choose().map(|_| tuning::score(sets::score()))
    }

    fn new(core: &'static Core) -> Result<Self> {
        let (set, engine) = sets::choose()?;
        let fallback = match stock_plugin(core) {
            Some(stock) => stock,
            None => {
                log::info!("CPU: no stock CPU plugin was found, so other operations run on the slow reference backend");
                ForeignDevice::linked(core, entry_points::<ReferenceBackend>())?
            }
        };
        Ok(Self(Arc::new(Shared { set, engine, fallback, counters: Counters::default() })))
    }

    fn devices(&self) -> Result<Vec<CpuDevice>> {
        Ok(vec![CpuDevice(self.0.clone())])
    }

    fn features(&self) -> Vec<(String, String)> {
        let flags = self.0.set.features.iter().chain(&["REPACK", "RUST"]);
        let flags = flags.map(|&flag| (flag.to_owned(), "1".to_owned()));
        flags.chain([("FALLBACK".to_owned(), self.0.fallback.to_string())]).collect()
    }

    fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        // llama.cpp calls both NUMA functions without a null check, so stubs stand in if the fallback lacks them.
        extern "C" fn ignore_numa(_strategy: std::ffi::c_int) {}
        extern "C" fn never_numa() -> bool {
            false
        }
        let otherwise = match name {
            _ if name == NUMA_INIT => ignore_numa as *const _,
            _ if name == IS_NUMA => never_numa as *const _,
            _ => return None,
        };
        // SAFETY: the fallback's functions and the stubs have the signatures that ggml expects for these two names.
        // Neither function takes a backend object, so the fallback's are never given one of ours.
        Some(unsafe { self.0.fallback.proc_address(name).unwrap_or(ProcAddress::new(otherwise)) })
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        diagnostics.kernels.push(("own operations".into(), self.0.set.name.to_uppercase()));
        diagnostics.kernels.push(("other operations".into(), self.0.fallback.to_string()));
        diagnostics.counters.extend(self.0.counters.read());
    }
}

impl Shared {
    /// Whether the application enabled NUMA placement and the machine has several NUMA nodes.
    fn is_numa(&self) -> bool {
        // SAFETY: `ggml_backend_cpu_is_numa` takes no arguments and returns `bool` in every ggml release.
        unsafe {
            self.fallback.proc_address(IS_NUMA).is_some_and(|function| {
                std::mem::transmute::<*mut std::ffi::c_void, extern "C" fn() -> bool>(function.as_raw())()
            })
        }
    }
}

/// Finds the best stock CPU variant: beside this plugin, else beside ggml's core library, else already loaded.
fn stock_plugin(core: &'static Core) -> Option<ForeignDevice> {
    let this = Module::this();
    let folders: Vec<_> = this.iter().map(Module::path).chain([core.path()]).filter_map(Path::parent).collect();
    // SAFETY: `find` runs code from the CPU plugins in these folders. The application already trusts both, having
    // loaded this plugin and ggml from them.
    unsafe { ForeignDevice::find(core, &folders, "cpu") }
}
