//! The messages between a check and its child process, one line of JSON each. Both ends are the same executable.

use super::Check;
use super::report::{Failure, Outcome};
use crate::check::remote::server_of;
use crate::{DeviceReport, Error, Host, Report, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::ffi::OsString;
use std::time::Duration;

/// The first message to the child, which replies with its list of [`Planned`] cases. Each later message is an index
/// into that list.
#[derive(Serialize, Deserialize)]
pub struct Job {
    pub core: OsString,
    /// The plugin's path, or `built-in:` followed by a backend's name.
    pub plugin: OsString,
    /// The plugin runs behind the bridge.
    pub is_isolated: bool,
    /// The RPC server of a remote device. `plugin` is then ggml's RPC client.
    pub server: Option<String>,
    /// How long the server may take to answer.
    pub server_timeout: Duration,
    /// The device's index within its backend, or within its server.
    pub device: usize,
    /// The plugin files that the backend under test must not load as its own fallback.
    pub pass_over: Vec<Vec<u8>>,
    pub full: bool,
    pub seed: u64,
}

impl Job {
    pub fn new(check: &Check, subject: &DeviceReport, host: &Host, loaded: &Report) -> Result<Self> {
        let (backend, server) = (subject.device.backend(), server_of(subject));
        let plugin = loaded.plugins.iter().find(|plugin| match server {
            Some(_) => host.backend_of(&plugin.path).as_ref() == Some(backend),
            None => subject.plugin.as_ref() == Some(&plugin.path),
        });
        let is_on_server = |listed: &&DeviceReport| listed.backend == subject.backend;
        // The child loads without probing, so its indices also count the devices that the probe dropped here.
        let siblings = match server {
            Some(_) => loaded.devices.iter().filter(is_on_server).map(|it| it.device.clone()).enumerate().collect(),
            None => backend.indexed_devices()?,
        };
        let own = siblings.into_iter().find(|(_, device)| *device == subject.device);
        let (device, _) = own.ok_or_else(|| Error::backend(&subject.label, "its backend no longer lists it"))?;
        Ok(Self {
            core: subject.device.core().path().into(),
            plugin: plugin.map(|plugin| plugin.path.clone()).unwrap_or_default().into(),
            is_isolated: plugin.is_some_and(|plugin| plugin.details.is_isolated),
            server: server.map(Into::into),
            server_timeout: check.load.timeout,
            device,
            pass_over: plugin.map(|plugin| plugin.details.pass_over.clone()).unwrap_or_default(),
            full: check.full,
            seed: check.seed,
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

/// The child's reply to a case's index. It sends `None` instead if the buffer type does not apply to the case.
#[derive(Serialize, Deserialize)]
pub struct Ran {
    pub outcome: Outcome,
    pub repacked: BTreeSet<String>,
}

impl Ran {
    pub fn failed(failure: Failure) -> Self {
        Self { outcome: Outcome::Failed(failure), repacked: BTreeSet::new() }
    }
}

pub fn line(message: &impl Serialize) -> Vec<u8> {
    let mut line = serde_json::to_vec(message).expect("a message has only string keys");
    line.push(b'\n');
    line
}
