//! What the host found and decided. Text in a report is as the plugin gave it: escape it before it reaches a terminal.

use super::dependencies::Dependency;
use super::drivers::{Api, Finding};
use super::examine::Survey;
use super::file_name::PluginName;
use crate::text::is_hazard;
use crate::{Caps, Device, Verdict};
use ggml_plugin_abi::{Core, DeviceType};
use serde::{Serialize, Serializer};
use std::fmt::{self, Write};
use std::path::{Path, PathBuf};

/// The version of the JSON output. Within one version, fields may be added but are never renamed or removed.
pub(crate) const SCHEMA_VERSION: u32 = 1;

/// How the host came to consider a plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Origin {
    /// It lies in a folder that was searched.
    Searched,
    /// It was asked for by name.
    Named,
    /// It is linked into the program.
    BuiltIn,
}

/// One candidate and its verdict.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PluginReport {
    /// The file. For a built-in backend, `built-in:` and its name.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// `cpu` for `libggml-cpu-haswell.so`.
    pub family: String,
    /// `haswell` for `libggml-cpu-haswell.so`.
    pub variant: Option<String>,
    /// Whether it was found by a search, named, or built in.
    pub origin: Origin,
    /// What its `ggml_backend_score` returned, if it has one and got that far.
    pub score: Option<i32>,
    /// Its `api_version`, if it was started.
    pub api_version: Option<i32>,
    /// What the host decided.
    pub verdict: Verdict,
    /// The cause, for every verdict but [`Verdict::Loaded`]. A loaded plugin has one only if it finds no device.
    pub reason: Option<String>,
    /// What to do about a fault or a missing device.
    pub advice: Option<String>,
    /// Whether it ran in a child process first.
    pub probed: bool,
    /// The last 4 KiB that it printed in the child process.
    pub printed: Option<String>,
    /// The devices of a loaded plugin that failed the probe, and are not registered.
    pub dropped_devices: Vec<DroppedDeviceReport>,
    #[serde(skip)]
    pub(crate) details: Details,
}

impl PluginReport {
    /// Whether it loaded, but lacks the devices that it exists for.
    pub(crate) fn has_no_device(&self) -> bool {
        self.verdict == Verdict::Loaded && self.reason.is_some()
    }

    pub(crate) fn name(&self) -> PluginName {
        PluginName { family: self.family.clone(), variant: self.variant.clone() }
    }
}

/// A faulty device of a plugin whose other devices work.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DroppedDeviceReport {
    /// What its backend calls it, or `number` and its index if it failed before that was known.
    pub name: String,
    /// How it failed.
    pub reason: String,
}

/// The findings on a plugin that are not part of the public report. `inspect`, `check` and the log use them.
#[derive(Clone, Debug, Default)]
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command reads all of these"))]
pub(crate) struct Details {
    pub dependencies: Vec<Dependency>,
    pub survey: Option<Survey>,
    /// The operations of the known-answer graph that it computed correctly.
    pub proved: Vec<String>,
    /// It was asked for by name, although a search may have found it too.
    pub is_named: bool,
    /// It was built with our SDK.
    pub is_sdk_plugin: bool,
    /// It matched `--isolate`.
    pub is_isolated: bool,
    /// It belongs to another release, and would run behind the bridge with its own core.
    pub can_be_isolated: bool,
    /// The stock CPU variants that it was told not to fall back on.
    pub pass_over: Vec<Vec<u8>>,
    /// The GPU API that it uses.
    pub api: Option<Api>,
    /// It got as far as its driver, and came back without a device.
    pub reached_driver: bool,
    /// Its reason without the causes in `findings`.
    pub symptom: Option<String>,
    /// What in the system keeps it from loading, or from finding a device.
    pub findings: Vec<Finding>,
}

/// One device, as it was when the report was made.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceReport {
    /// The device itself.
    #[serde(skip)]
    pub device: Device,
    /// Its place in the list, best first.
    pub index: usize,
    /// What its backend calls it.
    pub name: String,
    /// A name that no other device of this host has: its own, or one such as `CPU-haswell`.
    pub label: String,
    /// The hardware's name.
    pub description: String,
    /// What kind of hardware it is.
    #[serde(rename = "type", serialize_with = "displayed")]
    pub device_type: DeviceType,
    /// Its backend's name.
    pub backend: String,
    /// Its plugin's [`path`](PluginReport::path). `None` for one that the application registered.
    #[serde(serialize_with = "lossy_if_any")]
    pub plugin: Option<PathBuf>,
    /// What identifies the hardware across backends.
    pub device_id: Option<String>,
    /// The label of a higher-ranked device that is the same hardware, exposed by another backend.
    pub same_as: Option<String>,
    /// Whether its plugin runs in a child process, behind the bridge.
    pub isolated: bool,
    /// Its memory in bytes, or 0 when it does not say.
    pub memory_total: usize,
    /// How much of that is free.
    pub memory_free: usize,
    /// Its optional capabilities.
    #[serde(serialize_with = "caps")]
    pub caps: Caps,
}

/// The core in use.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CoreReport {
    /// Its file.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// The version that it reports.
    pub version: String,
    /// The `api_version` that it demands of a plugin.
    pub api_version: i32,
    /// The generation of its vtables, `A` to `D`.
    pub layout: String,
    /// Why the loader chose this core.
    pub chosen: String,
}

impl CoreReport {
    pub(super) fn new(core: &Core, chosen: &str) -> Self {
        Self {
            path: core.path().to_owned(),
            version: core.version().into(),
            api_version: core.api_version(),
            layout: core.layout().to_string(),
            chosen: chosen.into(),
        }
    }
}

/// One folder that was searched.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct PlaceReport {
    /// The folder.
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// Why it was searched.
    pub source: String,
    /// How many candidates it holds.
    pub candidates: usize,
    /// Why it could not be read.
    pub problem: Option<String>,
}

/// Everything that a [`Host`](crate::Host) knows.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Report {
    pub(super) schema_version: u32,
    /// The core, once there is one.
    pub core: Option<CoreReport>,
    /// The devices, best first.
    pub devices: Vec<DeviceReport>,
    /// Every candidate, by family and best first.
    pub plugins: Vec<PluginReport>,
    /// Every folder searched.
    pub places: Vec<PlaceReport>,
    /// What is amiss with the load as a whole, such as a missing probe helper.
    pub warnings: Vec<String>,
}

impl Report {
    /// The JSON that `ggml-host doctor --json` prints.
    pub fn to_json(&self) -> String {
        to_json(self)
    }
}

/// Indented JSON that is also safe to print on a terminal. JSON's own escaping leaves characters such as bidirectional
/// overrides as they are.
pub(crate) fn to_json(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("a report has only string keys");
    json.chars().fold(String::new(), |mut safe, character| {
        if character != '\n' && is_hazard(character) {
            let _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
        safe
    })
}

pub(crate) fn lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

pub(crate) fn lossy_if_any<S: Serializer>(path: &Option<PathBuf>, serializer: S) -> Result<S::Ok, S::Error> {
    path.as_deref().map(Path::to_string_lossy).serialize(serializer)
}

fn displayed<S: Serializer>(value: &impl fmt::Display, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(value)
}

/// The capabilities under ggml's names.
pub(crate) fn named_caps(caps: Caps) -> [(&'static str, bool); 5] {
    [
        ("async", caps.asynchronous),
        ("host_buffer", caps.host_buffer),
        ("buffer_from_host_ptr", caps.buffer_from_host_ptr),
        ("events", caps.events),
        ("mmap_support", caps.mmap_support),
    ]
}

fn caps<S: Serializer>(caps: &Caps, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(named_caps(*caps))
}
