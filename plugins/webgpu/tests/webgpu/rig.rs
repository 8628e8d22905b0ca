//! The test fixture: a ggml core, the stock CPU backend and the plugin, loaded into the test's process.

use ggml_device_testkit::{Job, assert_close, assert_same_on, stream_on};
use ggml_host::{Backend, Context, Core, Device, Result, Tensor};
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::abi::sys::ggml_backend_init_t;
use ggml_testkit::{Release, in_child, plugin};
use std::path::Path;

pub const RELEASE: Release = Release("0.29.0");
pub const SOFTWARE: &str = "GGML_WEBGPU_SOFTWARE";
/// The settings for the highest tier that the adapter supports, and for the lowest tier.
pub const TIERS: [&str; 2] = ["GGML_WEBGPU_TIER=matrix", "GGML_WEBGPU_TIER=portable"];

pub struct Rig {
    pub setting: &'static str,
    pub core: &'static Core,
    pub backend: Backend,
    pub cpu: Device,
}

/// Runs `body` in a new process for each setting. A setting is empty, or an environment variable such as `A=1`.
pub fn with_plugin(settings: &[&'static str], body: impl FnOnce(&Rig)) {
    in_child(settings, |index| body(&Rig::load(settings[index])));
}

fn start(core: &'static Core, plugin: &Path) -> Backend {
    // SAFETY: both callers pass a ggml plugin that is compatible with `core`, so `ggml_backend_init` has this signature
    // and returns a valid registry. The module is never unloaded.
    unsafe {
        let module = Module::open(plugin).unwrap();
        let init: ggml_backend_init_t = module.function(c"ggml_backend_init").unwrap();
        module.keep_loaded();
        Backend::from_raw(core, init()).unwrap()
    }
}

impl Rig {
    pub fn load(setting: &'static str) -> Self {
        let plugin = plugin("webgpu");
        // SAFETY: this child process runs a single test, so no other thread uses the environment. The library is a real
        // ggml core, and the only one that the process opens.
        let core = unsafe {
            std::env::set_var(SOFTWARE, "1");
            setting.split_once('=').inspect(|(name, value)| std::env::set_var(name, value));
            Core::open(&RELEASE.core()).unwrap()
        };
        let cpu = start(core, &RELEASE.avx2_plugin()).devices().unwrap().remove(0);
        Self { setting, core, backend: start(core, &plugin), cpu }
    }

    pub fn gpu(&self) -> Device {
        self.backend.devices().unwrap().remove(0)
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.backend.diagnostics().unwrap().unwrap().counter(name).unwrap()
    }

    pub fn last_error(&self) -> Option<String> {
        self.backend.diagnostics().unwrap().unwrap().last_error
    }

    /// Checks the GPU's result against the CPU's, and returns the number of dispatches. `job_on` must use
    /// [`Job::with_reused_memory`], which allows fusion.
    #[track_caller]
    pub fn count_dispatches(&self, tolerance: f64, job_on: impl Fn(&Device) -> Job) -> u64 {
        // The counters only exist once the device has been opened, which its first stream does.
        drop(stream_on(&self.gpu()));
        let before = self.counter("dispatches");
        let [actual, expected] = [&self.gpu(), &self.cpu].map(|device| job_on(device).run(&stream_on(device)));
        assert_close(&actual, &expected, tolerance);
        // Exclude the extra node that overwrites the intermediate results.
        self.counter("dispatches") - before - 1
    }

    /// Runs the graph from `build` on the GPU and on the CPU with the same inputs, and compares the results.
    #[track_caller]
    pub fn compare(&self, tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) {
        assert_same_on([&self.gpu(), &self.cpu], tolerance, build);
    }
}
