//! Checking and describing what a plugin registers, before anything relies on it.

use super::slots::{self, OptionalSlots};
use super::{CurrentDevice, Event, Observer, Stage, failed, for_each_device, guard, release};
use crate::limits;
use crate::loader::report::named_caps;
use crate::verdict::Refusal;
use crate::{Backend, Device};
use ggml_plugin_abi::sys::{ggml_backend_dev_props, ggml_backend_device, ggml_backend_feature, ggml_backend_reg};
use ggml_plugin_abi::{Core, DeviceType, procs};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};

/// The extensions that applications ask for.
const EXTENSIONS: [&CStr; 9] = [
    procs::SET_N_THREADS.name,
    procs::SET_ABORT_CALLBACK.name,
    procs::THREADPOOL_NEW.name,
    procs::THREADPOOL_FREE.name,
    procs::SET_THREADPOOL.name,
    procs::EXTRA_BUFFER_TYPES.name,
    procs::FEATURES.name,
    c"ggml_backend_split_buffer_type",
    c"ggml_backend_rpc_add_server",
];

/// What a started backend says about itself and its devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Survey {
    pub backend: String,
    /// It was built with the Rust SDK.
    pub rust_sdk: bool,
    pub devices: Vec<DeviceSurvey>,
    pub features: Vec<(String, String)>,
    pub extensions: Vec<String>,
    pub optional_slots: Vec<OptionalSlots>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceSurvey {
    pub name: String,
    pub description: String,
    pub r#type: String,
    pub device_id: Option<String>,
    pub memory_total: usize,
    pub memory_free: usize,
    pub caps: BTreeMap<String, bool>,
    pub buffer_type: String,
}

type Entry = *mut ggml_backend_reg;

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_backend_reg_name(Entry) -> *const c_char;
        fn ggml_backend_reg_dev_count(Entry) -> usize;
        fn ggml_backend_reg_dev_get(Entry, usize) -> *mut ggml_backend_device;
    }
}

/// Checks that a registry entry and its devices have what the safe handles rely on, and wraps the entry. The devices
/// whose indices are in `dropped` are skipped.
///
/// # Safety
/// `raw` must point to a registry entry, of any ggml release, whose library stays loaded.
pub unsafe fn check_registry(
    core: &'static Core,
    raw: Entry,
    dropped: &[usize],
    notify: Observer,
) -> Result<Backend, Refusal> {
    // SAFETY: `api_version` comes first in every release, and the rest is read only if it matches the core's. Each slot
    // is called only after it was found non-NULL.
    unsafe {
        let (theirs, ours) = ((*raw).api_version, core.api_version());
        if theirs != ours {
            let (version, likely) = (core.version(), release::by_api_version(theirs));
            let reason = format!("its api_version is {theirs}, and ggml {version} needs {ours}: it is from {likely}");
            return Err(Refusal::foreign(reason));
        }
        slots::registry(&*raw)?;
        let functions =
            Functions::load(core.module()).map_err(|name| Refusal::foreign(format!("the core lacks {name}")))?;
        guard(Stage::Devices, || {
            required_text("its name (get_name)", (functions.ggml_backend_reg_name)(raw))?;
            let count = (functions.ggml_backend_reg_dev_count)(raw);
            if count > limits::DEVICES {
                return Err(Refusal::malformed(format!(
                    "it has {count} devices, over the limit of {}",
                    limits::DEVICES
                )));
            }
            for index in (0..count).filter(|index| !dropped.contains(index)) {
                notify(Event::Device(Some(CurrentDevice { index, count, name: None })));
                let device = (functions.ggml_backend_reg_dev_get)(raw, index);
                if device.is_null() {
                    return Err(Refusal::malformed(format!("its device {index} is NULL (get_device)")));
                }
                check_device(core, device)?;
            }
            notify(Event::Device(None));
            Ok(())
        })??;
        Backend::without_devices(core, raw, dropped).map_err(|error| failed(&Stage::Devices, error))
    }
}

/// Checks that a device has its required slots, a registry entry, valid names and a known type.
///
/// # Safety
/// `raw` must point to a live device of a plugin that has the core's `api_version`.
pub unsafe fn check_device(core: &'static Core, raw: *mut ggml_backend_device) -> Result<(), Refusal> {
    let api = core.api();
    // SAFETY: the device is live and has the core's layout. Each slot is called only after it was found non-NULL.
    guard(Stage::Devices, || unsafe {
        slots::device(&*raw)?;
        let entry = (*raw).reg.as_ref().ok_or_else(|| Refusal::malformed("a device's registry entry (reg) is NULL"))?;
        slots::registry(entry)?;
        required_text("a device's name (get_name)", (api.ggml_backend_dev_name)(raw))?;
        required_text("a device's description (get_description)", (api.ggml_backend_dev_description)(raw))?;
        // With room for the fields that a later release may append.
        let mut props = [ggml_backend_dev_props::default(); 4];
        (api.ggml_backend_dev_get_props)(raw, props.as_mut_ptr());
        text("a device's id", props[0].device_id)?;
        match (api.ggml_backend_dev_type)(raw) {
            kind if DeviceType::from_raw(kind).is_some() => Ok(()),
            kind => Err(Refusal::malformed(format!("a device's type (get_type) is {kind}, which is unknown"))),
        }
    })?
}

impl Survey {
    pub fn of(backend: &Backend, rust_sdk: bool, notify: Observer) -> Result<Self, Refusal> {
        let failed = |error| failed(&Stage::Devices, error);
        let mut survey = Self { backend: backend.name().into(), rust_sdk, ..Self::default() };
        // SAFETY: a `Backend`'s registry entry lives as long as the process.
        survey.optional_slots.push(slots::registry(unsafe { &*backend.as_raw() })?);
        for_each_device(backend, notify, |device, _| survey.add_device(device))?;
        for name in EXTENSIONS {
            let Some(address) = backend.proc_address(name).map_err(failed)? else { continue };
            survey.extensions.push(name.to_string_lossy().into_owned());
            if name == procs::FEATURES.name {
                // SAFETY: the backend returned this address for the name of `procs::FEATURES`.
                survey.features = unsafe { features(backend, address.as_ptr()) }?;
            }
        }
        Ok(survey)
    }

    fn add_device(&mut self, device: &Device) -> Result<(), Refusal> {
        let (core, raw) = (device.core(), device.as_raw());
        // SAFETY: the device has passed `check_device`. Its buffer type is used only after it was found non-NULL, and
        // is asked for its name only after that slot was too.
        let (slots, buffer_type) = guard(Stage::Devices, || unsafe {
            let buffer_type = (core.api().ggml_backend_dev_buffer_type)(raw);
            if buffer_type.is_null() {
                return Err(Refusal::malformed("a device's buffer type (get_buffer_type) is NULL"));
            }
            let slots = [slots::device(&*raw)?, slots::buffer_type(core.layout(), buffer_type)?];
            let name = (core.api().ggml_backend_buft_name)(buffer_type);
            Ok((slots, required_text("a buffer type's name (get_name)", name)?))
        })??;
        if self.devices.is_empty() {
            self.optional_slots.extend(slots);
        }
        let memory = device.memory().map_err(|error| failed(&Stage::Devices, error))?;
        self.devices.push(DeviceSurvey {
            name: device.name().into(),
            description: device.description().into(),
            r#type: device.device_type().to_string(),
            device_id: device.id().map(Into::into),
            memory_total: memory.total,
            memory_free: memory.free,
            caps: named_caps(device.caps()).map(|(name, has)| (name.into(), has)).into(),
            buffer_type,
        });
        Ok(())
    }
}

/// Reads a backend's list of features.
///
/// # Safety
/// `list` must be the function that this backend returned for [`procs::FEATURES`].
unsafe fn features(backend: &Backend, list: *mut c_void) -> Result<Vec<(String, String)>, Refusal> {
    type List = unsafe extern "C-unwind" fn(Entry) -> *mut ggml_backend_feature;
    // SAFETY: `List` is that extension's signature. It returns NULL or an array of C string pairs, and reading stops at
    // the NULL name that ends the array.
    guard(Stage::Devices, || unsafe {
        let first = std::mem::transmute::<*mut c_void, List>(list)(backend.as_raw());
        let mut features = Vec::new();
        while let Some(feature) = first.wrapping_add(features.len()).as_ref()
            && let Some(name) = text("a feature's name", feature.name)?
        {
            if features.len() == limits::FEATURES {
                return Err(Refusal::malformed(format!("it has more than the limit of {} features", limits::FEATURES)));
            }
            features.push((name, text("a feature's value", feature.value)?.unwrap_or_default()));
        }
        Ok(features)
    })?
}

/// Copies a plugin's string, and refuses one that is longer than the limit.
///
/// # Safety
/// `text` must be NULL or a C string.
unsafe fn text(what: &str, text: *const c_char) -> Result<Option<String>, Refusal> {
    // SAFETY: `text` is NULL or a C string, and `strnlen` is not called for NULL.
    unsafe {
        if !text.is_null() && libc::strnlen(text, limits::NAME_BYTES + 1) > limits::NAME_BYTES {
            return Err(Refusal::malformed(format!("{what} is longer than the limit of {} bytes", limits::NAME_BYTES)));
        }
        Ok(crate::ggml::runtime::text(text))
    }
}

/// Like [`text`], but also refuses NULL.
///
/// # Safety
/// `value` must be NULL or a C string.
unsafe fn required_text(what: &str, value: *const c_char) -> Result<String, Refusal> {
    // SAFETY: `value` is NULL or a C string, which is all that `text` needs.
    unsafe { text(what, value) }?.ok_or_else(|| Refusal::malformed(format!("{what} is NULL")))
}
