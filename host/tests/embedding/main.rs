//! The host inside other programs: the ladder, the fallback backend, the C library, `run`, `install` and RPC.

mod c_library;
mod docs;
mod drop_in;
mod example_c;
mod fallback;
mod fallback_threads;
mod helpers;
mod install;
mod install_trouble;
mod ladder;
mod only_adds;
mod product;
mod rpc;
#[path = "../loading/support.rs"]
#[expect(dead_code, reason = "the loader's tests use the rest")]
mod support;

use ggml_host::{Backend, Core, Device};
use ggml_plugin_abi::Module;
use ggml_plugin_abi::sys::ggml_backend_init_t;
use ggml_testkit::Release;
use std::path::Path;

const OLDEST: Release = Release("0.9.4");
const NEWEST: Release = Release("1.0.0");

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
