//! Verdicts, devices and places, as structs that the report owns.

use crate::error::logged;
use crate::ggml_backend_dev_t;
use crate::host::HostHandle;
use crate::marshal::{Strings, free};
use ggml_host::{CoreReport, DeviceReport, PlaceReport, PluginReport, Report};
use std::ffi::{c_char, c_int};

/// What a host knew at one moment. All that is read from it lives as long as it does.
///
/// Its text is as the plugins gave it, so it may hold control characters. Only the JSON is escaped.
pub struct ggml_host_report {
    core: Option<ggml_host_core_info>,
    plugins: Vec<ggml_host_plugin_info>,
    devices: Vec<ggml_host_device_info>,
    places: Vec<ggml_host_place_info>,
    warnings: Vec<*const c_char>,
    json: *const c_char,
    _strings: Strings,
}

/// The ggml core in use.
#[repr(C)]
pub struct ggml_host_core_info {
    /// The library's sizeof(ggml_host_core_info).
    pub struct_size: usize,
    /// Its file.
    pub path: *const c_char,
    /// What it calls itself.
    pub version: *const c_char,
    /// The api_version that it demands of a plugin.
    pub api_version: c_int,
    /// Why this one.
    pub chosen: *const c_char,
}

/// One candidate file and its verdict.
#[repr(C)]
pub struct ggml_host_plugin_info {
    /// The library's sizeof(ggml_host_plugin_info).
    pub struct_size: usize,
    /// The file.
    pub path: *const c_char,
    /// "cpu" for libggml-cpu-haswell.so.
    pub family: *const c_char,
    /// "haswell" for libggml-cpu-haswell.so, or NULL.
    pub variant: *const c_char,
    /// "loaded", "outranked", "unsupported", "excluded", "incompatible", "broken", "crashed" or "timed-out".
    pub verdict: *const c_char,
    /// Whether something is wrong with the file, as opposed to its not being needed here.
    pub is_fault: bool,
    /// Whether it ran in a child process first.
    pub probed: bool,
    /// Whether it has a score and got that far.
    pub has_score: bool,
    /// Its score, or 0.
    pub score: c_int,
    /// Its api_version, or 0 if it was not started.
    pub api_version: c_int,
    /// The cause, for every verdict but "loaded", where it is NULL.
    pub reason: *const c_char,
    /// What to do about a fault, or NULL.
    pub advice: *const c_char,
}

/// One device.
#[repr(C)]
pub struct ggml_host_device_info {
    /// The library's sizeof(ggml_host_device_info).
    pub struct_size: usize,
    /// The device itself, which outlives the report.
    pub device: ggml_backend_dev_t,
    /// What its backend calls it.
    pub name: *const c_char,
    /// A name that no other device of this host has: its own, or one such as "CPU-haswell".
    pub label: *const c_char,
    /// The hardware's name.
    pub description: *const c_char,
    /// "cpu", "gpu", "igpu", "accel" or "meta".
    pub r#type: *const c_char,
    /// Its backend's name.
    pub backend: *const c_char,
    /// Its plugin's file, or NULL for one that was registered.
    pub plugin: *const c_char,
    /// What identifies the hardware across backends, or NULL.
    pub device_id: *const c_char,
    /// The label of a better device that is the same hardware, or NULL.
    pub same_as: *const c_char,
    /// Its memory in bytes, or 0 when it does not say.
    pub memory_total: usize,
    /// How much of that is free.
    pub memory_free: usize,
}

/// One folder that was searched.
#[repr(C)]
pub struct ggml_host_place_info {
    /// The library's sizeof(ggml_host_place_info).
    pub struct_size: usize,
    /// The folder.
    pub path: *const c_char,
    /// Why it was searched.
    pub source: *const c_char,
    /// How many candidates it holds.
    pub candidates: usize,
    /// Why it could not be read, or NULL.
    pub problem: *const c_char,
}

/// The core, the devices and the verdicts of every load so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_new(host: *const HostHandle) -> *mut ggml_host_report {
    // SAFETY: the header's contract.
    logged(|| Ok(Box::into_raw(Box::new(convert(&unsafe { HostHandle::of(host) }.host.report())))))
}

/// Frees a report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_free(report: *mut ggml_host_report) {
    // SAFETY: NULL or what `ggml_host_report_new` boxed.
    unsafe { free(report) }
}

/// The core, or NULL while there is none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_core(report: *const ggml_host_report) -> *const ggml_host_core_info {
    // SAFETY: the header's contract.
    unsafe { part(report, |report| report.core.as_ref()) }
}

/// A candidate, by family and best first. NULL past the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_plugin(
    report: *const ggml_host_report,
    index: usize,
) -> *const ggml_host_plugin_info {
    // SAFETY: the header's contract.
    unsafe { part(report, |report| report.plugins.get(index)) }
}

/// A device, best first. NULL past the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_device(
    report: *const ggml_host_report,
    index: usize,
) -> *const ggml_host_device_info {
    // SAFETY: the header's contract.
    unsafe { part(report, |report| report.devices.get(index)) }
}

/// A folder that was searched. NULL past the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_place(
    report: *const ggml_host_report,
    index: usize,
) -> *const ggml_host_place_info {
    // SAFETY: the header's contract.
    unsafe { part(report, |report| report.places.get(index)) }
}

/// What is amiss with the load as a whole, such as a missing probe helper. NULL past the end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_warning(report: *const ggml_host_report, index: usize) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { report.as_ref() }.and_then(|report| report.warnings.get(index).copied()).unwrap_or_default()
}

/// The JSON that `ggml-host doctor --json` prints.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ggml_host_report_json(report: *const ggml_host_report) -> *const c_char {
    // SAFETY: the header's contract.
    unsafe { report.as_ref() }.map(|report| report.json).unwrap_or_default()
}

/// # Safety
/// `report` is NULL or live.
unsafe fn part<T>(report: *const ggml_host_report, pick: impl FnOnce(&ggml_host_report) -> Option<&T>) -> *const T {
    // SAFETY: the caller's contract.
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
