//! Computing through the host: the safe handles and graphs.

mod graphs;
mod indices;
mod mixed;

use ggml_host::{Backend, Core, Device};
use ggml_plugin_abi::Module;
use ggml_plugin_abi::sys::ggml_backend_init_t;
use ggml_testkit::Release;
use std::path::Path;

/// The first device of a plugin file, in a release's core.
fn device_of(release: Release, plugin: &Path) -> Device {
    // SAFETY: a real core and a plugin that fits it, which stays loaded.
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
