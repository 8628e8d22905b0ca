//! Compiles and caches compute pipelines on demand, and fills in the parameters that each shader reads.

use super::bindings::Bindings;
use super::kernel::{Kernel, Parameter, Variant};
use super::{Capabilities, Engine, modules, templates};
use crate::lock;
use ggml_plugin_sdk::{Error, Result};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

/// The source of one shader parameter. `Given` holds an index into the kernel's parameters. `Start`, `Length` and
/// `Stride` hold an index into its arguments, and the last two also a dimension.
#[derive(Clone, Copy)]
enum Field {
    Groups,
    FirstGroup,
    GroupCount,
    GridWidth,
    Given(usize),
    Start(usize),
    Length(usize, usize),
    Stride(usize, usize),
}

pub struct Pipeline {
    pub compiled: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// Whether the parameters are passed as immediates (push constants) instead of in a uniform buffer.
    pub immediate: bool,
    fields: Vec<Field>,
}

type Slot = Arc<OnceLock<Result<Arc<Pipeline>>>>;

#[derive(Default)]
pub struct Pipelines(Mutex<FxHashMap<Variant, Slot>>);

impl Pipelines {
    pub fn len(&self) -> usize {
        lock(&self.0).len()
    }

    /// Returns each kernel's pipeline. Those that are new are compiled in parallel.
    pub fn get_all(&self, engine: &Engine, kernels: &[(&Kernel, Bindings)]) -> Result<Vec<Arc<Pipeline>>> {
        let mut new = Vec::new();
        let mut slot_of = |&(kernel, ref bindings): &(_, Bindings)| {
            let fresh = || new.push_mut((kernel, Slot::default())).1.clone();
            lock(&self.0).entry(Kernel::variant(kernel, bindings)).or_insert_with(fresh).clone()
        };
        let slots: Vec<_> = kernels.iter().map(&mut slot_of).collect();
        // If another stream is compiling the same shader, this waits for it.
        let compiled =
            |kernel, slot: &Slot| slot.get_or_init(|| Pipeline::compile(engine, kernel).map(Arc::new)).clone();
        in_parallel(&new, |(kernel, slot)| drop(compiled(kernel, slot)));
        kernels.iter().zip(&slots).map(|((kernel, _), slot)| compiled(kernel, slot)).collect()
    }
}

/// Calls `work` on each item, with up to one thread for each core. Where no thread can start, the caller does it all.
fn in_parallel<T: Sync>(items: &[T], work: impl Fn(&T) + Sync) {
    // Drivers' compilers expect as much stack as a main thread has.
    const STACK_BYTES: usize = 8 << 20;
    let threads = if items.len() > 1 { thread::available_parallelism().map_or(1, usize::from) } else { 1 };
    let next = AtomicUsize::new(0);
    let drain = || std::iter::from_fn(|| items.get(next.fetch_add(1, Relaxed))).for_each(&work);
    thread::scope(|scope| {
        for _ in 1..threads.min(items.len()) {
            drop(thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, drain));
        }
        drain();
    });
}

/// A kernel's complete WGSL source, including the declaration of its parameters.
pub struct Shader {
    pub source: String,
    immediate: bool,
    fields: Vec<Field>,
}

impl Shader {
    pub fn of(kernel: &Kernel, capabilities: &Capabilities) -> Result<Self> {
        let broken = |why: String| Error::Failed(format!("the shader {}: {why}", kernel.shader));
        let rendered = templates::render(&kernel.variant(&Bindings::of(kernel, capabilities)), capabilities);
        let mut source = rendered.map_err(|error| broken(format!("{error:#}")))?;
        let (mut fields, mut members) = (Vec::new(), String::new());
        for name in parameters_in(&source) {
            let field = Field::named(name, kernel).ok_or_else(|| broken(format!("no parameter {name}")))?;
            let is_float =
                matches!(field, Field::Given(index) if matches!(kernel.parameters[index].1, Parameter::Float(_)));
            members += &format!("{name}: {}, ", if is_float { "f32" } else { "u32" });
            fields.push(field);
        }
        let immediate = 4 * fields.len() <= capabilities.immediate_bytes;
        let space = if immediate { "var<immediate>" } else { "@group(0) @binding(0) var<uniform>" };
        source += &format!("struct Parameters {{ {members}}}\n{space} p: Parameters;\n");
        Ok(Self { source, immediate, fields })
    }
}

impl Pipeline {
    fn compile(engine: &Engine, kernel: &Kernel) -> Result<Self> {
        let (device, variant) = (&engine.device, kernel.variant(&Bindings::of(kernel, &engine.capabilities)));
        let Shader { source, immediate, fields } = Shader::of(kernel, &engine.capabilities)?;
        let (label, entries) = (Some(kernel.shader), layout_entries(&variant, immediate));
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label, entries: &entries });
        // SAFETY: the source comes from this crate's templates, which stay inside their operands, bounds-check every index
        // that comes from tensor data, divide only by lengths, and have bounded loops. They declare the variant's bindings.
        let module = unsafe { modules::create(device, label, source, &entries) }?;
        let compiled = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                label,
                bind_group_layouts: &[Some(&layout)],
                immediate_size: if immediate { 4 * fields.len() as u32 } else { 0 },
            })),
            module: &module,
            entry_point: None,
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        engine.check().map(|()| Self { compiled, layout, immediate, fields })
    }

    /// The values of the shader's parameters for one dispatch.
    pub fn parameters(&self, kernel: &Kernel, bindings: &Bindings, groups: &Range<usize>, grid_width: u32) -> Vec<u32> {
        let operand = |index: usize| &kernel.arguments[index].operand;
        let value = |&field: &Field| match field {
            Field::Groups => kernel.groups as u32,
            Field::FirstGroup => groups.start as u32,
            Field::GroupCount => groups.len() as u32,
            Field::GridWidth => grid_width,
            Field::Given(index) => match kernel.parameters[index].1 {
                Parameter::Word(word) => word,
                Parameter::Float(float) => float.to_bits(),
            },
            Field::Start(index) => {
                (operand(index).offset - bindings.all[bindings.of_argument[index]].bytes.start) as u32
            }
            Field::Length(index, dim) => operand(index).shape[dim] as u32,
            Field::Stride(index, dim) => operand(index).strides[dim] as u32,
        };
        self.fields.iter().map(value).collect()
    }
}

impl Field {
    /// Resolves a parameter's name. Besides the kernel's own parameters, each operand `a` provides `a_at` (its byte
    /// offset in its binding), `a_n0` to `a_n3` (its shape) and `a_s0` to `a_s3` (its byte strides).
    fn named(name: &str, kernel: &Kernel) -> Option<Self> {
        if let Some(index) = kernel.parameters.iter().position(|&(given, _)| given == name) {
            return Some(Self::Given(index));
        }
        match name {
            "groups" => return Some(Self::Groups),
            "first_group" => return Some(Self::FirstGroup),
            "group_count" => return Some(Self::GroupCount),
            "grid_width" => return Some(Self::GridWidth),
            _ => {}
        }
        let (operand, field) = name.rsplit_once('_')?;
        let index = kernel.arguments.iter().position(|argument| argument.name == operand)?;
        match *field.as_bytes() {
            [b'a', b't'] => Some(Self::Start(index)),
            [b'n', dim @ b'0'..=b'3'] => Some(Self::Length(index, (dim - b'0').into())),
            [b's', dim @ b'0'..=b'3'] => Some(Self::Stride(index, (dim - b'0').into())),
            _ => None,
        }
    }
}

/// Every `NAME` that the source uses as `p.NAME`. Passing only the used parameters lets most shaders fit them in
/// immediates.
fn parameters_in(source: &str) -> BTreeSet<&str> {
    let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
    let paths = code.flat_map(|line| line.split(|c: char| !(c.is_ascii_alphanumeric() || c == '_' || c == '.')));
    paths.filter_map(|path| path.strip_prefix("p.")).collect()
}

fn layout_entries(variant: &Variant, immediate: bool) -> Vec<wgpu::BindGroupLayoutEntry> {
    let storage = variant.bindings.iter().flat_map(|binding| {
        std::iter::repeat_n(wgpu::BufferBindingType::Storage { read_only: !binding.writable }, binding.pieces)
    });
    let bad_index = variant.checks_indices.then_some(wgpu::BufferBindingType::Storage { read_only: false });
    let types = std::iter::once(wgpu::BufferBindingType::Uniform).chain(storage).chain(bad_index);
    let entries = (0..).zip(types).skip(immediate.into()).map(|(binding, ty)| wgpu::BindGroupLayoutEntry {
        binding,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    });
    entries.collect()
}
