//! What a check and its child say to each other, as lines of JSON. Both are the same program.

use super::report::Outcome;
use super::subjects::plugin_of;
use crate::{DeviceReport, Report, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;

/// The first message to a child. Its answer is the plan, and each later message an index into that.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub core: OsString,
    /// A file, or `built-in:` and a name.
    pub plugin: OsString,
    /// Among its backend's devices.
    pub device: usize,
    /// The files that it must not fall back on.
    pub pass_over: Vec<Vec<u8>>,
    pub full: bool,
    pub seed: u64,
}

impl Job {
    pub fn new(subject: &DeviceReport, loaded: &Report, full: bool, seed: u64) -> Result<Self> {
        let siblings = subject.device.backend().devices()?;
        Ok(Self {
            core: subject.device.core().path().into(),
            plugin: subject.plugin.clone().unwrap_or_default().into(),
            device: siblings.iter().position(|device| *device == subject.device).unwrap_or(0),
            pass_over: plugin_of(loaded, subject).map(|plugin| plugin.details.pass_over.clone()).unwrap_or_default(),
            full,
            seed,
        })
    }
}

/// One case, in one buffer type, with one thread count.
#[derive(Serialize, Deserialize)]
pub struct Planned {
    pub op: String,
    pub parameters: String,
    pub buffer_type: String,
}

/// The answer to an index, unless that buffer type is not meant for that case.
#[derive(Serialize, Deserialize)]
pub struct Ran {
    pub outcome: Outcome,
    pub repacked: BTreeSet<String>,
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message has only string keys");
    line.push(b'\n');
    line
}
