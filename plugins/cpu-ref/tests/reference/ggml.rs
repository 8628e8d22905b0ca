//! A minimal ggml application that can build and compute any node.

use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::abi::sys::*;
use ggml_plugin_sdk::abi::{Module, procs};
use ggml_plugin_sdk::{Core, Diagnostics, Type, entry_points};
use ggml_testkit::Release;
use std::cell::Cell;
use std::ptr::{null, null_mut};

pub type Tensor = *mut ggml_tensor;

pub const NEWEST: Release = Release("1.0.0");
pub const NONE: Tensor = null_mut();

/// ggml's core library, with a context that also allocates its tensors' data.
pub struct Ggml {
    pub core: &'static Core,
    pub context: *mut ggml_context,
    pub reference: Backend,
    release: Release,
    seed: Cell<u32>,
}

pub struct Backend {
    core: &'static Core,
    pub reg: *mut ggml_backend_reg,
    device: *mut ggml_backend_device,
    pub stream: *mut ggml_backend,
}

impl Backend {
    fn start(core: &'static Core, init: ggml_backend_init_t) -> Self {
        unsafe {
            let reg = init();
            let device = (*reg).iface.get_device.unwrap()(reg, 0);
            Self { core, reg, device, stream: (core.api().ggml_backend_dev_init)(device, null()) }
        }
    }

    pub fn supports(&self, node: Tensor) -> bool {
        unsafe { (self.core.api().ggml_backend_dev_supports_op)(self.device, node) }
    }

    pub fn set_threads(&self, count: i32) {
        unsafe { procs::SET_N_THREADS.lookup(self.reg).unwrap()(self.stream, count) }
    }

    pub fn diagnostics(&self) -> Diagnostics {
        unsafe { Diagnostics::read(self.reg) }.unwrap().unwrap()
    }
}

impl Ggml {
    pub fn new(release: Release) -> Self {
        let core = unsafe { Core::open(&release.core()) }.unwrap();
        let params = ggml_init_params { mem_size: 256 << 20, mem_buffer: null_mut(), no_alloc: false };
        let reference = Backend::start(core, entry_points::<ReferenceBackend>().init());
        Self { core, context: unsafe { (core.api().ggml_init)(params) }, reference, release, seed: Cell::new(1) }
    }

    /// The release's own CPU backend, on one thread.
    pub fn stock(&self) -> Backend {
        let module = unsafe { Module::open(&self.release.avx2_plugin()) }.unwrap();
        let stock = Backend::start(self.core, unsafe { module.function(c"ggml_backend_init") }.unwrap());
        module.keep_loaded();
        stock.set_threads(1);
        stock
    }

    pub fn function<F: Copy>(&self, name: &std::ffi::CStr) -> F {
        unsafe { self.core.module().function(name) }.unwrap_or_else(|| panic!("{} lacks {name:?}", self.release))
    }

    pub fn tensor<T: bytemuck::Pod>(&self, ty: Type, shape: &[i64], elements: &[T]) -> Tensor {
        let tensor =
            unsafe { (self.core.api().ggml_new_tensor)(self.context, ty.0, shape.len() as i32, shape.as_ptr()) };
        self.with_bytes(tensor, |bytes| bytes.copy_from_slice(bytemuck::cast_slice(elements)));
        tensor
    }

    pub fn floats(&self, values: &[f32]) -> Tensor {
        self.tensor(Type::F32, &[values.len() as i64], values)
    }

    pub fn indices(&self, values: &[i32]) -> Tensor {
        self.tensor(Type::I32, &[values.len() as i64], values)
    }

    /// F32 values in -1..1, the same in every run.
    pub fn random(&self, shape: &[i64]) -> Tensor {
        let next = |_| {
            self.seed.set(self.seed.get().wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
            (self.seed.get() >> 8) as f32 / (1 << 23) as f32 - 1.0
        };
        self.tensor(Type::F32, shape, &(0..shape.iter().product()).map(next).collect::<Vec<_>>())
    }

    pub fn with_bytes<R>(&self, tensor: Tensor, use_them: impl FnOnce(&mut [u8]) -> R) -> R {
        use_them(unsafe {
            std::slice::from_raw_parts_mut((*tensor).data.cast(), (self.core.api().ggml_nbytes)(tensor))
        })
    }

    pub fn read<T: bytemuck::Pod>(&self, tensor: Tensor) -> Vec<T> {
        self.with_bytes(tensor, |bytes| bytemuck::pod_collect_to_vec(bytes))
    }

    pub fn try_compute(&self, backend: &Backend, result: Tensor) -> ggml_status {
        let api = self.core.api();
        unsafe {
            let graph = (api.ggml_new_graph_custom)(self.context, 64, false);
            (api.ggml_build_forward_expand)(graph, result);
            (api.ggml_backend_graph_compute)(backend.stream, graph)
        }
    }

    /// Computes `result` and returns its elements. Unless it is a view, it is first overwritten, so that stale values
    /// cannot pass a test.
    #[track_caller]
    pub fn compute_on<T: bytemuck::Pod>(&self, backend: &Backend, result: Tensor) -> Vec<T> {
        if unsafe { (*result).view_src }.is_null() {
            self.with_bytes(result, |bytes| bytes.fill(0xFF));
        }
        assert_eq!(self.try_compute(backend, result), GGML_STATUS_SUCCESS, "{:?}", self.reference.diagnostics());
        self.read(result)
    }

    #[track_caller]
    pub fn compute<T: bytemuck::Pod>(&self, result: Tensor) -> Vec<T> {
        self.compute_on(&self.reference, result)
    }
}

/// Compares with a tolerance that suits F32 arithmetic on values of about 1.
#[track_caller]
pub fn assert_close(what: &str, actual: &[f32], expected: &[f32]) {
    assert_eq!(actual.len(), expected.len(), "{what}");
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(actual == expected || (actual - expected).abs() < 1e-5, "{what}[{index}]: {actual}, not {expected}");
    }
}
