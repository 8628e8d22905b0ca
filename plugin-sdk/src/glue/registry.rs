//! The C slots of the registry entry, including `get_proc_address`.

use super::device::{self, DeviceCommon};
use super::guard::Guard;
use super::{buffer_type, c_string};
use crate::{Backend, Core, Diagnostics, ProcAddress, Result};
use ggml_plugin_abi::diagnostics::{EXTENSION, Extension, Source};
use ggml_plugin_abi::procs::{self, Proc};
use ggml_plugin_abi::{Module, sys};
use std::ffi::{CStr, CString, c_char, c_void};
use std::ptr::{NonNull, null, null_mut};

/// The methods of [`Backend`] that the registry calls after start-up, in a form that works as a trait object.
trait AnyBackend {
    fn proc_address(&self, name: &CStr) -> Option<ProcAddress>;
    fn diagnose(&self, diagnostics: &mut Diagnostics);
}

impl<B: Backend> AnyBackend for B {
    fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        Backend::proc_address(self, name)
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        Backend::diagnose(self, diagnostics);
    }
}

/// The functions that `get_proc_address` returns, by name.
#[derive(Default)]
pub struct Procs(Vec<(&'static CStr, *mut c_void)>);

impl Procs {
    /// The functions that a backend offers before its devices have declared any.
    fn standard(has_features: bool) -> Self {
        let mut procs = Self::default();
        procs.add(EXTENSION, diagnostics_extension);
        procs.add(procs::SET_REGISTERED_SECOND, device::set_registered_second);
        if has_features {
            procs.add(procs::FEATURES, get_features);
        }
        procs
    }

    pub fn add<F: Copy>(&mut self, proc: Proc<F>, function: F) {
        // SAFETY: `Proc::new` checked that `F` has a pointer's size.
        self.0.push((proc.name, unsafe { std::mem::transmute_copy(&function) }));
    }
}

/// What the `context` field of one of our registry entries points to.
pub struct RegistryState {
    core: &'static Core,
    name: CString,
    guard: Guard,
    backend: Box<dyn AnyBackend>,
    devices: Vec<&'static DeviceCommon>,
    procs: Procs,
    features: Vec<sys::ggml_backend_feature>,
}

/// Creates a registry entry from a backend value. Each call creates a new entry, which suits tests. The entry is never
/// freed.
///
/// This function catches no panics: a panic in [`Backend::devices`] or a similar method reaches the caller.
pub fn register<B: Backend>(core: &'static Core, backend: B) -> Result<NonNull<sys::ggml_backend_reg>> {
    let (name, devices, features) = (backend.name(), backend.devices()?, backend.features());
    let reg = allocate_entry(core);
    let guard = Guard::new(&name);
    let mut procs = Procs::standard(!features.is_empty());
    let register = |device| device::register(core, reg, guid(B::NAME), &guard, &mut procs, device);
    let devices = devices.into_iter().map(register).collect::<Result<Vec<_>>>()?;
    if devices.iter().any(|device| device.has_extra_buffer_types()) {
        procs.add(procs::EXTRA_BUFFER_TYPES, device::get_extra_buffer_types);
        procs.add(procs::BUFFER_TYPE_USES, buffer_type::get_uses);
    }

    let features = leak_features(&features);
    let state =
        RegistryState { core, name: c_string(&name), guard, backend: Box::new(backend), devices, procs, features };
    // SAFETY: `reg` comes from a `Box`, so it is not NULL, and it has not been given to ggml yet.
    unsafe {
        (*reg).context = Box::into_raw(Box::new(state)).cast();
        Ok(NonNull::new_unchecked(reg))
    }
}

/// Allocates a registry entry whose context is still NULL. The devices need its address before the context can exist.
fn allocate_entry(core: &Core) -> *mut sys::ggml_backend_reg {
    let iface = sys::ggml_backend_reg_i {
        get_name: Some(get_name),
        get_device_count: Some(get_device_count),
        get_device: Some(get_device),
        get_proc_address: Some(get_proc_address),
    };
    Box::into_raw(Box::new(sys::ggml_backend_reg { api_version: core.api_version(), iface, context: null_mut() }))
}

/// Converts features to the NULL-terminated list of `ggml_backend_get_features`, whose strings are never freed.
fn leak_features(features: &[(String, String)]) -> Vec<sys::ggml_backend_feature> {
    let text = |text: &String| c_string(text).into_raw().cast_const();
    let features =
        features.iter().map(|(name, value)| sys::ggml_backend_feature { name: text(name), value: text(value) });
    features.chain([sys::ggml_backend_feature { name: null(), value: null() }]).collect()
}

/// The 16-byte GUID by which ggml tells one backend's streams from another's: the 128-bit FNV-1a hash of the backend's
/// name.
pub fn guid(name: &str) -> sys::ggml_guid {
    let step = |hash: u128, byte| (hash ^ u128::from(byte)).wrapping_mul((1 << 88) + 0x13b);
    name.bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, step).to_le_bytes()
}

/// Switches each device to its second name if ggml's own registry in this process already has a device of the same
/// type.
pub fn name_devices_after_stock_registry(reg: NonNull<sys::ggml_backend_reg>) {
    type ByType = unsafe extern "C" fn(std::ffi::c_int) -> *mut sys::ggml_backend_device;
    // SAFETY: the only caller, `entry::init`, passes the entry that `register` has just returned.
    let state = unsafe { RegistryState::of(reg.as_ptr()) };
    for device in state.devices.iter().filter(|device| device.has_second_name()) {
        let mut registries =
            Module::loaded().into_iter().filter(|module| state.core.is_linked_by(module) != Some(false));
        // The executable is listed first and searches the global scope, so a preloaded registry wins here as it does
        // for the application.
        // SAFETY: the function has this signature in every release, and the module is open during the call.
        let taken = registries.find_map(|module| unsafe {
            Some(!module.function::<ByType>(c"ggml_backend_dev_by_type")?(device.device_type.to_raw()).is_null())
        });
        device.set_registered_second(taken.unwrap_or(false));
    }
}

impl RegistryState {
    /// # Safety
    /// `reg` is a registry entry that [`register`] created.
    pub unsafe fn of(reg: *mut sys::ggml_backend_reg) -> &'static Self {
        // SAFETY: the caller guarantees that `register` created the entry, so its context is a leaked `RegistryState`.
        unsafe { &*(*reg).context.cast() }
    }

    pub fn diagnostics(&self) -> Diagnostics {
        let mut diagnostics = Diagnostics::default();
        let _ = self.guard.call("diagnose", || {
            self.backend.diagnose(&mut diagnostics);
            Ok(())
        });
        diagnostics.layout = self.core.layout().to_string();
        diagnostics.last_error = self.guard.last_error();
        diagnostics
    }
}

impl Source for RegistryState {
    unsafe fn diagnostics(reg: *mut sys::ggml_backend_reg) -> Diagnostics {
        // SAFETY: the caller passes the entry that offered this extension, and only entries from `register` offer it.
        unsafe { Self::of(reg) }.diagnostics()
    }
}

extern "C" fn diagnostics_extension() -> *const Extension {
    static TABLE: Extension = Extension::new::<RegistryState>();
    &TABLE
}

/// # Safety
/// `reg` is a registry entry that [`register`] created.
unsafe extern "C" fn get_name(reg: *mut sys::ggml_backend_reg) -> *const c_char {
    // SAFETY: ggml calls this slot only on a registry entry whose vtable holds it, and only `register` builds such
    // entries.
    let state = unsafe { RegistryState::of(reg) };
    // A backend that has the same name as one of its devices follows that device to its second name, so that a lookup
    // by name stays unambiguous.
    let same_name = state.devices.iter().find(|device| device.first_name == state.name);
    same_name.map_or(state.name.as_c_str(), |device| device.name()).as_ptr()
}

/// # Safety
/// `reg` is a registry entry that [`register`] created.
unsafe extern "C" fn get_device_count(reg: *mut sys::ggml_backend_reg) -> usize {
    // SAFETY: ggml calls this slot only on a registry entry whose vtable holds it, and only `register` builds such
    // entries.
    unsafe { RegistryState::of(reg) }.devices.len()
}

/// # Safety
/// `reg` is a registry entry that [`register`] created.
unsafe extern "C" fn get_device(reg: *mut sys::ggml_backend_reg, index: usize) -> *mut sys::ggml_backend_device {
    // SAFETY: ggml calls this slot only on a registry entry whose vtable holds it, and only `register` builds such
    // entries.
    unsafe { RegistryState::of(reg) }.devices.get(index).map_or(null_mut(), |device| device.raw)
}

/// Implements `ggml_backend_get_features`.
///
/// # Safety
/// `reg` is a registry entry that [`register`] created. The caller does not write to the list.
unsafe extern "C" fn get_features(reg: *mut sys::ggml_backend_reg) -> *mut sys::ggml_backend_feature {
    // SAFETY: applications pass the entry whose `get_proc_address` returned this function, and only read the list.
    unsafe { RegistryState::of(reg) }.features.as_ptr().cast_mut()
}

/// # Safety
/// `reg` is a registry entry that [`register`] created, and `name` is NULL or a C string.
unsafe extern "C" fn get_proc_address(reg: *mut sys::ggml_backend_reg, name: *const c_char) -> *mut c_void {
    if name.is_null() {
        return null_mut();
    }
    // SAFETY: ggml calls this slot only on a registry entry whose vtable holds it, and only `register` builds such
    // entries. `name` is not NULL, so it is a C string.
    let (state, name) = unsafe { (RegistryState::of(reg), CStr::from_ptr(name)) };
    if let Some(&(_, address)) = state.procs.0.iter().find(|(known, _)| *known == name) {
        return address;
    }
    let own = state.guard.call("get_proc_address", || Ok(state.backend.proc_address(name)));
    own.ok().flatten().map_or(null_mut(), ProcAddress::as_raw)
}
