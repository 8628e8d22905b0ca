//! The test fixture, which loads the plugin, the ACL stand-in and a reference CPU backend into the test's process.

use ggml_device_testkit::assert_same_on;
use ggml_host::{Backend, Context, Core, Device, Result, Tensor, Type};
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::abi::sys::ggml_backend_init_t;
use ggml_testkit::{Release, dist, in_child, plugin};
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

pub const RELEASE: Release = Release("0.29.0");
pub const CHIPS: [&str; 2] = ["ACL_STANDIN_CHIP=910B", "ACL_STANDIN_CHIP=310P"];
pub const POOLS: [&str; 2] = ["ACL_STANDIN_VMM=on", "ACL_STANDIN_VMM=off"];
pub const CAPTURE: &str = "GGML_CANN_ACL_GRAPH=on";

/// The folder of the stand-in's toolkit, for use as `ASCEND_TOOLKIT_HOME`.
pub fn toolkit() -> PathBuf {
    dist("acl-standin").with_file_name("acl-standin")
}

/// Splits a setting such as `A=1 B=2` into the names and values of environment variables.
pub fn variables(setting: &str) -> impl Iterator<Item = (&str, &str)> {
    setting.split_whitespace().map(|pair| pair.split_once('=').expect("NAME=value"))
}

pub struct Rig {
    pub setting: &'static str,
    pub core: &'static Core,
    pub cpu: Device,
    init: ggml_backend_init_t,
    stand_in: Module,
}

/// Runs `body` in a new process for each setting, with two simulated NPUs. Afterwards, asserts that the stand-in saw no
/// violation and no leak.
pub fn on_stand_in(settings: &[&'static str], body: impl FnOnce(&Rig)) {
    in_child(settings, |index| {
        let rig = Rig::load(settings[index]);
        body(&rig);
        rig.assert_clean();
    });
}

/// Runs `body` in a forked child, and returns its result, which must be below 255. `None` if the child panicked or
/// crashed. Call it only within [`on_stand_in`], and before the plugin has started.
pub fn in_fork(body: impl FnOnce() -> u8) -> Option<u8> {
    // SAFETY: the only other thread is the test runner's, which is waiting for this one and holds no lock, so the child
    // cannot deadlock. The child leaves through `_exit` and never returns into the test runner.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(body)).unwrap_or(u8::MAX).into());
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    };
    libc::WIFEXITED(status).then(|| libc::WEXITSTATUS(status) as u8).filter(|&result| result != u8::MAX)
}

fn init_of(plugin: &Path) -> ggml_backend_init_t {
    // SAFETY: callers pass our plugin or the stock CPU plugin of `RELEASE`, whose `ggml_backend_init` has this type.
    // `keep_loaded` keeps the function pointer valid.
    unsafe {
        let module = Module::open(plugin).unwrap();
        let init = module.function(c"ggml_backend_init").unwrap();
        module.keep_loaded();
        init
    }
}

impl Rig {
    fn load(setting: &'static str) -> Self {
        let (toolkit, plugin) = (toolkit(), plugin("cann"));
        // SAFETY: this child process runs only one test, so no other thread reads the environment. The libraries are a
        // real ggml release, our plugin and the stand-in, and `from_raw` gets the CPU plugin's own registry entry.
        unsafe {
            std::env::set_var("ASCEND_TOOLKIT_HOME", &toolkit);
            std::env::set_var("ACL_STANDIN_DEVICES", "2");
            variables(setting).for_each(|(name, value)| std::env::set_var(name, value));
            let core = Core::open(&RELEASE.core()).unwrap();
            let cpu = Backend::from_raw(core, init_of(&RELEASE.avx2_plugin())()).unwrap().devices().unwrap().remove(0);
            let stand_in = Module::open(&toolkit.join("lib64/libacl_rt.so")).unwrap();
            Self { setting, core, cpu, init: init_of(&plugin), stand_in }
        }
    }

    /// Returns the plugin's backend, initializing the plugin on first use.
    pub fn backend(&self) -> Result<Backend> {
        // SAFETY: `init` is the loaded plugin's `ggml_backend_init`, which returns its registry entry or null.
        unsafe { Backend::from_raw(self.core, (self.init)()) }
    }

    pub fn npu(&self, index: usize) -> Device {
        self.backend().unwrap().devices().unwrap().remove(index)
    }

    pub fn is_310p(&self) -> bool {
        self.setting.contains("310P")
    }

    /// Reads one of the plugin's diagnostic counters.
    pub fn counter(&self, name: &str) -> u64 {
        self.backend().unwrap().diagnostics().unwrap().unwrap().counter(name).unwrap()
    }

    pub fn last_error(&self) -> Option<String> {
        self.backend().unwrap().diagnostics().unwrap().unwrap().last_error
    }

    /// Changes a setting of the stand-in.
    pub fn set(&self, name: &str, value: &str) {
        let [name, value] = [name, value].map(|text| CString::new(text).unwrap());
        // SAFETY: this is the documented signature of `aclStandinSet`, and both C strings outlive the call.
        let status = unsafe {
            let set: unsafe extern "C" fn(*const c_char, *const c_char) -> c_int =
                self.stand_in.function(c"aclStandinSet").unwrap();
            set(name.as_ptr(), value.as_ptr())
        };
        assert_eq!(status, 0);
    }

    pub fn report(&self) -> serde_json::Value {
        // SAFETY: this is the documented signature of `aclStandinReport`. Its string is valid until this thread calls
        // it again, and is parsed before then.
        let report = unsafe {
            let report: unsafe extern "C" fn() -> *const c_char = self.stand_in.function(c"aclStandinReport").unwrap();
            CStr::from_ptr(report())
        };
        serde_json::from_slice(report.to_bytes()).unwrap()
    }

    /// A number in the stand-in's report, such as `calls/aclInit`.
    pub fn count(&self, path: &str) -> u64 {
        self.report().pointer(&format!("/{path}")).and_then(serde_json::Value::as_u64).unwrap_or(0)
    }

    #[track_caller]
    pub fn assert_clean(&self) {
        assert_clean(&self.report());
    }

    /// Computes the graph from `build` on the first NPU and on the CPU, with the same inputs, and compares the results.
    #[track_caller]
    pub fn compare(&self, tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) {
        assert_same_on([&self.npu(0), &self.cpu], tolerance, build);
    }
}

#[track_caller]
pub fn assert_clean(report: &serde_json::Value) {
    let counts = ["violation_count", "live_total", "redundant_set_device"].map(|name| report[name].as_u64());
    assert_eq!(counts, [Some(0); 3], "{report}");
}

/// A tensor with a buffer of its own.
pub fn tensor_on(device: &Device, ty: Type, shape: &[usize]) -> Tensor {
    let context = Context::new(device.core());
    let tensor = context.tensor(ty, shape).unwrap();
    context.allocate(&device.buffer_type().unwrap()).unwrap();
    tensor
}
