//! The plugin, loaded into a test's own process.

use ggml_host::{Backend, Context, Core, Device, Graph, Result, Stream, Tensor, Type};
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::abi::sys::ggml_backend_init_t;
use ggml_testkit::{Release, in_child, plugin};
use std::path::Path;

pub const RELEASE: Release = Release("0.29.0");
pub const SOFTWARE: &str = "GGML_WEBGPU_SOFTWARE";
/// The highest tier that the adapter has, and the lowest.
pub const TIERS: [&str; 2] = ["GGML_WEBGPU_TIER=matrix", "GGML_WEBGPU_TIER=portable"];

pub struct Rig {
    pub setting: &'static str,
    pub core: &'static Core,
    pub backend: Backend,
    pub cpu: Device,
}

/// Runs `body` in a new process for each setting, which is empty or such as `A=1`.
pub fn with_plugin(settings: &[&'static str], body: impl FnOnce(&Rig)) {
    in_child(settings, |index| body(&Rig::load(settings[index])));
}

fn start(core: &'static Core, plugin: &Path) -> Backend {
    // SAFETY: a plugin that fits the core, and stays loaded.
    unsafe {
        let module = Module::open(plugin).unwrap();
        let init: ggml_backend_init_t = module.function(c"ggml_backend_init").unwrap();
        module.keep_loaded();
        Backend::from_raw(core, init()).unwrap()
    }
}

impl Rig {
    fn load(setting: &'static str) -> Self {
        let plugin = plugin("webgpu");
        // SAFETY: the process runs this one test, and the library is the real core.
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

    /// Runs what `build` makes on the GPU and on the CPU, from the same inputs, and compares the results.
    #[track_caller]
    pub fn compare(&self, tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) {
        let [actual, expected] =
            [&self.gpu(), &self.cpu].map(|device| Job::new(device, &build).run(&stream_on(device)));
        assert_close(&actual, &expected, tolerance);
    }
}

/// By the normalized mean squared error, as upstream's suite does.
#[track_caller]
pub fn assert_close(actual: &[f32], expected: &[f32], tolerance: f64) {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(&a, &b)| f64::from(a - b).powi(2)).sum();
    let energy: f64 = expected.iter().map(|&value| f64::from(value).powi(2)).sum();
    assert!(energy > 0.0 && error <= tolerance * energy, "the error is {:e} of the signal", error / energy);
}

pub fn stream_on(device: &Device) -> Stream {
    let stream = device.stream().unwrap();
    stream.set_threads(1).unwrap();
    stream
}

/// Values from -1 to 1, the same for a seed.
pub fn noise(len: usize, seed: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..len).map(|_| 2.0 * random.f32() - 1.0).collect()
}

/// A graph on a device, with its leaves filled: integers count down to 0, and all else is noise.
pub struct Job {
    pub graph: Graph,
    pub leaves: Vec<Tensor>,
    pub output: Tensor,
}

impl Job {
    pub fn new(device: &Device, build: impl Fn(&Context) -> Result<Tensor>) -> Self {
        let context = Context::new(device.core());
        let output = build(&context).unwrap();
        context.allocate(&device.buffer_type().unwrap()).unwrap();
        let leaves: Vec<_> = context.tensors().into_iter().filter(|tensor| tensor.op_name() == "NONE").collect();
        for (seed, leaf) in leaves.iter().enumerate() {
            match leaf.ty() {
                Type::I32 => leaf.write(&(0..leaf.elements() as i32).rev().collect::<Vec<_>>()).unwrap(),
                Type::I64 => leaf.write(&(0..leaf.elements() as i64).rev().collect::<Vec<_>>()).unwrap(),
                _ => leaf.write_f32(&noise(leaf.elements(), seed)).unwrap(),
            }
        }
        Self { graph: Graph::new(&[&output]).unwrap(), leaves, output }
    }

    pub fn run(&self, stream: &Stream) -> Vec<f32> {
        stream.compute(&self.graph).unwrap();
        self.output.read_f32().unwrap()
    }
}
