//! Tests of the host's safe API for tensors, graphs and computation.

mod graphs;
mod indices;
mod mixed;

use ggml_host::{Backend, Core, Device};
use ggml_plugin_abi::Module;
use ggml_plugin_abi::sys::ggml_backend_init_t;
use ggml_testkit::Release;
use std::path::Path;

/// Loads `plugin` into the core of `release`, and returns its first device.
fn device_of(release: Release, plugin: &Path) -> Device {
    // SAFETY: the core is a real ggml release, the tests pass only plugins compatible with it, and the plugin is never
    // unloaded.
    unsafe {
        let core = Core::open(&release.core()).unwrap();
        let module = Module::open(plugin).unwrap();
        let init: ggml_backend_init_t = module.function(c"ggml_backend_init").unwrap();
        module.keep_loaded();
        Backend::from_raw(core, init()).unwrap().devices().unwrap().remove(0)
    }
}

fn stock_cpu(release: Release) -> Device {
    device_of(release, &release.avx2_plugin())
}
