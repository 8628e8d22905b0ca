//! [`Host`]: the backends and devices that a program has loaded.

use super::examine::{self, Plugin};
use super::registry::{self, Registry};
use super::report::SCHEMA_VERSION;
use super::rpc::{self, Server};
use super::select::RankedDevices;
use super::{CoreReport, DeviceReport, LoadOptions, PluginReport, Report, load};
use crate::os::FileId;
use crate::text::escape;
use crate::verdict::Refusal;
use crate::{Backend, Device, Error, Result};
use ggml_plugin_abi::sys::{ggml_backend_device, ggml_backend_reg};
use ggml_plugin_abi::{Core, DeviceType, EntryPoints};
use std::fmt;
use std::path::Path;
use std::time::Duration;

/// Loaded backends and their devices. Any thread may use it, also a plugin's own start-up code.
///
/// Loading runs the code of the files that it finds, as opening a graphics driver does. The probe keeps faulty ones
/// out of the process, but it is no sandbox: search only folders that you trust.
///
/// ```no_run
/// use ggml_host::{Host, LoadOptions};
///
/// let host = Host::load(&LoadOptions::from_env()?.path("/opt/llama.cpp/bin"))?;
/// for plugin in host.report().plugins.iter().filter(|plugin| plugin.verdict.is_fault()) {
///     eprintln!("{:?}: {:?}", plugin.path, plugin.reason);
/// }
/// let stream = host.select("best")?.stream()?;
/// # Ok::<(), ggml_host::Error>(())
/// ```
#[derive(Default)]
pub struct Host {
    registry: Registry,
}

impl Host {
    /// A host with nothing in it.
    pub fn new() -> Self {
        Self::default()
    }

    /// Finds, probes, ranks and loads plugins. A faulty plugin is not an error: it gets a verdict in the
    /// [`report`](Self::report).
    pub fn load(options: &LoadOptions) -> Result<Self> {
        let host = Self::new();
        host.load_more(options)?;
        Ok(host)
    }

    /// Loads more plugins, and returns the verdicts of this load. A family that is loaded already keeps its variant.
    ///
    /// If a required device is missing or an RPC server fails, this returns an error, but the plugins stay loaded and
    /// appear in the [`report`](Self::report).
    pub fn load_more(&self, options: &LoadOptions) -> Result<Vec<PluginReport>> {
        let servers = rpc::parse_all(&options.rpc)?;
        let reports = load::run(&self.registry, options)?;
        self.add_servers(&servers, options.timeout)?;
        options.require.iter().try_for_each(|wanted| self.select(wanted).map(drop))?;
        Ok(reports)
    }

    /// Registers the devices of every RPC server that answers. Returns the first failure, and logs the rest.
    pub(crate) fn add_servers(&self, servers: &[Server], timeout: Duration) -> Result<()> {
        let mut failures = servers.iter().filter_map(|server| {
            let reason = self.add_server(server, timeout).err()?;
            Some(Error::Rpc { server: server.to_string(), reason })
        });
        let first = failures.next();
        // Not under the loader's log target, which `doctor` silences because its report repeats those warnings.
        failures.for_each(|error| log::warn!(target: "ggml_host::rpc", "{}", escape(error)));
        first.map_or(Ok(()), Err)
    }

    fn add_server(&self, server: &Server, timeout: Duration) -> Result<(), String> {
        if self.backend_by_name(&format!("RPC[{server}]")).is_some() {
            return Ok(());
        }
        let remote = server.reach(self.backends(), timeout)?;
        // SAFETY: the RPC plugin, which is loaded for this core, made the registry entry and never frees it.
        unsafe { self.register_raw(remote.as_raw()) }.map(drop).map_err(|error| error.to_string())
    }

    /// Registers a backend that is linked into the program. Its vtables are checked, but it does not run in a probe.
    pub fn register(&self, entry_points: EntryPoints) -> Result<Backend> {
        let _one_at_a_time = registry::exclusive();
        let mut plugin = Plugin::linked(self.core()?, entry_points);
        let backend = plugin.score(&mut drop).and_then(|()| plugin.start(&mut drop)).map_err(unregistered)?;
        self.registry.add_backend(&backend, None)?;
        Ok(backend)
    }

    /// Registers a backend that is started already. Registering it again changes nothing.
    ///
    /// # Safety
    /// `raw` is NULL or a registry entry that was built for this process's core, and it lives as long as the process.
    pub unsafe fn register_raw(&self, raw: *mut ggml_backend_reg) -> Result<Backend> {
        crate::error::require!("register", !raw.is_null(), "the registry entry is NULL");
        // SAFETY: `raw` is not NULL, and the caller guarantees a registry entry that lives as long as the process.
        let backend = unsafe { examine::check_registry(self.core()?, raw, &[], &mut drop) }.map_err(unregistered)?;
        self.registry.add_backend(&backend, None)?;
        Ok(backend)
    }

    /// Registers one device without its backend. Registering it again changes nothing.
    ///
    /// # Safety
    /// `raw` is NULL or a device that was built for this process's core, and it lives as long as the process.
    pub unsafe fn register_device(&self, raw: *mut ggml_backend_device) -> Result<Device> {
        crate::error::require!("register", !raw.is_null(), "the device is NULL");
        let core = self.core()?;
        // SAFETY: `raw` is not NULL, and the caller guarantees a device for this core that lives as long as the
        // process. It is wrapped only after its vtable has passed the check.
        let device = unsafe {
            examine::check_device(core, raw).map_err(unregistered)?;
            Device::from_raw(core, raw)?
        };
        self.registry.add_device(&device)
    }

    /// Removes a backend and its devices, and says whether it was registered.
    ///
    /// Its library stays mapped, so every handle, stream and buffer of it goes on working.
    pub fn unload(&self, backend: &Backend) -> bool {
        self.registry.remove(backend)
    }

    /// The core that a load chose or, before any load, the one that the process has.
    pub fn core(&self) -> Result<&'static Core> {
        if let Some((core, _)) = self.registry.read().core {
            return Ok(core);
        }
        let core = Core::current()?;
        self.registry.set_core(core, CoreReport::new(core, "this process has it already"));
        Ok(core)
    }

    /// The backends, in the order of registration.
    pub fn backends(&self) -> Vec<Backend> {
        self.registry.read().backends.iter().map(|(backend, _)| backend.clone()).collect()
    }

    /// The first backend of a name, in any letter case.
    pub fn backend_by_name(&self, name: &str) -> Option<Backend> {
        self.backends().into_iter().find(|backend| backend.name().eq_ignore_ascii_case(name))
    }

    /// The backend that was loaded from a plugin file. Any path or link to that file finds it.
    pub fn backend_of(&self, plugin: &Path) -> Option<Backend> {
        let file = FileId::of(plugin);
        let is_it = |source: &registry::Source| source.path == plugin || file.is_some() && source.file == file;
        let state = self.registry.read();
        state.backends.iter().find(|(_, source)| source.as_ref().is_some_and(is_it)).map(|(backend, _)| backend.clone())
    }

    /// Like [`backend_of`](Self::backend_of), but also finds a backend that the application linked or loaded itself.
    #[doc(hidden)]
    pub fn backend_in(&self, file: &Path) -> Option<Backend> {
        let id = FileId::of(file)?;
        let is_in_file = |backend: &Backend| backend.file().is_some_and(|own| FileId::of(&own) == Some(id));
        self.backend_of(&std::path::absolute(file).ok()?).or_else(|| self.backends().into_iter().find(is_in_file))
    }

    /// The devices, best first: discrete GPUs, integrated GPUs, CPUs, then helpers such as BLAS.
    pub fn devices(&self) -> Vec<Device> {
        self.ranked_devices().0.into_iter().map(|listed| listed.device).collect()
    }

    /// The devices in the order of registration, which is how ggml's own registry counts them.
    pub fn registered_devices(&self) -> Vec<Device> {
        self.registry.read().devices.iter().map(|listed| listed.device.clone()).collect()
    }

    /// The device with a [`label`](DeviceReport::label) or name, in any letter case.
    pub fn device_by_name(&self, name: &str) -> Option<Device> {
        let devices = self.ranked_devices().0;
        let labelled = devices.iter().find(|listed| listed.label.eq_ignore_ascii_case(name));
        let named = || devices.iter().find(|listed| listed.device.name().eq_ignore_ascii_case(name));
        labelled.or_else(named).map(|listed| listed.device.clone())
    }

    /// The best device of a type.
    pub fn device_by_type(&self, device_type: DeviceType) -> Option<Device> {
        self.devices().into_iter().find(|device| device.device_type() == device_type)
    }

    /// A device's [`label`](DeviceReport::label), if it is registered.
    pub fn label(&self, device: &Device) -> Option<String> {
        self.registry.read().devices.iter().find(|listed| listed.device == *device).map(|listed| listed.label.clone())
    }

    /// The best device that matches `wanted`: `best`, an index into [`devices`](Self::devices), a type such as `gpu`, a
    /// device's label, name or id, a backend's name, or a unique part of a description. If none matches, the error
    /// lists the available devices.
    pub fn select(&self, wanted: &str) -> Result<Device> {
        Ok(self.ranked_devices().choose(wanted)?[0].device.clone())
    }

    /// Every device that matches `wanted`, best first. This takes what [`select`](Self::select) takes, and also `all`.
    /// Hardware that several backends expose is returned once.
    pub fn select_all(&self, wanted: &str) -> Result<Vec<Device>> {
        Ok(self.ranked_devices().choose(wanted)?.into_iter().map(|listed| listed.device.clone()).collect())
    }

    /// Like [`select_all`](Self::select_all), but among only the devices that `keep` accepts. Empty if none matches.
    #[cfg(feature = "check")]
    pub(crate) fn select_among(&self, wanted: &str, keep: impl Fn(&Device) -> bool) -> Vec<Device> {
        let mut ranked = self.ranked_devices();
        ranked.0.retain(|listed| keep(&listed.device));
        ranked.choose(wanted).unwrap_or_default().into_iter().map(|listed| listed.device.clone()).collect()
    }

    /// The core, the devices with their memory as it is now, and the verdicts of every load so far.
    pub fn report(&self) -> Report {
        let ranked = self.ranked_devices();
        let devices = (0..ranked.0.len()).map(|index| describe(&ranked, index)).collect();
        let state = self.registry.read();
        Report {
            schema_version: SCHEMA_VERSION,
            core: state.core.as_ref().map(|(_, report)| report.clone()),
            devices,
            plugins: state.plugins.clone(),
            places: state.places.clone(),
            warnings: state.warnings.clone(),
        }
    }

    fn ranked_devices(&self) -> RankedDevices {
        RankedDevices::new(self.registry.read().devices.clone())
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Host").field(&self.devices()).finish()
    }
}

fn describe(ranked: &RankedDevices, index: usize) -> DeviceReport {
    let listed = &ranked.0[index];
    let (device, memory) = (&listed.device, listed.device.memory().unwrap_or_default());
    let features = listed.owner.features().unwrap_or_default();
    DeviceReport {
        device: device.clone(),
        index,
        name: device.name().into(),
        label: listed.label.clone(),
        description: device.description().into(),
        device_type: device.device_type(),
        backend: listed.owner.name().into(),
        plugin: listed.plugin.clone(),
        device_id: device.id().map(Into::into),
        same_as: ranked.same_as(index).map(|better| better.label.clone()),
        isolated: features.iter().any(|(name, _)| name == ggml_backend_bridge::ISOLATED),
        memory_total: memory.total,
        memory_free: memory.free,
        caps: device.caps(),
    }
}

fn unregistered(refusal: Refusal) -> Error {
    Error::backend("a linked backend", refusal.reason)
}
