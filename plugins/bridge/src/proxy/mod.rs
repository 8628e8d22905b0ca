//! The application's side: a backend whose devices, buffers and streams stand for those in the child.

mod buffer;
mod device;
mod graph;
mod launch;
mod link;
mod plugin;
mod questions;
mod session;
mod shared;
mod stream;
mod watchdog;

pub use launch::{Launch, drop_preloaded_cores};

use crate::installed::Manifest;
use crate::lock;
use device::ProxyDevice;
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::{Backend, Core, Diagnostics, Error, Result};
use plugin::Plugin;
use std::sync::{Arc, Mutex};

/// The feature that marks a backend as isolated. Its value is the version of the plugin's own core.
pub const ISOLATED: &str = "ISOLATED";

/// An installed bridge outscores every variant of its family, which stay in place for when it cannot start.
const SCORE: u32 = 1 << 20;

/// A plugin that runs in a child process.
#[derive(Clone)]
pub struct Bridge(Arc<Plugin>);

impl Bridge {
    /// Starts the child and its plugin. Register the result with [`ggml_plugin_sdk::register`].
    pub fn start(core: &'static Core, launch: Launch) -> Result<Self> {
        Plugin::start(core, launch).map(|plugin| Self(Arc::new(plugin)))
    }

    /// The bridge that this plugin file was installed as, started on first use.
    fn installed(core: &'static Core) -> Result<Self> {
        static STARTED: Mutex<Option<Bridge>> = Mutex::new(None);
        let mut started = lock(&STARTED);
        if let Some(bridge) = &*started {
            return Ok(bridge.clone());
        }
        let module = Module::this().ok_or_else(|| Error::failed("it cannot find its own file"))?;
        let in_file = |error| Error::Failed(format!("{}: {error}", module.path().display()));
        let bridge = Self::start(core, Manifest::launch_for(module.path()).map_err(in_file)?.with_timeout_from_env())?;
        if bridge.0.description.devices.is_empty() {
            return Err(Error::Failed(format!("the isolated {} plugin finds no device", bridge.name())));
        }
        Ok(started.insert(bridge).clone())
    }
}

impl Backend for Bridge {
    type Device = ProxyDevice;
    const NAME: &'static str = "Bridge";

    /// Only the running plugin can tell whether it works, and ggml's loader makes no second choice after the score. No
    /// effort is lost, since a bridge that starts always wins.
    fn score(core: &'static Core) -> Result<u32> {
        Self::installed(core).map(|_| SCORE)
    }

    fn new(core: &'static Core) -> Result<Self> {
        Self::installed(core)
    }

    fn name(&self) -> String {
        self.0.description.backend.clone()
    }

    fn devices(&self) -> Result<Vec<ProxyDevice>> {
        Ok(Vec::from_iter((0..self.0.description.devices.len()).map(|index| ProxyDevice::new(self.0.clone(), index))))
    }

    fn features(&self) -> Vec<(String, String)> {
        let description = &self.0.description;
        let own = description.features.iter().filter(|(name, _)| name != ISOLATED).cloned();
        own.chain([(ISOLATED.into(), description.dialect.version.clone())]).collect()
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        let core = if self.0.translator.is_same_build() { "the application's build" } else { "translated" };
        diagnostics.kernels.push(("core".into(), format!("ggml {}, {core}", self.0.description.dialect.version)));
        diagnostics.counters.extend(self.0.counters.values());
    }
}
