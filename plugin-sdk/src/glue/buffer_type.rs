//! Buffer types.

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

/// What ggml takes for the start of every device buffer. It is aligned for any type, and on 64-bit systems it lies
/// outside the address space, so code that takes it for system memory faults at once.
const FAKE_BASE: usize = 1 << (usize::BITS - 9);

/// The optional slots of a buffer type and its buffers, for [`BufferType::declare`].
pub struct BufferSlots<T> {
    vtables: Vtables,
    of: PhantomData<fn(T)>,
}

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
    /// The largest buffer. ggml spreads a larger set of tensors over several.
    pub fn max_size(&mut self, bytes: usize) -> &mut Self {
        self.vtables.buffer_type.get_max_size = Some(get_max_size);
        self.vtables.max_size = bytes;
        self
    }

    /// `get_alloc_size`.
    pub fn alloc_size(&mut self) -> &mut Self
    where
        T: AllocSize,
    {
        self.vtables.buffer_type.get_alloc_size = Some(get_alloc_size::<T>);
        self
    }

    /// `init_tensor` and `reset`.
    pub fn init_tensor(&mut self) -> &mut Self
    where
        T::Buffer: InitTensor,
    {
        self.vtables.buffer.init_tensor = Some(buffer::init_tensor::<T::Buffer>);
        self.vtables.buffer.reset = Some(buffer::reset::<T::Buffer>);
        self
    }

    /// `cpy_tensor`.
    pub fn copy_tensor(&mut self) -> &mut Self
    where
        T::Buffer: CopyTensor,
    {
        self.vtables.buffer.cpy_tensor = Some(buffer::copy_tensor::<T::Buffer>);
        self
    }

    /// For an extra buffer type: an operation, such as `c"MUL_MAT"`, that reads weights of some types from it.
    /// `ggml-host check` tests each pair.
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

    pub fn publish(
        self,
        core: &'static Core,
        device: *mut sys::ggml_backend_device,
        guard: &'static Guard,
    ) -> Result<BufferTypeRef> {
        let raw = match self {
            Self::Foreign(foreign) => foreign.as_raw(),
            // SAFETY: it takes no argument.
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
        // SAFETY: each of the three fits the core and is never freed.
        unsafe { BufferTypeRef::from_raw(core, raw) }.ok_or_else(|| Error::failed("the core has no CPU buffer type"))
    }
}

/// A buffer type's context.
pub struct BufferTypeState {
    name: CString,
    alignment: usize,
    vtables: Box<Vtables>,
    device: *mut sys::ggml_backend_device,
    guard: &'static Guard,
    value: Box<dyn Any + Send + Sync>,
}

impl BufferTypeState {
    /// `None` for another plugin's buffer type.
    ///
    /// # Safety
    /// The buffer type is live and fits the core.
    pub unsafe fn of(core: &Core, buft: RawBufferType) -> Option<&'static Self> {
        // SAFETY: the caller's contract, and only our buffer types have this slot.
        unsafe {
            let (get_name, context) = layouts::buffer_type_parts(core, buft);
            std::ptr::fn_addr_eq(get_name?, GET_NAME).then(|| &*context.cast())
        }
    }

    /// # Safety
    /// `publish` made the buffer type.
    unsafe fn own(buft: RawBufferType) -> &'static Self {
        // SAFETY: the caller's contract.
        unsafe { &*layouts::buffer_type_parts(layouts::core(), buft).1.cast() }
    }

    pub fn downcast<T: 'static>(&self) -> Option<&T> {
        self.value.downcast_ref()
    }

    fn value<T: 'static>(&self) -> &T {
        self.downcast().expect("the slot was made for this buffer type")
    }

    /// # Safety
    /// `publish` made the buffer type.
    unsafe fn alloc(
        buft: RawBufferType,
        allocate: impl FnOnce(&Self) -> Result<BufferState>,
    ) -> *mut sys::ggml_backend_buffer {
        let core = layouts::core();
        // SAFETY: the caller's contract.
        let (state, buft) = unsafe { (Self::own(buft), BufferTypeRef::from_raw(core, buft)) };
        let buffer = state.guard.call("alloc_buffer", || allocate(state)).ok();
        buffer.zip(buft).map_or(null_mut(), |(buffer, buft)| buffer.publish(core, buft, state.vtables.buffer))
    }
}

/// One address for the function, however often it is compiled, so that it can mark our buffer types.
static GET_NAME: unsafe extern "C" fn(RawBufferType) -> *const c_char = get_name;

unsafe extern "C" fn get_name(buft: RawBufferType) -> *const c_char {
    // SAFETY: ggml's contract.
    unsafe { BufferTypeState::own(buft) }.name.as_ptr()
}

unsafe extern "C" fn get_alignment(buft: RawBufferType) -> usize {
    // SAFETY: ggml's contract.
    unsafe { BufferTypeState::own(buft) }.alignment
}

unsafe extern "C" fn get_max_size(buft: RawBufferType) -> usize {
    // SAFETY: ggml's contract.
    unsafe { BufferTypeState::own(buft) }.vtables.max_size
}

extern "C" fn is_host(_: RawBufferType) -> bool {
    true
}

pub unsafe extern "C" fn get_uses(buft: RawBufferType) -> *const BufferTypeUse {
    // SAFETY: the host passes a live buffer type, perhaps another plugin's.
    let state = unsafe { BufferTypeState::of(layouts::core(), buft) };
    state.map(|state| &state.vtables.uses).filter(|uses| uses.len() > 1).map_or(null(), Vec::as_ptr)
}

unsafe extern "C" fn get_alloc_size<T: AllocSize>(buft: RawBufferType, tensor: *const sys::ggml_tensor) -> usize {
    // SAFETY: ggml's contract.
    let (state, tensor) = unsafe { (BufferTypeState::own(buft), Tensor::from_raw(layouts::core(), tensor)) };
    let Some(tensor) = tensor else { return 0 };
    let size = state.guard.call_or_poison("get_alloc_size", || Ok(state.value::<T>().alloc_size(tensor)));
    size.unwrap_or(0).max(tensor.byte_len())
}

unsafe extern "C" fn alloc_device_buffer<T: BufferType>(
    buft: RawBufferType,
    size: usize,
) -> *mut sys::ggml_backend_buffer {
    let allocate = |state: &BufferTypeState| {
        let buffer = state.value::<T>().allocate(size)?;
        Ok(BufferState::new(state.guard, state.device, std::ptr::without_provenance_mut(FAKE_BASE), size, buffer))
    };
    // SAFETY: ggml's contract.
    unsafe { BufferTypeState::alloc(buft, allocate) }
}

unsafe extern "C" fn alloc_host_buffer<T: HostBufferType>(
    buft: RawBufferType,
    size: usize,
) -> *mut sys::ggml_backend_buffer {
    let allocate = |state: &BufferTypeState| {
        let buffer = HostBuffer::new(state.value::<T>().allocate(size)?, size)?;
        // No device: a stream cannot queue transfers to it as to its own memory.
        Ok(BufferState::new(state.guard, null_mut(), buffer.start().cast(), size, buffer))
    };
    // SAFETY: ggml's contract.
    unsafe { BufferTypeState::alloc(buft, allocate) }
}
