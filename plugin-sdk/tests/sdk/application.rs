//! A minimal ggml application, which drives a backend through the core's C functions.

use ggml_plugin_sdk::abi::sys::*;
use ggml_plugin_sdk::abi::{Api, function_table};
use ggml_plugin_sdk::{Backend, Core, Graph, Type, register};
use ggml_testkit::Release;
use std::ptr::{null, null_mut};

pub type RawTensor = *mut ggml_tensor;
type Context = *mut ggml_context;

function_table! {
    pub struct Builders {
        fn ggml_mul(Context, RawTensor, RawTensor) -> RawTensor;
        fn ggml_add_inplace(Context, RawTensor, RawTensor) -> RawTensor;
        fn ggml_sqr(Context, RawTensor) -> RawTensor;
        fn ggml_gelu_erf(Context, RawTensor) -> RawTensor;
        fn ggml_swiglu_swapped(Context, RawTensor) -> RawTensor;
        fn ggml_mul_mat(Context, RawTensor, RawTensor) -> RawTensor;
        fn ggml_rope(Context, RawTensor, RawTensor, i32, i32) -> RawTensor;
        fn ggml_permute(Context, RawTensor, i32, i32, i32, i32) -> RawTensor;
        fn ggml_is_contiguous(RawTensor) -> bool;
        fn ggml_set_output(RawTensor);
        fn ggml_backend_graph_plan_create(*mut ggml_backend, *mut ggml_cgraph) -> *mut std::ffi::c_void;
        fn ggml_backend_graph_plan_compute(*mut ggml_backend, *mut std::ffi::c_void) -> ggml_status;
        fn ggml_backend_graph_plan_free(*mut ggml_backend, *mut std::ffi::c_void);
    }
}

pub struct Application {
    pub core: &'static Core,
    pub api: &'static Api,
    pub build: Builders,
    pub context: Context,
}

/// A started backend: its registry entry, its first device, and a stream on that device.
pub struct Started {
    pub reg: *mut ggml_backend_reg,
    pub device: *mut ggml_backend_device,
    pub stream: *mut ggml_backend,
}

impl Application {
    pub fn new(release: Release) -> Self {
        unsafe {
            let core = Core::open(&release.core()).unwrap();
            let context =
                (core.api().ggml_init)(ggml_init_params { mem_size: 16 << 20, mem_buffer: null_mut(), no_alloc: true });
            Self { core, api: core.api(), build: Builders::load(core.module()).unwrap(), context }
        }
    }

    pub fn start(&self, backend: impl Backend) -> Started {
        let reg = register(self.core, backend).unwrap().as_ptr();
        unsafe {
            let device = (*reg).iface.get_device.unwrap()(reg, 0);
            Started { reg, device, stream: (self.api.ggml_backend_dev_init)(device, null()) }
        }
    }

    pub fn tensor(&self, ty: Type, shape: &[i64]) -> RawTensor {
        unsafe { (self.api.ggml_new_tensor)(self.context, ty.0, shape.len() as i32, shape.as_ptr()) }
    }

    pub fn add(&self, a: RawTensor, b: RawTensor) -> RawTensor {
        unsafe { (self.api.ggml_add)(self.context, a, b) }
    }

    pub fn graph(&self, results: &[RawTensor]) -> *mut ggml_cgraph {
        unsafe {
            let graph = (self.api.ggml_new_graph_custom)(self.context, 32, false);
            results.iter().for_each(|&result| (self.api.ggml_build_forward_expand)(graph, result));
            graph
        }
    }

    /// Builds a graph and wraps it as a backend would receive it.
    pub fn sdk_graph(&self, results: &[RawTensor]) -> Graph<'_> {
        unsafe { Graph::from_raw(self.core, self.graph(results)) }
    }

    /// Allocates the tensors created since the last call on `device`, or in system memory if `device` is NULL.
    pub fn allocate(&self, device: *mut ggml_backend_device) -> *mut ggml_backend_buffer {
        unsafe {
            let buft = if device.is_null() {
                (self.api.ggml_backend_cpu_buffer_type)()
            } else {
                (self.api.ggml_backend_dev_buffer_type)(device)
            };
            (self.api.ggml_backend_alloc_ctx_tensors_from_buft)(self.context, buft)
        }
    }

    pub fn set(&self, tensor: RawTensor, values: &[f32]) {
        unsafe { (self.api.ggml_backend_tensor_set)(tensor, values.as_ptr().cast(), 0, size_of_val(values)) }
    }

    pub fn get(&self, tensor: RawTensor) -> Vec<f32> {
        unsafe {
            let mut values = vec![7.0; (self.api.ggml_nbytes)(tensor) / 4];
            (self.api.ggml_backend_tensor_get)(tensor, values.as_mut_ptr().cast(), 0, values.len() * 4);
            values
        }
    }

    pub fn compute(&self, stream: *mut ggml_backend, graph: *mut ggml_cgraph) -> ggml_status {
        unsafe { (self.api.ggml_backend_graph_compute)(stream, graph) }
    }
}
