//! Giving tensors memory.

use super::{Context, Graph, Tensor};
use crate::error::require;
use crate::ggml::runtime::{Owned, call, core_function};
use crate::{Buffer, BufferType, Device, Error, Result};
use ggml_plugin_abi::sys::{GGML_STATUS_SUCCESS, GGML_TENSOR_FLAG_INPUT, GGML_TENSOR_FLAG_OUTPUT, ggml_status};
use ggml_plugin_abi::sys::{ggml_backend_buffer, ggml_backend_buffer_type, ggml_cgraph, ggml_tensor};
use ggml_plugin_abi::{BufferUsage, Type};
use std::any::Any;
use std::ffi::{c_int, c_void};
use std::rc::Rc;

ggml_plugin_abi::function_table! {
    struct GraphAllocator {
        fn ggml_gallocr_new(*mut ggml_backend_buffer_type) -> *mut c_void;
        fn ggml_gallocr_free(*mut c_void);
        fn ggml_gallocr_alloc_graph(*mut c_void, *mut ggml_cgraph) -> bool;
        fn ggml_gallocr_get_buffer_size(*mut c_void, c_int) -> usize;
    }
}

impl Tensor {
    /// Whether it has memory.
    pub fn is_allocated(&self) -> bool {
        self.root().field(|raw| !raw.buffer.is_null() && !raw.data.is_null())
    }

    /// The kind of memory that it lies in.
    pub fn buffer_type(&self) -> Result<BufferType> {
        require!("tensor", self.is_allocated(), "{self} has no memory yet");
        self.attach_view()?;
        let root = self.root();
        let buffer = root.field(|raw| raw.buffer);
        match root.arena.type_of(buffer) {
            Some(buffer_type) => Ok(buffer_type),
            // SAFETY: an allocator's live buffer, and allocators are given only ordinary buffer types.
            None => unsafe {
                BufferType::from_raw(self.core(), (self.core().api().ggml_backend_buffer_get_type)(buffer))
            },
        }
    }

    /// Gives it memory at a byte offset in a buffer. [`Context::allocate`] does this for a whole context.
    pub fn place(&self, buffer: &Buffer, offset: usize) -> Result<()> {
        type Place =
            unsafe extern "C-unwind" fn(*mut ggml_backend_buffer, *mut ggml_tensor, *mut c_void) -> ggml_status;
        let buffer_type = buffer.buffer_type();
        require!("place", !self.is_view(), "{self} shares another tensor's memory");
        require!("place", !self.is_allocated(), "{self} has memory already");
        let (size, alignment) = (buffer_type.size_of(self)?, buffer_type.alignment());
        require!("place", offset.is_multiple_of(alignment), "offset {offset} is not a multiple of {alignment}");
        let inside = buffer.size() > 0 && offset.checked_add(size).is_some_and(|end| end <= buffer.size());
        require!("place", inside, "{size} bytes at offset {offset} do not fit {buffer:?}");
        if !buffer_type.holds(self)? {
            return Err(Error::unsupported(buffer_type.name(), format!("weights of {self}")));
        }
        self.arena.keep_buffer(buffer);
        // SAFETY: the signature in every release; the range was checked and the buffer is kept.
        let status = unsafe {
            let place = core_function::<Place>(self.core(), "ggml_backend_tensor_alloc")?;
            call("placing a tensor", || {
                let base = (self.core().api().ggml_backend_buffer_get_base)(buffer.as_raw());
                place(buffer.as_raw(), self.raw, base.wrapping_byte_add(offset))
            })
        };
        self.settle(status)
    }

    /// Tells the backend of a view whose source has memory by now.
    pub(crate) fn attach_view(&self) -> Result<()> {
        type Attach = unsafe extern "C-unwind" fn(*mut ggml_tensor) -> ggml_status;
        if !self.is_view() || self.field(|raw| !raw.buffer.is_null()) || !self.is_allocated() {
            return Ok(());
        }
        // SAFETY: the signature in every release, and its preconditions were just checked.
        let status = unsafe {
            let attach = core_function::<Attach>(self.core(), "ggml_backend_view_init")?;
            call("placing a view", || attach(self.raw))
        };
        self.settle(status)
    }

    /// Takes the memory away again from a tensor that its backend failed to set up.
    fn settle(&self, status: Result<ggml_status>) -> Result<()> {
        if matches!(status, Ok(GGML_STATUS_SUCCESS)) {
            return Ok(());
        }
        self.forget_memory();
        Err(status.err().unwrap_or_else(|| Error::backend("a buffer", format!("it could not set up {self}"))))
    }

    pub(super) fn forget_memory(&self) {
        // SAFETY: a live tensor, which only this thread changes.
        unsafe { ((*self.raw).buffer, (*self.raw).data) = (std::ptr::null_mut(), std::ptr::null_mut()) }
    }

    /// Runs a query while the tensor appears to lie in a buffer.
    pub(crate) fn as_if_in<T>(&self, buffer: &Buffer, query: impl FnOnce() -> T) -> Result<T> {
        require!("supports_with", !self.is_view() && !self.is_allocated(), "{self} is a view or has memory already");
        // SAFETY: a live tensor. Without `data` it still counts as having no memory.
        unsafe { (*self.raw).buffer = buffer.as_raw() };
        let answer = query();
        self.forget_memory();
        Ok(answer)
    }
}

impl BufferType {
    /// Whether a tensor can live here. An extra buffer type holds only weights that its device would use from it.
    pub fn holds(&self, tensor: &Tensor) -> Result<bool> {
        let Some(device) = self.extra_of() else { return Ok(true) };
        if device.multiplies(tensor.ty(), &tensor.shape(), self)? {
            return Ok(true);
        }
        let context = Context::new(self.core());
        let (table, shape) = (context.tensor(tensor.ty(), &tensor.shape())?, tensor.shape());
        let rows = context.get_rows(&table, &context.tensor(Type::I32, &[1, shape[2], shape[3]])?);
        rows.map_or(Ok(false), |rows| device.supports_with(&rows, &table, self))
    }
}

impl Device {
    /// Whether it can multiply by weights that lie in a buffer type: as matrices, or as a mixture's experts.
    pub fn multiplies(&self, ty: Type, shape: &[usize], buffer_type: &BufferType) -> Result<bool> {
        Ok(self.multiplies_as(false, ty, shape, buffer_type)? || self.multiplies_as(true, ty, shape, buffer_type)?)
    }

    pub(crate) fn multiplies_as(
        &self,
        experts: bool,
        ty: Type,
        shape: &[usize],
        buffer_type: &BufferType,
    ) -> Result<bool> {
        let context = Context::new(self.core());
        let weights = context.tensor(ty, shape)?;
        let [length, _, matrices, batches] = weights.shape();
        // Some backends take only single tokens and some only batches.
        for tokens in [1, 512] {
            let product = match experts {
                false => context.mul_mat(&weights, &context.tensor(Type::F32, &[length, tokens, matrices, batches])?),
                true if matrices == 1 => break,
                true => {
                    let ids = context.tensor(Type::I32, &[1, tokens])?;
                    context.mul_mat_id(&weights, &context.tensor(Type::F32, &[length, 1, tokens])?, &ids)
                }
            };
            if product.map_or(Ok(false), |product| self.supports_with(&product, &weights, buffer_type))? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Context {
    /// Gives memory of its own to every tensor that has none, in as few buffers as the buffer type allows.
    pub fn allocate(&self, buffer_type: &BufferType) -> Result<Vec<Buffer>> {
        let mut tensors = self.tensors();
        tensors.retain(|tensor| !tensor.is_view() && !tensor.is_allocated());
        allocate_each(&tensors, buffer_type)
    }

    /// [`allocate`](Self::allocate) for a model's weights, so that the scheduler computes where they lie.
    pub fn allocate_weights(&self, buffer_type: &BufferType) -> Result<Vec<Buffer>> {
        let buffers = self.allocate(buffer_type)?;
        buffers.iter().for_each(|buffer| buffer.set_usage(BufferUsage::Weights));
        Ok(buffers)
    }
}

fn allocate_each(tensors: &[Tensor], buffer_type: &BufferType) -> Result<Vec<Buffer>> {
    let mut plans: Vec<(usize, Vec<(&Tensor, usize)>)> = Vec::new();
    for tensor in tensors {
        if !buffer_type.holds(tensor)? {
            return Err(Error::unsupported(buffer_type.name(), format!("weights of {tensor}")));
        }
        // Even an empty tensor needs an address.
        let size = buffer_type.size_of(tensor)?.max(1).checked_next_multiple_of(buffer_type.alignment());
        let size = size.filter(|&size| size <= buffer_type.max_size());
        let size = size.ok_or_else(|| buffer_type.out_of_memory(format!("{tensor} in one buffer")))?;
        match plans.last_mut() {
            Some((used, places)) if size <= buffer_type.max_size() - *used => {
                places.push((tensor, *used));
                *used += size;
            }
            _ => plans.push((size, vec![(tensor, 0)])),
        }
    }
    let buffers = plans.iter().map(|(size, _)| buffer_type.allocate(*size)).collect::<Result<Vec<_>>>()?;
    for (buffer, (_, places)) in buffers.iter().zip(plans) {
        places.into_iter().try_for_each(|(tensor, offset)| tensor.place(buffer, offset))?;
    }
    Ok(buffers)
}

impl Graph {
    /// Gives memory to the tensors that have none with `ggml_gallocr`, and returns its size in bytes.
    ///
    /// Intermediate results share memory. Inputs and outputs keep their values.
    pub fn allocate(&self, buffer_type: &BufferType) -> Result<usize> {
        require!("allocate", !buffer_type.is_extra(), "{} holds only weights", buffer_type.name());
        self.check_unscheduled()?;
        let core = buffer_type.core();
        // SAFETY: these signatures are the same in every release.
        let api = unsafe { GraphAllocator::load(core.module()) }
            .map_err(|name| Error::unsupported(format!("{core:?}"), name))?;
        // SAFETY: a live buffer type; the new allocator is ours.
        let allocator = unsafe {
            let raw = call("making an allocator", || (api.ggml_gallocr_new)(buffer_type.as_raw()))?;
            Owned::new(raw, api.ggml_gallocr_free).ok_or_else(|| buffer_type.out_of_memory("an allocator"))?
        };
        let raw = allocator.get();
        // SAFETY: the allocator serves only this graph, once, and the tensors keep it alive.
        self.allocate_with(Rc::new(allocator), buffer_type, || unsafe {
            (api.ggml_gallocr_alloc_graph)(raw, self.as_raw()).then(|| (api.ggml_gallocr_get_buffer_size)(raw, 0))
        })
    }

    /// Lets one of the core's allocators place the tensors that have no memory, and ties its life to theirs.
    pub(super) fn allocate_with<T>(
        &self,
        allocator: Rc<dyn Any>,
        buffer_type: &BufferType,
        allocate: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        // The core's allocators give empty tensors no address, and then abort on a view of one.
        let mut empty = self.tensors().to_vec();
        empty.retain(|tensor| tensor.bytes() == 0 && !tensor.is_view() && !tensor.is_allocated());
        allocate_each(&empty, buffer_type)?;

        let waiting: Vec<_> = self.tensors().iter().filter(|tensor| !tensor.is_allocated()).collect();
        for tensor in &waiting {
            if tensor.op_name() == "NONE" {
                tensor.add_flags(GGML_TENSOR_FLAG_INPUT | GGML_TENSOR_FLAG_OUTPUT);
            }
            tensor.arena.keep_allocator(&allocator);
        }
        let outcome = call("allocating a graph", allocate)
            .and_then(|outcome| outcome.ok_or_else(|| buffer_type.out_of_memory("the graph's tensors")));
        if outcome.is_err() {
            waiting.into_iter().for_each(Tensor::forget_memory);
        }
        outcome
    }
}
