//! A minimal ggml application that builds graphs and computes them on the plugin file.

use ggml_backend_cpu::{CpuBackend, instruction_sets};
use ggml_plugin_sdk::abi::sys::*;
use ggml_plugin_sdk::abi::{Module, procs};
use ggml_plugin_sdk::{Core, Diagnostics, Type, TypeInfo, entry_points};
use ggml_testkit::{Release, in_child, in_releases, plugin};
use std::cell::RefCell;
use std::path::Path;
use std::ptr::{null, null_mut};

pub type Tensor = *mut ggml_tensor;

pub const NEWEST: Release = Release("1.0.0");

pub struct Backend {
    core: &'static Core,
    pub reg: *mut ggml_backend_reg,
    device: *mut ggml_backend_device,
    pub stream: *mut ggml_backend,
}

impl Backend {
    pub fn start(core: &'static Core, init: ggml_backend_init_t) -> Self {
        unsafe {
            let reg = init();
            let device = (*reg).iface.get_device.unwrap()(reg, 0);
            let backend = Self { core, reg, device, stream: (core.api().ggml_backend_dev_init)(device, null()) };
            backend.set_threads(1);
            backend
        }
    }

    pub fn stock(core: &'static Core, release: Release) -> Self {
        let module = unsafe { Module::open(&release.avx2_plugin()) }.unwrap();
        let init = unsafe { module.function(c"ggml_backend_init") }.unwrap();
        module.keep_loaded();
        Self::start(core, init)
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

    pub fn counter(&self, name: &str) -> u64 {
        self.diagnostics().counter(name).unwrap()
    }
}

/// ggml's core library, the plugin, and a context that also allocates its tensors' data.
pub struct Rig {
    pub core: &'static Core,
    pub context: *mut ggml_context,
    pub cpu: Backend,
    pub rng: RefCell<fastrand::Rng>,
}

/// Runs a test in a process of its own, on the newest release.
pub fn with_rig(test: impl FnOnce(&Rig)) {
    in_releases(&[NEWEST], |release| test(&Rig::new(release)));
}

/// Like [`with_rig`], once for each instruction set that this CPU has, and for the stand-in of those that it may lack.
pub fn in_each_set(test: impl FnOnce(&Rig)) {
    let names: Vec<_> = instruction_sets().map(|set| set.name).collect();
    in_child(&names, |index| {
        unsafe { std::env::set_var("GGML_CPU_RS_ISA", names[index]) };
        let rig = if names[index] == "stand-in" {
            // The plugin file does not have it.
            let core = unsafe { Core::open(&NEWEST.core()) }.unwrap();
            Rig::with_backend(Backend::start(core, entry_points::<CpuBackend>().init()))
        } else {
            Rig::new(NEWEST)
        };
        assert_eq!(rig.instruction_set(), names[index]);
        test(&rig);
    });
}

/// A multiple of every instruction set's lanes, so that matrices with a multiple of this many rows are repacked.
pub const GROUP: usize = 16;

impl Rig {
    pub fn new(release: Release) -> Self {
        Self::with_core(&release.core())
    }

    pub fn with_core(file: &Path) -> Self {
        Self::with_files(file, &plugin("cpu"))
    }

    pub fn with_files(core: &Path, plugin: &Path) -> Self {
        let core = unsafe { Core::open(core) }.unwrap();
        let module = unsafe { Module::open(plugin) }.unwrap();
        Self::with_backend(Backend::start(core, unsafe { module.function(c"ggml_backend_init") }.unwrap()))
    }

    fn with_backend(cpu: Backend) -> Self {
        let core = cpu.core;
        let params = ggml_init_params { mem_size: 1 << 30, mem_buffer: null_mut(), no_alloc: false };
        let context = unsafe { (core.api().ggml_init)(params) };
        Self { core, context, cpu, rng: RefCell::new(fastrand::Rng::with_seed(1)) }
    }

    pub fn instruction_set(&self) -> String {
        self.cpu.diagnostics().kernels[0].1.to_lowercase()
    }

    pub fn lanes(&self) -> usize {
        instruction_sets().find(|set| set.name == self.instruction_set()).unwrap().lanes
    }

    pub fn function<F: Copy>(&self, name: &std::ffi::CStr) -> F {
        unsafe { self.core.module().function(name) }.unwrap_or_else(|| panic!("the core lacks {name:?}"))
    }

    pub fn info(&self, ty: Type) -> TypeInfo {
        unsafe { TypeInfo::new(self.core, ty) }
    }

    fn empty(&self, context: *mut ggml_context, ty: Type, shape: &[usize]) -> Tensor {
        unsafe { (self.core.api().ggml_new_tensor)(context, ty.0, shape.len() as i32, shape.as_ptr().cast()) }
    }

    pub fn tensor<T: bytemuck::Pod>(&self, ty: Type, shape: &[usize], elements: &[T]) -> Tensor {
        let tensor = self.empty(self.context, ty, shape);
        self.with_bytes(tensor, |bytes| bytes.copy_from_slice(bytemuck::cast_slice(elements)));
        tensor
    }

    /// Values in -1..1, the same in every run.
    pub fn values(&self, count: usize) -> Vec<f32> {
        let mut rng = self.rng.borrow_mut();
        (0..count).map(|_| 2.0 * rng.f32() - 1.0).collect()
    }

    pub fn encode(&self, ty: Type, values: &[f32]) -> Vec<u8> {
        if ty == Type::F32 {
            return bytemuck::cast_slice(values).into();
        }
        let mut bytes = vec![0; self.info(ty).row_bytes(values.len())];
        self.info(ty).encode(values, &mut bytes);
        bytes
    }

    /// `count` weights. Quantized blocks are random bytes with a moderate scale, so that every bit pattern occurs.
    pub fn weights(&self, ty: Type, count: usize) -> Vec<u8> {
        if !self.info(ty).is_quantized() || self.info(ty).block_len() == 1 {
            return self.encode(ty, &self.values(count));
        }
        let (info, mut rng) = (self.info(ty), self.rng.borrow_mut());
        let mut is_moderate = |block: &mut [u8]| {
            rng.fill(block);
            let values = self.decode(ty, block);
            values.iter().all(|value| value.abs() < 100.0) && values.iter().any(|value| value.abs() > 0.1)
        };
        // Finding a block takes several tries, so only a prime number of them differ.
        let mut blocks = vec![0; info.block_bytes() * 1009];
        blocks.chunks_mut(info.block_bytes()).for_each(|block| while !is_moderate(block) {});
        blocks.into_iter().cycle().take(info.row_bytes(count)).collect()
    }

    pub fn decode(&self, ty: Type, bytes: &[u8]) -> Vec<f32> {
        if ty == Type::F32 {
            return bytemuck::pod_collect_to_vec(bytes);
        }
        let mut values = vec![0.0; bytes.len() / self.info(ty).block_bytes() * self.info(ty).block_len()];
        self.info(ty).decode(bytes, &mut values);
        values
    }

    pub fn random(&self, ty: Type, shape: &[usize]) -> Tensor {
        self.tensor(ty, shape, &self.encode(ty, &self.values(shape.iter().product())))
    }

    pub fn repacked(&self, ty: Type, shape: &[usize], bytes: &[u8]) -> Tensor {
        let repack = unsafe { *procs::EXTRA_BUFFER_TYPES.lookup(self.cpu.reg).unwrap()(self.cpu.device) };
        self.in_buffer(repack, ty, shape, bytes)
    }

    pub fn in_buffer(
        &self,
        buffer_type: *mut ggml_backend_buffer_type,
        ty: Type,
        shape: &[usize],
        bytes: &[u8],
    ) -> Tensor {
        let api = self.core.api();
        unsafe {
            let context = (api.ggml_init)(ggml_init_params { mem_size: 4096, mem_buffer: null_mut(), no_alloc: true });
            // Allocate another tensor first, so that the one under test is not at offset 0.
            self.empty(context, Type::F32, &[5]);
            let tensor = self.empty(context, ty, shape);
            assert!(!(api.ggml_backend_alloc_ctx_tensors_from_buft)(context, buffer_type).is_null());
            (api.ggml_backend_tensor_set)(tensor, bytes.as_ptr().cast(), 0, bytes.len());
            tensor
        }
    }

    /// Places `result` in the memory of an earlier tensor of the same size, as ggml's allocator might.
    pub fn reusing(&self, earlier: Tensor, result: Tensor) -> Tensor {
        unsafe { (*result).data = (*earlier).data };
        result
    }

    pub fn with_bytes<R>(&self, tensor: Tensor, use_them: impl FnOnce(&mut [u8]) -> R) -> R {
        use_them(unsafe {
            std::slice::from_raw_parts_mut((*tensor).data.cast(), (self.core.api().ggml_nbytes)(tensor))
        })
    }

    pub fn read(&self, tensor: Tensor) -> Vec<f32> {
        self.with_bytes(tensor, |bytes| bytemuck::pod_collect_to_vec(bytes))
    }

    /// Computes a graph. Results that are not views are first filled with NaN, so that stale values cannot pass a test.
    pub fn try_compute(&self, backend: &Backend, result: Tensor) -> ggml_status {
        let api = self.core.api();
        unsafe {
            let graph = (api.ggml_new_graph_custom)(self.context, 256, false);
            (api.ggml_build_forward_expand)(graph, result);
            let nodes = (0..(api.ggml_graph_n_nodes)(graph)).map(|index| (api.ggml_graph_node)(graph, index));
            for node in nodes.filter(|&node| (*node).view_src.is_null()) {
                self.with_bytes(node, |bytes| bytes.fill(0xFF));
            }
            (api.ggml_backend_graph_compute)(backend.stream, graph)
        }
    }

    #[track_caller]
    pub fn compute_on(&self, backend: &Backend, result: Tensor) -> Vec<f32> {
        assert_eq!(self.try_compute(backend, result), GGML_STATUS_SUCCESS, "{:?}", backend.diagnostics());
        self.read(result)
    }

    #[track_caller]
    pub fn compute(&self, result: Tensor) -> Vec<f32> {
        self.compute_on(&self.cpu, result)
    }
}

/// The normalized mean squared error, the measure that upstream's `test-backend-ops` uses.
pub fn relative_error(actual: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    error / expected.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>()
}
