//! ggml's public functions for loading and listing backends. Their signatures are the same in every release and fork
//! that has them, whatever its vtables look like.

use super::SeenDevice;
use super::message::Registered;
use crate::ggml::runtime::text;
use crate::limits;
use ggml_plugin_abi::sys::{ggml_backend_dev_props, ggml_backend_device, ggml_backend_feature, ggml_backend_reg};
use ggml_plugin_abi::{DeviceType, Module, function_table};
use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;

pub type Entry = *mut ggml_backend_reg;
type Device = *mut ggml_backend_device;

function_table! {
    struct RegistryFunctions {
        fn ggml_backend_reg_count() -> usize;
        fn ggml_backend_reg_get(usize) -> Entry;
    }
}

function_table! {
    struct CoreFunctions {
        fn ggml_backend_reg_name(Entry) -> *const c_char;
        fn ggml_backend_reg_dev_count(Entry) -> usize;
        fn ggml_backend_reg_dev_get(Entry, usize) -> Device;
        fn ggml_backend_reg_get_proc_address(Entry, *const c_char) -> *mut c_void;
        fn ggml_backend_dev_name(Device) -> *const c_char;
        fn ggml_backend_dev_description(Device) -> *const c_char;
        fn ggml_backend_dev_type(Device) -> c_int;
        fn ggml_backend_dev_memory(Device, *mut usize, *mut usize);
        fn ggml_backend_dev_get_props(Device, *mut ggml_backend_dev_props);
    }
}

/// ggml's own registry library, which stays loaded.
pub struct Registry {
    pub module: &'static Module,
    functions: RegistryFunctions,
}

impl Registry {
    /// # Safety
    /// `module` must be ggml's registry library, and the backends that it links and finds must be trusted.
    pub unsafe fn of(module: Module) -> Result<Self, String> {
        let module = Box::leak(Box::new(module));
        // SAFETY: the caller guarantees that `module` is ggml's registry library, and that it is never closed.
        let functions = unsafe { RegistryFunctions::load(module) }.map_err(|name| lacks(module, name))?;
        Ok(Self { module, functions })
    }

    /// The registered backends. The first call starts those that the library links.
    pub fn entries(&self) -> Vec<Entry> {
        let RegistryFunctions { ggml_backend_reg_count: count, ggml_backend_reg_get: get } = self.functions;
        // SAFETY: each index is below the count.
        unsafe { (0..count()).map(|index| get(index)).filter(|entry| !entry.is_null()).collect() }
    }

    /// Searches a folder, or the default places.
    pub fn load_all(&self, folder: Option<&Path>) {
        self.call(c"ggml_backend_load_all_from_path", folder);
    }

    pub fn load(&self, file: &Path) {
        self.call(c"ggml_backend_load", Some(file));
    }

    /// Calls one of the loading functions, unless the release is too old to have it.
    fn call(&self, name: &std::ffi::CStr, path: Option<&Path>) {
        let path = path.and_then(|path| CString::new(path.as_os_str().as_encoded_bytes()).ok());
        // SAFETY: both functions take a C string, the first also NULL, and a caller may ignore their results.
        unsafe {
            if let Some(load) = self.module.function::<unsafe extern "C-unwind" fn(*const c_char)>(name) {
                load(path.as_ref().map_or(std::ptr::null(), |path| path.as_ptr()));
            }
        }
    }
}

/// The core's functions that describe backends and devices.
pub struct Queries(CoreFunctions);

impl Queries {
    /// # Safety
    /// `core` must be a ggml core. It stays loaded.
    pub unsafe fn of(core: Module) -> Result<Self, String> {
        // SAFETY: the caller guarantees a core, which is not closed below.
        let functions = unsafe { CoreFunctions::load(&core) }.map_err(|name| lacks(&core, name));
        core.keep_loaded();
        functions.map(Self)
    }

    /// # Safety
    /// `entry` must be a started backend of this core. `is_known_release` must be true only if the core's structs are
    /// those of a supported release.
    pub unsafe fn describe(&self, entry: Entry, is_linked: bool, is_known_release: bool) -> Registered {
        // SAFETY: the caller guarantees a backend. Its second word is one of its own functions in every release.
        unsafe {
            let name = text((self.0.ggml_backend_reg_name)(entry)).unwrap_or_default();
            let code = (*entry).iface.get_name.and_then(|function| Module::containing(function as *const c_void));
            let devices = self.devices(entry).map(|device| self.device(device, &name, is_known_release)).collect();
            Registered {
                file: code.map(|code| code.path().into()),
                features: self.features(entry),
                name,
                is_linked,
                devices,
            }
        }
    }

    /// # Safety
    /// `entry` must be a started backend of this core.
    pub unsafe fn has_gpu(&self, entry: Entry) -> bool {
        // SAFETY: the caller guarantees a backend, whose devices these are.
        let type_of = |device| DeviceType::from_raw(unsafe { (self.0.ggml_backend_dev_type)(device) });
        // SAFETY: likewise.
        unsafe { self.devices(entry) }
            .any(|it| matches!(type_of(it), Some(DeviceType::Gpu | DeviceType::IntegratedGpu)))
    }

    /// # Safety
    /// `entry` must be a started backend of this core.
    unsafe fn devices(&self, entry: Entry) -> impl Iterator<Item = Device> {
        // SAFETY: the caller guarantees a backend, and each index is below its count.
        unsafe {
            let count = (self.0.ggml_backend_reg_dev_count)(entry).min(limits::DEVICES);
            (0..count).map(move |index| (self.0.ggml_backend_reg_dev_get)(entry, index))
        }
    }

    /// # Safety
    /// As for [`describe`](Self::describe), for a device of that backend.
    unsafe fn device(&self, device: Device, backend: &str, is_known_release: bool) -> SeenDevice {
        let (mut memory_free, mut memory_total, mut properties) = (0, 0, ggml_backend_dev_props::default());
        // SAFETY: the caller guarantees a device. Forks have longer properties, so only a known release fills ours.
        unsafe {
            (self.0.ggml_backend_dev_memory)(device, &mut memory_free, &mut memory_total);
            if is_known_release {
                (self.0.ggml_backend_dev_get_props)(device, &mut properties);
            }
            let device_type = match DeviceType::from_raw((self.0.ggml_backend_dev_type)(device)) {
                // Before 0.9.4 accelerators had the number that integrated GPUs have now.
                Some(DeviceType::IntegratedGpu) if backend == "BLAS" => DeviceType::Accelerator,
                other => other.unwrap_or(DeviceType::Accelerator),
            };
            SeenDevice {
                name: text((self.0.ggml_backend_dev_name)(device)).unwrap_or_default(),
                description: text((self.0.ggml_backend_dev_description)(device)).unwrap_or_default(),
                device_type: device_type.name().into(),
                backend: backend.into(),
                plugin: None,
                device_id: text(properties.device_id),
                memory_total,
                memory_free,
            }
        }
    }

    /// # Safety
    /// `entry` must be a started backend of this core.
    unsafe fn features(&self, entry: Entry) -> Vec<(String, String)> {
        type Features = unsafe extern "C-unwind" fn(Entry) -> *const ggml_backend_feature;
        // SAFETY: ggml defines this extension with that signature. Its list ends with a NULL name.
        unsafe {
            let function = (self.0.ggml_backend_reg_get_proc_address)(entry, c"ggml_backend_get_features".as_ptr());
            let list = std::mem::transmute::<*mut c_void, Option<Features>>(function).map(|features| features(entry));
            let Some(list) = list.filter(|list| !list.is_null()) else { return Vec::new() };
            let features = (0..limits::FEATURES).map(|index| *list.add(index));
            features.map_while(|feature| Some((text(feature.name)?, text(feature.value).unwrap_or_default()))).collect()
        }
    }
}

fn lacks(module: &Module, function: &str) -> String {
    format!("{} lacks {function}", module.path().display())
}
