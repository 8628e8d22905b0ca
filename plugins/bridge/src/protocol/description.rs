//! What the child reports once its plugin has started.

use super::{Checked, check_text, require};
use ggml_plugin_sdk::DeviceType;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The limit on each list in a description.
const MAX_ENTRIES: usize = 512;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Description {
    pub backend: String,
    pub features: Vec<(String, String)>,
    pub takes_thread_count: bool,
    pub takes_abort_callback: bool,
    pub devices: Vec<DeviceInfo>,
    /// Those of all devices. Each device's main buffer type comes before its extra ones.
    pub buffer_types: Vec<BufferTypeInfo>,
    pub dialect: Dialect,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DeviceInfo {
    pub name: String,
    pub description: String,
    pub device_type: i32,
    pub id: Option<String>,
    pub has_events: bool,
    pub buffer_type: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BufferTypeInfo {
    pub name: String,
    pub device: usize,
    pub alignment: usize,
    pub max_size: usize,
    pub storage: Storage,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Storage {
    /// The core's plain system memory. The proxy allocates it, and both processes map it.
    System,
    /// The device's memory, in which a transfer may be cut anywhere.
    Linear,
    /// The device's memory, which may repack a tensor, so the plugin must get each transfer whole.
    Opaque,
}

/// How a core numbers operations and types, and which of ggml's changes of meaning it has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dialect {
    /// For messages only.
    pub version: String,
    /// A hash of the core's file. Two cores with the same hash agree on everything.
    pub build: Option<u64>,
    pub operations: Vec<String>,
    pub unary_functions: Vec<String>,
    pub glu_functions: Vec<String>,
    pub types: Vec<TypeInfo>,
    pub has_compute_flag: bool,
    /// Which of the functions that mark a change it exports.
    pub markers: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TypeInfo {
    pub name: String,
    /// 0 for a number that ggml has retired.
    pub block_len: usize,
    pub block_bytes: usize,
}

impl Dialect {
    /// The names of the functions among which this operation's first parameter chooses.
    pub fn functions_of(&self, operation: &str) -> Option<&[String]> {
        match operation {
            "UNARY" => Some(&self.unary_functions),
            "GLU" => Some(&self.glu_functions),
            _ => None,
        }
    }

    fn check(&self) -> Checked {
        require(self.operations.first().is_some_and(|first| first == "NONE"), "its first operation is not NONE")?;
        check_texts([&self.version])?;
        check_texts(&self.markers).and(check_texts(self.types.iter().map(|ty| &ty.name)))?;
        [&self.operations, &self.unary_functions, &self.glu_functions].into_iter().try_for_each(check_texts)
    }
}

impl Description {
    pub(super) fn check(&self) -> Checked {
        self.dialect.check()?;
        check_texts([&self.backend])?;
        check_texts(self.features.iter().flat_map(|(name, value)| [name, value]))?;
        check_texts(self.devices.iter().flat_map(|it| [&it.name, &it.description].into_iter().chain(&it.id)))?;
        check_texts(self.buffer_types.iter().map(|buffer_type| &buffer_type.name))?;
        for (index, device) in self.devices.iter().enumerate() {
            require(DeviceType::from_raw(device.device_type).is_some(), "a device has an unknown type")?;
            let owner = self.buffer_types.get(device.buffer_type).map(|buffer_type| buffer_type.device);
            require(owner == Some(index), "a device has no buffer type")?;
        }
        for buffer_type in &self.buffer_types {
            require(buffer_type.device < self.devices.len(), "a buffer type has no device")?;
            require(buffer_type.alignment.is_power_of_two(), "an alignment is not a power of two")?;
        }
        Ok(())
    }

    /// Whether the two processes should spin briefly before they sleep. That saves a wake-up for each token, but would
    /// take a CPU from a plugin that computes on them, or from a small machine.
    pub fn is_worth_spinning(&self) -> bool {
        let has_spare_cpus = std::thread::available_parallelism().is_ok_and(|count| count.get() >= 4);
        has_spare_cpus && self.buffer_types.iter().all(|buffer_type| buffer_type.storage != Storage::System)
    }
}

fn check_texts<'a>(texts: impl IntoIterator<Item = &'a String>) -> Checked {
    let check =
        |(index, text): (usize, &String)| check_text(text).and(require(index < MAX_ENTRIES, "a list is too long"));
    texts.into_iter().enumerate().try_for_each(check)
}
