//! Allocating tensors: at a chosen offset, for a whole context, or for a graph with `ggml_gallocr`.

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
    /// Whether the tensor has memory. A view has memory as soon as its source does.
    pub fn is_allocated(&self) -> bool {
        self.root().field(|raw| !raw.buffer.is_null() && !raw.data.is_null())
    }

    /// The type of the buffer that holds the tensor. Fails if the tensor is not allocated.
    pub fn buffer_type(&self) -> Result<BufferType> {
        require!("tensor", self.is_allocated(), "{self} has no memory yet");
        self.attach_view()?;
        let root = self.root();
        let buffer = root.field(|raw| raw.buffer);
        match root.arena.type_of(buffer) {
            Some(buffer_type) => Ok(buffer_type),
            // SAFETY: a buffer that the arena does not list belongs to a graph allocator or scheduler, which the arena
            // keeps alive. Those are given only ordinary buffer types, as `from_raw` requires.
            None => unsafe {
                BufferType::from_raw(self.core(), (self.core().api().ggml_backend_buffer_get_type)(buffer))
            },
        }
    }

    /// Allocates the tensor at a byte offset in `buffer`. [`Context::allocate`] does this for a whole context.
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
        // SAFETY: `Place` is the signature of `ggml_backend_tensor_alloc` in every supported release. The tensor is
        // unallocated and not a view, the range is aligned and inside the buffer, and the arena keeps the buffer.
        let status = unsafe {
            let place = core_function::<Place>(self.core(), "ggml_backend_tensor_alloc")?;
            call("placing a tensor", || {
                let base = (self.core().api().ggml_backend_buffer_get_base)(buffer.as_raw());
                place(buffer.as_raw(), self.raw, base.wrapping_byte_add(offset))
            })
        };
        self.settle(status)
    }

    /// Initializes a view in its backend, once the view's source is allocated. Does nothing for any other tensor.
    pub(crate) fn attach_view(&self) -> Result<()> {
        type Attach = unsafe extern "C-unwind" fn(*mut ggml_tensor) -> ggml_status;
        if !self.is_view() || self.field(|raw| !raw.buffer.is_null()) || !self.is_allocated() {
            return Ok(());
        }
        // SAFETY: `Attach` is the signature of `ggml_backend_view_init` in every supported release. It requires a view
        // that has no buffer yet and whose source is allocated, which was just checked.
        let status = unsafe {
            let attach = core_function::<Attach>(self.core(), "ggml_backend_view_init")?;
            call("placing a view", || attach(self.raw))
        };
        self.settle(status)
    }

    /// Handles the status of the backend's `init_tensor`. On failure, marks the tensor as unallocated again.
    fn settle(&self, status: Result<ggml_status>) -> Result<()> {
        if matches!(status, Ok(GGML_STATUS_SUCCESS)) {
            return Ok(());
        }
        self.forget_memory();
        Err(status.err().unwrap_or_else(|| Error::backend("a buffer", format!("it could not set up {self}"))))
    }

    /// Marks the tensor as unallocated, without freeing anything.
    pub(super) fn forget_memory(&self) {
        // SAFETY: `self.arena` keeps the tensor alive, and only this thread modifies it.
        unsafe { ((*self.raw).buffer, (*self.raw).data) = (std::ptr::null_mut(), std::ptr::null_mut()) }
    }

    /// Runs `query` with this unallocated tensor temporarily assigned to `buffer`, because `supports_op` finds the
    /// buffer type of weights through their buffer.
    pub(crate) fn as_if_in<T>(&self, buffer: &Buffer, query: impl FnOnce() -> T) -> Result<T> {
        require!("supports_with", !self.is_view() && !self.is_allocated(), "{self} is a view or has memory already");
        // SAFETY: `self.arena` keeps the tensor alive, and only this thread modifies it. `data` stays NULL, so the
        // tensor still counts as unallocated.
        unsafe { (*self.raw).buffer = buffer.as_raw() };
        let answer = query();
        self.forget_memory();
        Ok(answer)
    }
}

impl BufferType {
    /// Whether this buffer type can store `tensor`. An extra buffer type accepts only weights that its device can use
    /// from there in MUL_MAT, MUL_MAT_ID or GET_ROWS.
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
    /// Whether the device supports a matmul (MUL_MAT or MUL_MAT_ID) with weights of this type and shape stored in
    /// `buffer_type`.
    pub fn multiplies(&self, ty: Type, shape: &[usize], buffer_type: &BufferType) -> Result<bool> {
        Ok(self.multiplies_as(false, ty, shape, buffer_type)? || self.multiplies_as(true, ty, shape, buffer_type)?)
    }

    /// Like [`multiplies`](Self::multiplies) for one operation: MUL_MAT_ID if `experts` is set, otherwise MUL_MAT.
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
        // Try both sizes, because some backends support only single tokens and others only batches.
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
    /// Allocates separate memory for every unallocated tensor, in as few buffers as the buffer type's size limit
    /// allows.
    pub fn allocate(&self, buffer_type: &BufferType) -> Result<Vec<Buffer>> {
        let mut tensors = self.tensors();
        tensors.retain(|tensor| !tensor.is_view() && !tensor.is_allocated());
        allocate_each(&tensors, buffer_type)
    }

    /// Like [`allocate`](Self::allocate), and marks the buffers as weights, so that the scheduler runs operations on
    /// the device that holds them.
    pub fn allocate_weights(&self, buffer_type: &BufferType) -> Result<Vec<Buffer>> {
        let buffers = self.allocate(buffer_type)?;
        buffers.iter().for_each(|buffer| buffer.set_usage(BufferUsage::Weights));
        Ok(buffers)
    }
}

/// Packs `tensors` into buffers in order, starting a new buffer whenever the size limit would be exceeded.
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
    /// Allocates the graph's unallocated tensors with `ggml_gallocr`, and returns the size of its buffer in bytes.
    ///
    /// Intermediate results reuse each other's memory. Inputs and outputs keep their values.
    pub fn allocate(&self, buffer_type: &BufferType) -> Result<usize> {
        require!("allocate", !buffer_type.is_extra(), "{} holds only weights", buffer_type.name());
        self.check_unscheduled()?;
        let core = buffer_type.core();
        // SAFETY: `GraphAllocator` declares the signatures that every supported release has, and the core stays loaded.
        let api = unsafe { GraphAllocator::load(core.module()) }
            .map_err(|name| Error::unsupported(format!("{core:?}"), name))?;
        // SAFETY: buffer types are never freed. Nothing else owns the new allocator, and `ggml_gallocr_free` is its
        // destructor.
        let allocator = unsafe {
            let raw = call("making an allocator", || (api.ggml_gallocr_new)(buffer_type.as_raw()))?;
            Owned::new(raw, api.ggml_gallocr_free).ok_or_else(|| buffer_type.out_of_memory("an allocator"))?
        };
        let raw = allocator.get();
        // SAFETY: the allocator and the graph are alive. The allocator is used only this once, so it never reallocates
        // its buffer, and `allocate_with` makes the allocated tensors keep it alive.
        self.allocate_with(Rc::new(allocator), buffer_type, || unsafe {
            (api.ggml_gallocr_alloc_graph)(raw, self.as_raw()).then(|| (api.ggml_gallocr_get_buffer_size)(raw, 0))
        })
    }

    /// Calls `allocate`, which runs a ggml graph allocator or scheduler, and makes the tensors that it allocates keep
    /// `allocator` alive. On failure they are left unallocated.
    pub(super) fn allocate_with<T>(
        &self,
        allocator: Rc<dyn Any>,
        buffer_type: &BufferType,
        allocate: impl FnOnce() -> Option<T>,
    ) -> Result<T> {
        // ggml's allocators give an empty tensor no address and then abort on a view of it, so allocate empty tensors
        // separately first.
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
