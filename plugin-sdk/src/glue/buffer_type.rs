//! The C slots of a buffer type, which forward to a [`BufferType`] or a [`HostBufferType`].

use super::buffer::{self, BufferState};
use super::device::HOST_ALIGNMENT;
use super::guard::Guard;
use super::host_buffer::HostBuffer;
use super::{c_string, layouts};
use crate::{
    AllocSize, BufferType, BufferTypeRef, CopyTensor, Core, Error, HostBufferType, InitTensor, Result, Tensor, Type,
};
use ggml_plugin_abi::procs::BufferTypeUse;
use ggml_plugin_abi::sys;
use std::any::Any;
use std::ffi::{CStr, CString, c_char};
use std::marker::PhantomData;
use std::ptr::{null, null_mut};

type RawBufferType = *mut sys::ggml_backend_buffer_type;

/// The base address that every device buffer reports to ggml. It is aligned for any type and is not real memory, so
/// code that mistakes it for system memory faults immediately. On 64-bit systems it lies outside the address space. With
/// 32-bit pointers it is 2 GiB, where Emscripten's heap ends by default.
const FAKE_BASE: usize = 1 << if usize::BITS == 32 { 31 } else { usize::BITS - 9 };

/// The optional slots of a buffer type and its buffers, for [`BufferType::declare`].
pub struct BufferSlots<T> {
    vtables: Vtables,
    of: PhantomData<fn(T)>,
}

/// The slots of a buffer type and of its buffers, with the values that some of those slots return.
pub struct Vtables {
    buffer_type: sys::ggml_backend_buffer_type_i_c,
    buffer: sys::ggml_backend_buffer_i_d,
    max_size: usize,
    uses: Vec<BufferTypeUse>,
}

impl Vtables {
    fn new(alloc_buffer: sys::ggml_buft_alloc_buffer_t, buffer: sys::ggml_backend_buffer_i_d) -> Self {
        let buffer_type = sys::ggml_backend_buffer_type_i_c {
            get_name: Some(GET_NAME),
            alloc_buffer,
            get_alignment: Some(get_alignment),
            ..Default::default()
        };
        Self { buffer_type, buffer, max_size: usize::MAX, uses: Vec::new() }
    }
}

impl<T: BufferType> BufferSlots<T> {
    /// Limits the size of one buffer. ggml spreads a larger set of tensors over several buffers.
    pub fn max_size(&mut self, bytes: usize) -> &mut Self {
        self.vtables.buffer_type.get_max_size = Some(get_max_size);
        self.vtables.max_size = bytes;
        self
    }

    /// Enables `get_alloc_size`, for tensors that need more room than in ggml's layout.
    pub fn alloc_size(&mut self) -> &mut Self
    where
        T: AllocSize,
    {
        self.vtables.buffer_type.get_alloc_size = Some(get_alloc_size::<T>);
        self
    }

    /// Enables `init_tensor` and `reset`, which tell a buffer about the tensors that are placed in it.
    pub fn init_tensor(&mut self) -> &mut Self
    where
        T::Buffer: InitTensor,
    {
        self.vtables.buffer.init_tensor = Some(buffer::init_tensor::<T::Buffer>);
        self.vtables.buffer.reset = Some(buffer::reset::<T::Buffer>);
        self
    }

    /// Enables `cpy_tensor`, for copies that bypass system memory.
    pub fn copy_tensor(&mut self) -> &mut Self
    where
        T::Buffer: CopyTensor,
    {
        self.vtables.buffer.cpy_tensor = Some(buffer::copy_tensor::<T::Buffer>);
        self
    }

    /// Declares that an operation, such as `c"MUL_MAT"`, can read weights of these types from this extra buffer type.
    /// `ggml-host check` tests each pair of an operation and a type.
    pub fn serves(&mut self, op: &'static CStr, weight_types: &[Type]) -> &mut Self {
        self.vtables.uses.extend(weight_types.iter().map(|ty| BufferTypeUse { op: op.as_ptr(), weight_type: ty.0 }));
        self
    }
}

/// A buffer type that is not yet tied to a core and a device.
pub enum BufferTypeSource {
    Own { name: String, alignment: usize, vtables: Box<Vtables>, value: Box<dyn Any + Send + Sync> },
    System,
    Foreign(BufferTypeRef),
}

impl BufferTypeSource {
    pub fn device<T: BufferType>(value: T) -> Self {
        let vtables = Vtables::new(Some(alloc_device_buffer::<T>), buffer::required_slots::<T::Buffer>());
        let mut slots = BufferSlots { vtables, of: PhantomData };
        value.declare(&mut slots);
        Self::Own {
            name: value.name(),
            alignment: value.alignment(),
            vtables: slots.vtables.into(),
            value: Box::new(value),
        }
    }

    pub fn host<T: HostBufferType>(value: T) -> Self {
        let mut vtables = Vtables::new(Some(alloc_host_buffer::<T>), buffer::required_slots::<HostBuffer<T::Memory>>());
        vtables.buffer_type.is_host = Some(is_host);
        Self::Own { name: value.name(), alignment: HOST_ALIGNMENT, vtables: vtables.into(), value: Box::new(value) }
    }

    /// Returns the ggml buffer type, which for `Own` is first created in the core's layout and then never freed.
    pub fn publish(
        self,
        core: &'static Core,
        device: *mut sys::ggml_backend_device,
        guard: &'static Guard,
    ) -> Result<BufferTypeRef> {
        let raw = match self {
            Self::Foreign(foreign) => foreign.as_raw(),
            // SAFETY: the function takes no argument, and returns the core's static CPU buffer type.
            Self::System => unsafe { (core.api().ggml_backend_cpu_buffer_type)() },
            Self::Own { name, alignment, mut vtables, value } => {
                if !alignment.is_power_of_two() {
                    return Err(Error::Failed(format!("the alignment of {name}, {alignment}, is not a power of two")));
                }
                vtables.uses.push(BufferTypeUse { op: null(), weight_type: 0 });
                let iface = vtables.buffer_type;
                let state = BufferTypeState { name: c_string(&name), alignment, vtables, device, guard, value };
                layouts::new_buffer_type(core, iface, device, Box::into_raw(Box::new(state)).cast())
            }
        };
        // SAFETY: the buffer type is an existing `BufferTypeRef`, the core's own, or was just leaked in the core's
        // layout. None of these is ever freed.
        unsafe { BufferTypeRef::from_raw(core, raw) }.ok_or_else(|| Error::failed("the core has no CPU buffer type"))
    }
}

/// What the `context` field of one of our buffer types points to.
pub struct BufferTypeState {
    name: CString,
    alignment: usize,
    vtables: Box<Vtables>,
    device: *mut sys::ggml_backend_device,
    guard: &'static Guard,
    value: Box<dyn Any + Send + Sync>,
}

impl BufferTypeState {
    /// Returns a buffer type's state, or `None` for another plugin's buffer type.
    ///
    /// # Safety
    /// `buft` is live and has the layout of `core`.
    pub unsafe fn of(core: &Core, buft: RawBufferType) -> Option<&'static Self> {
        // SAFETY: the caller passes a live buffer type. Only `publish` creates buffer types with our `GET_NAME` slot,
        // so the context of such a type is a leaked `BufferTypeState`.
        unsafe {
            let (get_name, context) = layouts::buffer_type_parts(core, buft);
            std::ptr::fn_addr_eq(get_name?, GET_NAME).then(|| &*context.cast())
        }
    }

    /// # Safety
    /// `buft` is a buffer type that [`BufferTypeSource::publish`] created.
    unsafe fn own(buft: RawBufferType) -> &'static Self {
        // SAFETY: the caller guarantees that `publish` created the buffer type, so its context is a leaked
        // `BufferTypeState`.
        unsafe { &*layouts::buffer_type_parts(layouts::core(), buft).1.cast() }
    }

    pub fn downcast<T: 'static>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }

    fn value<T: 'static>(&self) -> &T {
        self.downcast().expect("the slot was made for this buffer type")
    }

    /// Runs `allocate` under the guard, and wraps the result in a ggml buffer. Returns NULL on failure.
    ///
    /// # Safety
    /// `buft` is a buffer type that [`BufferTypeSource::publish`] created.
    unsafe fn alloc(
        buft: RawBufferType,
        allocate: impl FnOnce(&Self) -> Result<BufferState>,
    ) -> *mut sys::ggml_backend_buffer {
        let core = layouts::core();
        // SAFETY: the caller guarantees that `publish` created the buffer type, so it has the core's layout and is
        // never freed.
        let (state, buft) = unsafe { (Self::own(buft), BufferTypeRef::from_raw(core, buft)) };
        let buffer = state.guard.call("alloc_buffer", || allocate(state)).ok();
        buffer.zip(buft).map_or(null_mut(), |(buffer, buft)| buffer.publish(core, buft, state.vtables.buffer))
    }
}

/// The slot by which we recognise our own buffer types. The compiler may duplicate a function, so the static pins one
/// address.
static GET_NAME: unsafe extern "C" fn(RawBufferType) -> *const c_char = get_name;

/// # Safety
/// `buft` is a buffer type that [`BufferTypeSource::publish`] created.
unsafe extern "C" fn get_name(buft: RawBufferType) -> *const c_char {
    // SAFETY: ggml calls this slot only on a buffer type whose vtable holds it, and only `publish` builds such buffer
    // types.
    unsafe { BufferTypeState::own(buft) }.name.as_ptr()
}

/// # Safety
/// `buft` is a buffer type that [`BufferTypeSource::publish`] created.
unsafe extern "C" fn get_alignment(buft: RawBufferType) -> usize {
    // SAFETY: ggml calls this slot only on a buffer type whose vtable holds it, and only `publish` builds such buffer
    // types.
    unsafe { BufferTypeState::own(buft) }.alignment
}

/// # Safety
/// `buft` is a buffer type that [`BufferTypeSource::publish`] created.
unsafe extern "C" fn get_max_size(buft: RawBufferType) -> usize {
    // SAFETY: ggml calls this slot only on a buffer type whose vtable holds it, and only `publish` builds such buffer
    // types.
    unsafe { BufferTypeState::own(buft) }.vtables.max_size
}

extern "C" fn is_host(_: RawBufferType) -> bool {
    true
}

/// Implements `ggml_backend_buft_get_uses`.
///
/// # Safety
/// `buft` is a live buffer type, of any backend.
pub unsafe extern "C" fn get_uses(buft: RawBufferType) -> *const BufferTypeUse {
    // SAFETY: the host passes a live buffer type, and `of` checks whether it is ours.
    let state = unsafe { BufferTypeState::of(layouts::core(), buft) };
    state.map(|state| &state.vtables.uses).filter(|uses| uses.len() > 1).map_or(null(), Vec::as_ptr)
}

/// # Safety
/// `buft` is a buffer type that [`BufferTypeSource::publish`] created for a `T`, and `tensor` is NULL or live.
unsafe extern "C" fn get_alloc_size<T: AllocSize>(buft: RawBufferType, tensor: *const sys::ggml_tensor) -> usize {
    // SAFETY: ggml calls this slot only on a buffer type whose vtable holds it, and only `publish` builds such buffer
    // types. ggml keeps the tensor live during the call.
    let (state, tensor) = unsafe { (BufferTypeState::own(buft), Tensor::from_raw(layouts::core(), tensor)) };
    let Some(tensor) = tensor else { return 0 };
    let size = state.guard.call_or_poison("get_alloc_size", || Ok(state.value::<T>().alloc_size(tensor)));
    size.unwrap_or(0).max(tensor.byte_len())
}

/// # Safety
/// `buft` is a buffer type that [`BufferTypeSource::publish`] created for a `T`.
unsafe extern "C" fn alloc_device_buffer<T: BufferType>(
    buft: RawBufferType,
    size: usize,
) -> *mut sys::ggml_backend_buffer {
    let allocate = |state: &BufferTypeState| {
        let buffer = state.value::<T>().allocate(size)?;
        if FAKE_BASE.checked_add(size).is_none() {
            return Err(Error::OutOfMemory(format!("{size} bytes, which is more than ggml can address in one buffer")));
        }
        Ok(BufferState::new(state.guard, state.device, std::ptr::without_provenance_mut(FAKE_BASE), size, buffer))
    };
    // SAFETY: ggml calls this slot only on a buffer type whose vtable holds it, and only `publish` builds such buffer
    // types.
    unsafe { BufferTypeState::alloc(buft, allocate) }
}

/// # Safety
/// `buft` is a buffer type that [`BufferTypeSource::publish`] created for a `T`.
unsafe extern "C" fn alloc_host_buffer<T: HostBufferType>(
    buft: RawBufferType,
    size: usize,
) -> *mut sys::ggml_backend_buffer {
    let allocate = |state: &BufferTypeState| {
        let buffer = HostBuffer::new(state.value::<T>().allocate(size)?, size)?;
        // The buffer names no device, so that streams do not queue transfers to it as if it were device memory.
        Ok(BufferState::new(state.guard, null_mut(), buffer.start().cast(), size, buffer))
    };
    // SAFETY: ggml calls this slot only on a buffer type whose vtable holds it, and only `publish` builds such buffer
    // types.
    unsafe { BufferTypeState::alloc(buft, allocate) }
}
