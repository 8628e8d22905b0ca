//! The host's report as C structs: the core, each plugin's verdict, the devices and the folders searched.

use crate::error::logged;
use crate::ggml_backend_dev_t;
use crate::host::HostHandle;
use crate::marshal::{Strings, free};
use ggml_host::{CoreReport, DeviceReport, PlaceReport, PluginReport, Report};
use std::ffi::{c_char, c_int};

/// A snapshot of a host's core, plugins and devices. Every pointer read from it is valid until the report is freed.
///
/// Its strings come from the plugins unchanged, so they may contain control characters. Only the JSON is escaped.
pub struct ggml_host_report {
    core: Option<ggml_host_core_info>,
    plugins: Vec<ggml_host_plugin_info>,
    devices: Vec<ggml_host_device_info>,
    places: Vec<ggml_host_place_info>,
    warnings: Vec<*const c_char>,
    json: *const c_char,
    _strings: Strings,
}

/// The ggml core (libggml-base) in use.
#[repr(C)]
pub struct ggml_host_core_info {
    /// The library's sizeof(ggml_host_core_info).
    pub struct_size: usize,
    /// The path of the core's library.
    pub path: *const c_char,
    /// The version that the core reports.
    pub version: *const c_char,
    /// The api_version that the core requires of a plugin.
    pub api_version: c_int,
    /// Why this core was chosen.
    pub chosen: *const c_char,
}

/// A plugin file that the loader considered, and the outcome.
#[repr(C)]
pub struct ggml_host_plugin_info {
    /// The library's sizeof(ggml_host_plugin_info).
    pub struct_size: usize,
    /// The plugin's path.
    pub path: *const c_char,
    /// The backend family in the file name: "cpu" for libggml-cpu-haswell.so.
    pub family: *const c_char,
    /// The variant in the file name: "haswell" for libggml-cpu-haswell.so. NULL if there is none.
    pub variant: *const c_char,
    /// "loaded", "outranked", "unsupported", "excluded", "incompatible", "broken", "crashed" or "timed-out".
    pub verdict: *const c_char,
    /// True if the file is faulty, rather than merely not needed on this machine.
    pub is_fault: bool,
    /// True if the plugin was tested in a child process first.
    pub probed: bool,
    /// True if the plugin exports ggml_backend_score and the loader got as far as calling it.
    pub has_score: bool,
    /// The result of ggml_backend_score, or 0.
    pub score: c_int,
    /// The plugin's api_version, or 0 if it was not initialized.
    pub api_version: c_int,
    /// The reason for the verdict. NULL if the verdict is "loaded", unless the plugin finds no device.
    pub reason: *const c_char,
    /// How to fix a fault, or NULL.
    pub advice: *const c_char,
}

/// One device.
#[repr(C)]
pub struct ggml_host_device_info {
    /// The library's sizeof(ggml_host_device_info).
    pub struct_size: usize,
    /// The device's handle, which remains valid after the report is freed.
    pub device: ggml_backend_dev_t,
    /// The name that the backend gives the device.
    pub name: *const c_char,
    /// A name that is unique within the host: `name`, or one with the variant added, such as "CPU-haswell".
    pub label: *const c_char,
    /// The hardware's name.
    pub description: *const c_char,
    /// "cpu", "gpu", "igpu", "accel" or "meta".
    pub r#type: *const c_char,
    /// The name of the device's backend.
    pub backend: *const c_char,
    /// The path of the plugin, or NULL for a backend that the application registered.
    pub plugin: *const c_char,
    /// An identifier of the hardware that is the same across backends, or NULL.
    pub device_id: *const c_char,
    /// The label of a higher-ranked device for the same hardware, or NULL.
    pub same_as: *const c_char,
    /// Total memory in bytes, or 0 if the device does not report it.
    pub memory_total: usize,
    /// Free memory in bytes.
    pub memory_free: usize,
    /// True if the device's plugin runs in a child process.
    pub isolated: bool,
}

/// A folder that was searched for plugins.
#[repr(C)]
pub struct ggml_host_place_info {
    /// The library's sizeof(ggml_host_place_info).
    pub struct_size: usize,
    /// The folder's path.
    pub path: *const c_char,
    /// Why the folder was searched.
    pub source: *const c_char,
    /// The number of plugin files found in the folder.
    pub candidates: usize,
    /// Why the folder could not be read, or NULL.
    pub problem: *const c_char,
}

/// Returns a report of the host's core, its devices and the plugin verdicts of every load so far. Free it with
/// ggml_host_report_free.
///
/// # Safety
/// `host` must be NULL or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_new(host: *const HostHandle) -> *mut ggml_host_report {
    // SAFETY: the caller guarantees that `host` is NULL or valid.
    logged(|| Ok(Box::into_raw(Box::new(convert(&unsafe { HostHandle::of(host) }.host.report())))))
}

/// Frees a report.
///
/// # Safety
/// `report` must be NULL or come from ggml_host_report_new, and must not be used afterwards.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_free(report: *mut ggml_host_report) {
    // SAFETY: `report` is NULL or was boxed by `ggml_host_report_new`, and the caller gives it up.
    unsafe { free(report) }
}

/// Returns the ggml core in use, or NULL if none was loaded yet.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_core(report: *const ggml_host_report) -> *const ggml_host_core_info {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { part(report, |report| report.core.as_ref()) }
}

/// Returns the plugin at `index`, or NULL past the end. Plugins are grouped by family, best first.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_plugin(
    report: *const ggml_host_report,
    index: usize,
) -> *const ggml_host_plugin_info {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { part(report, |report| report.plugins.get(index)) }
}

/// Returns the device at `index`, or NULL past the end. Devices are sorted best first.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_device(
    report: *const ggml_host_report,
    index: usize,
) -> *const ggml_host_device_info {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { part(report, |report| report.devices.get(index)) }
}

/// Returns the searched folder at `index`, or NULL past the end.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_place(
    report: *const ggml_host_report,
    index: usize,
) -> *const ggml_host_place_info {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { part(report, |report| report.places.get(index)) }
}

/// Returns the warning at `index`, or NULL past the end. Warnings concern the load as a whole, such as a missing probe
/// helper.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_warning(report: *const ggml_host_report, index: usize) -> *const c_char {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { report.as_ref() }.and_then(|report| report.warnings.get(index).copied()).unwrap_or_default()
}

/// Returns the report as the JSON that `ggml-host doctor --json` prints.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_json(report: *const ggml_host_report) -> *const c_char {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { report.as_ref() }.map(|report| report.json).unwrap_or_default()
}

/// A pointer to the part of `report` that `pick` selects, or NULL.
///
/// # Safety
/// `report` must be NULL or a report that has not been freed.
unsafe fn part<T>(report: *const ggml_host_report, pick: impl FnOnce(&ggml_host_report) -> Option<&T>) -> *const T {
    // SAFETY: the caller guarantees that `report` is NULL or not yet freed.
    unsafe { report.as_ref() }.and_then(pick).map(std::ptr::from_ref).unwrap_or_default()
}

fn convert(report: &Report) -> ggml_host_report {
    let mut strings = Strings::default();
    ggml_host_report {
        core: report.core.as_ref().map(|core| core_info(core, &mut strings)),
        plugins: report.plugins.iter().map(|plugin| plugin_info(plugin, &mut strings)).collect(),
        devices: report.devices.iter().map(|device| device_info(device, &mut strings)).collect(),
        places: report.places.iter().map(|place| place_info(place, &mut strings)).collect(),
        warnings: report.warnings.iter().map(|warning| strings.keep(warning)).collect(),
        json: strings.keep(report.to_json()),
        _strings: strings,
    }
}

fn core_info(core: &CoreReport, strings: &mut Strings) -> ggml_host_core_info {
    ggml_host_core_info {
        struct_size: size_of::<ggml_host_core_info>(),
        path: strings.keep_path(&core.path),
        version: strings.keep(&core.version),
        api_version: core.api_version,
        chosen: strings.keep(&core.chosen),
    }
}

fn plugin_info(plugin: &PluginReport, strings: &mut Strings) -> ggml_host_plugin_info {
    ggml_host_plugin_info {
        struct_size: size_of::<ggml_host_plugin_info>(),
        path: strings.keep_path(&plugin.path),
        family: strings.keep(&plugin.family),
        variant: strings.keep_if_any(plugin.variant.as_ref()),
        verdict: strings.keep(plugin.verdict.name()),
        is_fault: plugin.verdict.is_fault(),
        probed: plugin.probed,
        has_score: plugin.score.is_some(),
        score: plugin.score.unwrap_or(0),
        api_version: plugin.api_version.unwrap_or(0),
        reason: strings.keep_if_any(plugin.reason.as_ref()),
        advice: strings.keep_if_any(plugin.advice.as_ref()),
    }
}

fn device_info(device: &DeviceReport, strings: &mut Strings) -> ggml_host_device_info {
    ggml_host_device_info {
        struct_size: size_of::<ggml_host_device_info>(),
        device: device.device.as_raw(),
        name: strings.keep(&device.name),
        label: strings.keep(&device.label),
        description: strings.keep(&device.description),
        r#type: strings.keep(device.device_type.name()),
        backend: strings.keep(&device.backend),
        plugin: device.plugin.as_ref().map(|plugin| strings.keep_path(plugin)).unwrap_or_default(),
        device_id: strings.keep_if_any(device.device_id.as_ref()),
        same_as: strings.keep_if_any(device.same_as.as_ref()),
        memory_total: device.memory_total,
        memory_free: device.memory_free,
        isolated: device.isolated,
    }
}

fn place_info(place: &PlaceReport, strings: &mut Strings) -> ggml_host_place_info {
    ggml_host_place_info {
        struct_size: size_of::<ggml_host_place_info>(),
        path: strings.keep_path(&place.path),
        source: strings.keep(&place.source),
        candidates: place.candidates,
        problem: strings.keep_if_any(place.problem.as_ref()),
    }
}
