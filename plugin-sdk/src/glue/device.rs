//! The C slots of a device, which forward to a [`Device`].

use super::buffer::{self, BufferState};
use super::guard::Guard;
use super::registry::Procs;
use super::{Slots, c_string, stream, threads};
use crate::{BufferTypeRef, Core, Device, DeviceType, Error, ImportHostMemory, Memory, Node, Offload, Result, Tensor};
use ggml_plugin_abi::{Layout, sys};
use std::any::Any;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::{AtomicBool, Ordering};

type RawDevice = *mut sys::ggml_backend_device;
type RawBufferType = *mut sys::ggml_backend_buffer_type;

/// The alignment that the core's CPU buffers require of their base address.
pub const HOST_ALIGNMENT: usize = 32;

/// What the `context` field of one of our devices points to.
pub struct DeviceCommon {
    pub core: &'static Core,
    pub raw: RawDevice,
    pub guard: &'static Guard,
    pub guid: sys::ggml_guid,
    pub device_type: DeviceType,
    pub first_name: CString,
    pub stream_slots: sys::ggml_backend_i_b,
    second_name: Option<CString>,
    is_second: AtomicBool,
    description: CString,
    id: Option<CString>,
    caps: sys::ggml_backend_dev_caps,
    buffer_type: BufferTypeRef,
    host_buffer_type: Option<BufferTypeRef>,
    /// NULL-terminated, as `ggml_backend_dev_get_extra_bufts` returns it.
    extra_buffer_types: Vec<RawBufferType>,
    device: Box<dyn Any + Send + Sync>,
}

/// Creates the ggml device and its buffer types, none of which is ever freed.
pub fn register<D: Device>(
    core: &'static Core,
    reg: *mut sys::ggml_backend_reg,
    guid: sys::ggml_guid,
    backend_guard: &Guard,
    procs: &mut Procs,
    device: D,
) -> Result<&'static DeviceCommon> {
    let info = device.info();
    let slots = declared_slots(&device, info.device_type, procs);
    let caps = capabilities(&slots);

    let guard = &*Box::leak(Box::new(backend_guard.for_device(&info.name)));
    let raw = Box::into_raw(Box::new(sys::ggml_backend_device { iface: slots.device, reg, context: null_mut() }));
    let publish = |buffer_type: crate::AnyBufferType| buffer_type.0.publish(core, raw, guard);
    let buffer_type = publish(device.buffer_type())?;
    let extras = slots.extra_buffer_types.into_iter().map(|extra| Ok(publish(extra)?.as_raw()));
    let common = Box::leak(Box::new(DeviceCommon {
        core,
        raw,
        guard,
        guid,
        device_type: info.device_type,
        first_name: c_string(&info.name),
        stream_slots: slots.stream,
        second_name: info.second_name.as_deref().map(c_string),
        is_second: AtomicBool::new(false),
        description: c_string(&info.description),
        id: info.id.as_deref().map(c_string),
        caps,
        buffer_type,
        host_buffer_type: slots.host_buffer_type.map(publish).transpose()?,
        extra_buffer_types: extras.chain([Ok(null_mut())]).collect::<Result<_>>()?,
        device: Box::new(device),
    }));
    let common = &*common;
    // SAFETY: `raw` was allocated above and has not been given to ggml yet, so nothing else reads or writes it.
    unsafe { (*raw).context = std::ptr::from_ref(common).cast_mut().cast() };
    Ok(common)
}

/// Lets the device declare its optional slots, and adds the functions that it offers by name to `procs`.
fn declared_slots<D: Device>(device: &D, device_type: DeviceType, procs: &mut Procs) -> Slots<D> {
    let mut slots = Slots::new(std::mem::take(procs));
    device.declare(&mut slots);
    *procs = std::mem::take(&mut slots.procs);
    if device_type == DeviceType::Cpu {
        threads::offer_pools(procs);
    }
    slots
}

/// Derives the capabilities that ggml reports from the slots that the device has declared.
fn capabilities<D>(slots: &Slots<D>) -> sys::ggml_backend_dev_caps {
    sys::ggml_backend_dev_caps {
        r#async: slots.stream.set_tensor_async.is_some(),
        host_buffer: slots.host_buffer_type.is_some(),
        buffer_from_host_ptr: slots.device.buffer_from_host_ptr.is_some(),
        events: slots.device.event_new.is_some(),
        // Every device can load from a memory-mapped model, since `Buffer::write` accepts any memory.
        mmap_support: true,
    }
}

pub fn required_slots<D: Device>() -> sys::ggml_backend_device_i {
    sys::ggml_backend_device_i {
        get_name: Some(GET_NAME),
        get_description: Some(get_description),
        get_memory: Some(get_memory::<D>),
        get_type: Some(get_type),
        get_props: Some(get_props::<D>),
        init_backend: Some(init_backend::<D>),
        get_buffer_type: Some(get_buffer_type),
        supports_op: Some(supports_op::<D>),
        supports_buft: Some(supports_buft::<D>),
        ..Default::default()
    }
}

impl DeviceCommon {
    /// # Safety
    /// `device` is a device that [`register`] created.
    pub unsafe fn of(device: RawDevice) -> &'static Self {
        // SAFETY: the caller guarantees that `register` created the device, so its context is a leaked `DeviceCommon`.
        unsafe { &*(*device).context.cast() }
    }

    /// Returns `None` for another plugin's device, which a function from `get_proc_address` may be given.
    ///
    /// # Safety
    /// `device` is NULL or live.
    unsafe fn of_any(device: RawDevice) -> Option<&'static Self> {
        // SAFETY: the caller passes NULL or a live device, and only `register` creates devices with our `GET_NAME`
        // slot.
        unsafe { std::ptr::fn_addr_eq(device.as_ref()?.iface.get_name?, GET_NAME).then(|| Self::of(device)) }
    }

    /// The backend's own device value. Only slots that were instantiated for `D` call this, so the downcast succeeds.
    pub fn device<D: Device>(&self) -> &D {
        self.device.downcast_ref().expect("the slot was made for this device's type")
    }

    pub fn name(&self) -> &CStr {
        self.second_name.as_ref().filter(|_| self.is_second.load(Ordering::Relaxed)).unwrap_or(&self.first_name)
    }

    pub fn has_second_name(&self) -> bool {
        self.second_name.is_some()
    }

    pub fn set_registered_second(&self, second: bool) {
        self.is_second.store(second, Ordering::Relaxed);
    }

    pub fn has_extra_buffer_types(&self) -> bool {
        self.extra_buffer_types.len() > 1
    }

    fn memory<D: Device>(&self) -> Memory {
        self.guard.call("get_memory", || Ok(self.device::<D>().memory())).unwrap_or_default()
    }

    /// Decodes a node and passes it to `ask` under the guard. For a leaf or a view the answer is `without_work`, and
    /// after a panic it is `false`.
    ///
    /// # Safety
    /// `op` is NULL, or a tensor that is live during the call.
    unsafe fn ask(
        &self,
        callback: &str,
        op: *const sys::ggml_tensor,
        without_work: bool,
        ask: impl FnOnce(&Node<'_>) -> bool,
    ) -> bool {
        // SAFETY: the caller passes NULL or a live tensor, which is not used after this call.
        let Some(tensor) = (unsafe { Tensor::from_raw(self.core, op) }) else { return false };
        self.guard.call(callback, || Ok(Node::decode(tensor).map_or(without_work, |node| ask(&node)))).unwrap_or(false)
    }
}

/// The slot by which we recognise our own devices. The compiler may duplicate a function, so the static pins one
/// address.
static GET_NAME: unsafe extern "C" fn(RawDevice) -> *const c_char = get_name;

/// # Safety
/// `device` is a device that [`register`] created.
unsafe extern "C" fn get_name(device: RawDevice) -> *const c_char {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    unsafe { DeviceCommon::of(device) }.name().as_ptr()
}

/// # Safety
/// `device` is a device that [`register`] created.
unsafe extern "C" fn get_description(device: RawDevice) -> *const c_char {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    unsafe { DeviceCommon::of(device) }.description.as_ptr()
}

/// # Safety
/// `device` is a device that [`register`] created.
unsafe extern "C" fn get_type(device: RawDevice) -> c_int {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    let common = unsafe { DeviceCommon::of(device) };
    match common.device_type {
        // Cores of layout A have no meta device type.
        DeviceType::Meta if common.core.layout() == Layout::A => DeviceType::Gpu.to_raw(),
        device_type => device_type.to_raw(),
    }
}

/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `free` and `total` are writable.
unsafe extern "C" fn get_memory<D: Device>(device: RawDevice, free: *mut usize, total: *mut usize) {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    // ggml passes two writable pointers.
    unsafe {
        let memory = DeviceCommon::of(device).memory::<D>();
        free.write(memory.free);
        total.write(memory.total);
    }
}

/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `props` is writable.
unsafe extern "C" fn get_props<D: Device>(device: RawDevice, props: *mut sys::ggml_backend_dev_props) {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    // `props` is writable, and `Core` has checked that the core's struct has our size.
    unsafe {
        let common = DeviceCommon::of(device);
        let memory = common.memory::<D>();
        props.write(sys::ggml_backend_dev_props {
            name: common.name().as_ptr(),
            description: common.description.as_ptr(),
            memory_free: memory.free,
            memory_total: memory.total,
            r#type: get_type(device),
            device_id: common.id.as_ref().map_or(null(), |id| id.as_ptr()),
            caps: common.caps,
        });
    }
}

/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `params` is NULL or a C string.
unsafe extern "C" fn init_backend<D: Device>(device: RawDevice, params: *const c_char) -> *mut sys::ggml_backend {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    // ggml passes NULL or a C string as `params`.
    let (common, params) = unsafe { (DeviceCommon::of(device), (!params.is_null()).then(|| CStr::from_ptr(params))) };
    let params = params.map(CStr::to_string_lossy);
    let opened = common.guard.call("init_backend", || common.device::<D>().open_stream(params.as_deref()));
    opened.map_or(null_mut(), |opened| stream::publish::<D>(common, opened))
}

/// # Safety
/// `device` is a device that [`register`] created.
unsafe extern "C" fn get_buffer_type(device: RawDevice) -> RawBufferType {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    unsafe { DeviceCommon::of(device) }.buffer_type.as_raw()
}

/// # Safety
/// `device` is a device that [`register`] created.
pub unsafe extern "C" fn get_host_buffer_type(device: RawDevice) -> RawBufferType {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    unsafe { DeviceCommon::of(device) }.host_buffer_type.map_or(null_mut(), |host| host.as_raw())
}

/// Implements `ggml_backend_dev_get_extra_bufts`.
///
/// # Safety
/// `device` is NULL or a live device, of any backend. The caller does not write to the list.
pub unsafe extern "C" fn get_extra_buffer_types(device: RawDevice) -> *mut RawBufferType {
    // SAFETY: the application passes a live device, and `of_any` checks whether it is ours. Callers only read the list.
    unsafe { DeviceCommon::of_any(device) }.map_or(null_mut(), |common| common.extra_buffer_types.as_ptr().cast_mut())
}

/// Implements `ggml_backend_dev_set_registered_second`.
///
/// # Safety
/// `device` is NULL or a live device, of any backend.
pub unsafe extern "C" fn set_registered_second(device: RawDevice, second: bool) {
    // SAFETY: the host passes a live device, and `of_any` checks whether it is ours.
    if let Some(common) = unsafe { DeviceCommon::of_any(device) } {
        common.set_registered_second(second);
    }
}

/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `op` is NULL or live.
unsafe extern "C" fn supports_op<D: Device>(device: RawDevice, op: *const sys::ggml_tensor) -> bool {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    // ggml keeps the tensor live during the call.
    unsafe {
        let common = DeviceCommon::of(device);
        common.ask("supports_op", op, true, |node| common.device::<D>().supports(node))
    }
}

/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `op` is NULL or live.
pub unsafe extern "C" fn offload_op<D: Offload>(device: RawDevice, op: *const sys::ggml_tensor) -> bool {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    // ggml keeps the tensor live during the call.
    unsafe {
        let common = DeviceCommon::of(device);
        common.ask("offload_op", op, false, |node| common.device::<D>().wants(node))
    }
}

/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `buft` is NULL or a buffer type of any backend.
unsafe extern "C" fn supports_buft<D: Device>(device: RawDevice, buft: RawBufferType) -> bool {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    let common = unsafe { DeviceCommon::of(device) };
    // SAFETY: ggml passes a buffer type of this core, and never frees buffer types.
    let Some(other) = (unsafe { BufferTypeRef::from_raw(common.core, buft) }) else { return false };
    other == common.buffer_type
        || common.extra_buffer_types.contains(&buft)
        || (common.buffer_type.is_host() && other.is_host())
        || common.guard.call("supports_buft", || Ok(common.device::<D>().can_access(other))).unwrap_or(false)
}

/// Implements `buffer_from_host_ptr` with one of the core's own CPU buffers.
///
/// # Safety
/// `device` is a device that [`register`] created, and `memory` is valid for `size` bytes until the buffer is freed.
pub unsafe extern "C" fn wrap_host_memory(
    device: RawDevice,
    memory: *mut c_void,
    size: usize,
    _: usize,
) -> *mut sys::ggml_backend_buffer {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    let common = unsafe { DeviceCommon::of(device) };
    let wrapped = common.guard.call("buffer_from_host_ptr", || {
        if !memory.addr().is_multiple_of(HOST_ALIGNMENT) {
            return Err(Error::Failed(format!("{memory:p} is not aligned to {HOST_ALIGNMENT} bytes")));
        }
        // SAFETY: the application keeps the memory valid until it frees the buffer. The core aborts on a misaligned
        // pointer, which was ruled out above.
        Ok(unsafe { (common.core.api().ggml_backend_cpu_buffer_from_ptr)(memory, size) })
    });
    wrapped.unwrap_or(null_mut())
}

/// Implements `buffer_from_host_ptr` through [`ImportHostMemory`].
///
/// # Safety
/// `device` is a device that [`register`] created for a `D`, and `memory` is valid for `size` bytes until the buffer is
/// freed.
pub unsafe extern "C" fn import_host_memory<D: ImportHostMemory>(
    device: RawDevice,
    memory: *mut c_void,
    size: usize,
    max_tensor_size: usize,
) -> *mut sys::ggml_backend_buffer {
    // SAFETY: ggml calls this slot only on a device whose vtable holds it, and only `register` builds such devices.
    let common = unsafe { DeviceCommon::of(device) };
    let imported = common.guard.call("buffer_from_host_ptr", || {
        let start = NonNull::new(memory.cast::<u8>()).ok_or_else(|| Error::failed("the memory is NULL"))?;
        let buffer = common.device::<D>().import(NonNull::slice_from_raw_parts(start, size), max_tensor_size)?;
        // The buffer's base is the real address and not a fake one, because the application places tensors by their
        // addresses in its own memory.
        let state = BufferState::new(common.guard, common.raw, memory, size, buffer);
        Ok(state.publish(common.core, common.buffer_type, buffer::required_slots::<D::Buffer>()))
    });
    imported.unwrap_or(null_mut())
}
