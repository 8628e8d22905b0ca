//! A host's backends, devices and verdicts. The lock on them is never held while a plugin's code runs, so that code may
//! call back into the host.

use super::file_name::PluginName;
use super::select::Listed;
use super::{CoreReport, PlaceReport, PluginReport};
use crate::Verdict;
use crate::ggml::runtime::call;
use crate::os::FileId;
use crate::verdict::Refusal;
use crate::{Backend, Device, Result};
use ggml_plugin_abi::sys::ggml_backend_device;
use ggml_plugin_abi::{Core, procs};
use std::cell::Cell;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// The plugin that a backend came from.
#[derive(Clone, Debug)]
pub struct Source {
    pub path: PathBuf,
    pub file: Option<FileId>,
    pub name: PluginName,
    /// It won its family's ranking, so a later load must not add another variant of that family.
    pub won_family: bool,
    pub preference: Option<usize>,
    /// The variant is appended to its devices' labels, as in `CPU-haswell`.
    pub label_variant: bool,
}

#[derive(Default)]
pub struct State {
    pub core: Option<(&'static Core, CoreReport)>,
    pub backends: Vec<(Backend, Option<Source>)>,
    /// In the order of registration.
    pub devices: Vec<Listed>,
    pub plugins: Vec<PluginReport>,
    pub places: Vec<PlaceReport>,
    pub warnings: Vec<String>,
}

#[derive(Default)]
pub struct Registry(RwLock<State>);

impl Registry {
    pub fn read(&self) -> RwLockReadGuard<'_, State> {
        self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, State> {
        self.0.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn set_core(&self, core: &'static Core, report: CoreReport) {
        self.write().core.get_or_insert((core, report));
    }

    /// Whether a plugin at this path is registered. Refuses the plugin if an earlier load has registered the same file
    /// under another path, or another variant of its family.
    pub fn is_registered(&self, source: &Source) -> Result<bool, Refusal> {
        let state = self.read();
        let earlier = || state.backends.iter().filter_map(|(_, source)| source.as_ref());
        let outranked = |reason| Err(Refusal::passed_over(Verdict::Outranked, reason));
        if earlier().any(|earlier| earlier.path == source.path) {
            return Ok(true);
        }
        if let Some(same) = earlier().find(|earlier| earlier.file.is_some() && earlier.file == source.file) {
            return outranked(format!("it is the same file as {}", same.path.display()));
        }
        match earlier().find(|earlier| earlier.won_family && earlier.name.family == source.name.family) {
            Some(winner) if source.won_family => outranked(format!("{} was loaded earlier", winner.path.display())),
            _ => Ok(false),
        }
    }

    /// Registers a backend whose vtables have been checked, with its devices. Does nothing if it is registered already.
    pub fn add_backend(&self, backend: &Backend, source: Option<Source>) -> Result<()> {
        let _one_at_a_time = exclusive();
        if self.read().backends.iter().any(|(known, _)| known == backend) {
            return Ok(());
        }
        let devices =
            backend.devices()?.iter().map(|device| self.with_final_name(device)).collect::<Result<Vec<_>>>()?;
        let mut state = self.write();
        devices.into_iter().for_each(|device| state.list(device, backend, source.as_ref()));
        state.backends.push((backend.clone(), source));
        Ok(())
    }

    /// Registers a device whose vtable has been checked. Does nothing if it is registered already.
    pub fn add_device(&self, device: &Device) -> Result<Device> {
        let _one_at_a_time = exclusive();
        if let Some(known) = self.read().devices.iter().find(|known| known.device == *device) {
            return Ok(known.device.clone());
        }
        let device = self.with_final_name(device)?;
        self.write().list(device.clone(), device.backend(), None);
        Ok(device)
    }

    /// Tells a device whether another of its type is registered, if its backend has the extension for that. The device
    /// may rename itself in response, so this returns a fresh handle.
    fn with_final_name(&self, device: &Device) -> Result<Device> {
        let Some(address) = device.backend().proc_address(procs::SET_REGISTERED_SECOND.name)? else {
            return Ok(device.clone());
        };
        let is_second = self.read().devices.iter().any(|known| known.device.device_type() == device.device_type());
        type SetIsSecond = unsafe extern "C-unwind" fn(*mut ggml_backend_device, bool);
        // SAFETY: `SetIsSecond` is the signature of the extension by that name. The device is one of that backend's,
        // has been checked, and lives as long as the process.
        unsafe {
            let set_is_second = std::mem::transmute::<*mut std::ffi::c_void, SetIsSecond>(address.as_ptr());
            call("naming a device", || set_is_second(device.as_raw(), is_second))?;
            Device::from_raw(device.core(), device.as_raw())
        }
    }

    pub fn remove(&self, backend: &Backend) -> bool {
        let mut state = self.write();
        let before = state.devices.len() + state.backends.len();
        state.devices.retain(|listed| listed.owner != *backend);
        let removed: Vec<_> = state.backends.extract_if(.., |(known, _)| known == backend).collect();
        for source in removed.into_iter().filter_map(|(_, source)| source) {
            for report in state.plugins.iter_mut().filter(|report| report.path == source.path) {
                (report.verdict, report.reason) = (Verdict::Excluded, Some("it was unloaded".into()));
            }
        }
        state.devices.len() + state.backends.len() < before
    }

    /// Adds the outcome of a load. A new verdict on a file replaces the old one, unless the file is still loaded.
    pub fn record(&self, reports: &[PluginReport], places: Vec<PlaceReport>, warnings: Vec<String>) {
        let mut state = self.write();
        let earlier = state.plugins.len();
        for report in reports {
            match state.plugins[..earlier].iter_mut().find(|known| known.path == report.path) {
                Some(known) if known.verdict == Verdict::Loaded => {}
                Some(known) => *known = report.clone(),
                None => state.plugins.push(report.clone()),
            }
        }
        state.places.retain(|known| places.iter().all(|place| place.path != known.path));
        state.places.extend(places);
        state.warnings.retain(|known| !warnings.contains(known));
        state.warnings.extend(warnings);
    }
}

impl State {
    /// Adds a device under the first label that is free: its name, then its name and variant, then its name and a
    /// number.
    fn list(&mut self, device: Device, owner: &Backend, source: Option<&Source>) {
        if self.devices.iter().any(|known| known.device == device) {
            return;
        }
        let name = device.name();
        let variant = source.and_then(|source| source.name.variant.as_ref()).map(|variant| format!("-{variant}"));
        let with_variant = variant.filter(|variant| !name.ends_with(variant)).map(|variant| format!("{name}{variant}"));
        let plain = (with_variant.is_none() || !source.is_some_and(|source| source.label_variant)).then(|| name.into());
        let mut labels = plain.into_iter().chain(with_variant).chain((2..).map(|number| format!("{name}-{number}")));
        let is_free = |label: &String| self.devices.iter().all(|known| !known.label.eq_ignore_ascii_case(label));
        let label = labels.find(is_free).unwrap_or_default();
        let (plugin, preference) =
            (source.map(|source| source.path.clone()), source.and_then(|source| source.preference));
        self.devices.push(Listed { device, label, owner: owner.clone(), plugin, preference });
    }
}

/// A guard that lets only one thread at a time start plugins, which are not written to start concurrently. The thread
/// that holds it may take it again, since a plugin's start-up code may call back into the host.
pub fn exclusive() -> impl Drop {
    static STARTING: Mutex<()> = Mutex::new(());
    thread_local!(static IS_HELD: Cell<bool> = const { Cell::new(false) });

    struct Turn(Option<MutexGuard<'static, ()>>);

    impl Drop for Turn {
        fn drop(&mut self) {
            if self.0.is_some() {
                IS_HELD.set(false);
            }
        }
    }

    Turn((!IS_HELD.replace(true)).then(|| STARTING.lock().unwrap_or_else(PoisonError::into_inner)))
}
