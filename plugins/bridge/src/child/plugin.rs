//! The real plugin: its devices and buffer types, and the questions that need no memory.

use super::tensors::Tensors;
use crate::protocol::{Answer, BufferTypeInfo, Checked, Description, DeviceInfo, Storage, Support};
use crate::translate;
use ggml_plugin_sdk::Core;
use ggml_plugin_sdk::abi::sys::{self, ggml_backend_buffer_type, ggml_backend_device, ggml_backend_reg};
use ggml_plugin_sdk::abi::{Api, c_text, function_table, procs};
use std::ffi::c_char;

function_table! {
    /// The core's functions that the SDK's table lacks.
    pub struct MoreApi {
        fn ggml_set_name(*mut sys::ggml_tensor, *const c_char) -> *mut sys::ggml_tensor;
        fn ggml_backend_reg_name(*mut ggml_backend_reg) -> *const c_char;
        fn ggml_backend_buffer_init_tensor(*mut sys::ggml_backend_buffer, *mut sys::ggml_tensor) -> sys::ggml_status;
    }
}

/// Every pointer here is valid for as long as the process lives.
pub struct Plugin {
    pub core: &'static Core,
    pub api: &'static Api,
    pub more: MoreApi,
    pub reg: *mut ggml_backend_reg,
    pub devices: Vec<*mut ggml_backend_device>,
    pub buffer_types: Vec<*mut ggml_backend_buffer_type>,
    pub description: Description,
}

impl Plugin {
    /// # Safety
    /// `reg` and `devices` belong to a plugin that was started in `core`, and live as long as the process.
    pub unsafe fn new(
        core: &'static Core,
        reg: *mut ggml_backend_reg,
        devices: Vec<*mut ggml_backend_device>,
    ) -> Checked<Self> {
        // SAFETY: the functions have these signatures in every release, and the caller passes a live registry entry.
        unsafe {
            let more = MoreApi::load(core.module()).map_err(|name| format!("the core lacks {name}"))?;
            let description = Description {
                backend: text((more.ggml_backend_reg_name)(reg)),
                features: features(reg),
                takes_thread_count: procs::SET_N_THREADS.lookup(reg).is_some(),
                takes_abort_callback: procs::SET_ABORT_CALLBACK.lookup(reg).is_some(),
                dialect: translate::describe(core),
                ..Description::default()
            };
            let mut plugin = Self { core, api: core.api(), more, reg, devices, buffer_types: Vec::new(), description };
            (0..plugin.devices.len()).for_each(|index| plugin.describe_device(index));
            Ok(plugin)
        }
    }

    fn describe_device(&mut self, index: usize) {
        let (api, device, mut props) = (self.api, self.devices[index], sys::ggml_backend_dev_props::default());
        // SAFETY: the device is live, its strings last as long as it does, and its list of extra types ends with NULL.
        unsafe {
            (api.ggml_backend_dev_get_props)(device, &mut props);
            self.description.devices.push(DeviceInfo {
                name: text((api.ggml_backend_dev_name)(device)),
                description: text((api.ggml_backend_dev_description)(device)),
                device_type: (api.ggml_backend_dev_type)(device),
                id: (!props.device_id.is_null()).then(|| text(props.device_id)),
                has_events: props.caps.events,
                buffer_type: self.buffer_types.len(),
            });
            // llama.cpp itself uploads a tensor in pieces to a device that has these three.
            let takes_pieces = props.caps.r#async && props.caps.host_buffer && props.caps.events;
            self.describe_buffer_type(index, (api.ggml_backend_dev_buffer_type)(device), takes_pieces);
            let extras = procs::EXTRA_BUFFER_TYPES.lookup(self.reg).map(|list| list(device));
            let extras =
                extras.filter(|list| !list.is_null()).into_iter().flat_map(|list| (0..).map(move |at| *list.add(at)));
            extras
                .take_while(|extra| !extra.is_null())
                .for_each(|extra| self.describe_buffer_type(index, extra, false));
        }
    }

    /// # Safety
    /// `raw` is one of the plugin's buffer types.
    unsafe fn describe_buffer_type(&mut self, device: usize, raw: *mut ggml_backend_buffer_type, takes_pieces: bool) {
        let api = self.api;
        self.buffer_types.push(raw);
        // SAFETY: the caller passes a buffer type, which is never freed.
        self.description.buffer_types.push(unsafe {
            let storage = match () {
                () if raw == (api.ggml_backend_cpu_buffer_type)() => Storage::System,
                () if takes_pieces || (api.ggml_backend_buft_is_host)(raw) => Storage::Linear,
                () => Storage::Opaque,
            };
            BufferTypeInfo {
                name: text((api.ggml_backend_buft_name)(raw)),
                device,
                alignment: (api.ggml_backend_buft_get_alignment)(raw),
                max_size: (api.ggml_backend_buft_get_max_size)(raw),
                storage,
            }
        });
    }

    pub fn memory(&self, device: usize) -> Answer {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the device is live, and both pointers are writable.
        unsafe { (self.api.ggml_backend_dev_memory)(self.devices[device], &mut free, &mut total) };
        Answer::Memory { free, total }
    }

    /// Asks the buffer type and its device about the first of the tensors.
    pub fn ask(&self, buffer_type: usize, tensors: &Tensors) -> Support {
        let (api, tensor) = (self.api, tensors.get(0));
        let device = self.devices[self.description.buffer_types[buffer_type].device];
        // SAFETY: the device, the buffer type and the tensors are live.
        unsafe {
            let is_leaf = (*tensor).op == 0;
            if !is_leaf && !(api.ggml_backend_dev_supports_op)(device, tensor) {
                return Support::default();
            }
            Support {
                is_supported: true,
                is_worth_offloading: !is_leaf && (api.ggml_backend_dev_offload_op)(device, tensor),
                alloc_size: (api.ggml_backend_buft_get_alloc_size)(self.buffer_types[buffer_type], tensor),
            }
        }
    }
}

/// # Safety
/// `text` is NULL or a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller passes NULL or a C string.
    unsafe { c_text(text) }.to_string_lossy().into()
}

/// # Safety
/// `reg` is a live registry entry.
unsafe fn features(reg: *mut ggml_backend_reg) -> Vec<(String, String)> {
    // SAFETY: a backend's list of features ends with a NULL name, and holds C strings.
    unsafe {
        let list = procs::FEATURES.lookup(reg).map(|features| features(reg)).filter(|list| !list.is_null());
        let entries = list.into_iter().flat_map(|list| (0..).map(move |index| *list.add(index)));
        entries.take_while(|entry| !entry.name.is_null()).map(|entry| (text(entry.name), text(entry.value))).collect()
    }
}
