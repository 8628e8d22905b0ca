//! Plugins that run behind the bridge: finding their own cores, starting them, and being their child process.

use super::LoadOptions;
use super::candidate::Candidate;
use super::choose_core::{core_in, open_plan};
use super::dependencies::Resolver;
use super::examine::{self, OpenPlan, Plugin};
use super::probe::{Prober, StartError};
use crate::Backend;
use crate::ggml::boundary::catch;
use crate::os::library::Library;
use crate::os::{self, FileId, absolute};
use crate::verdict::{Refusal, Remedy};
use ggml_backend_bridge::child::Child;
use ggml_backend_bridge::{Bridge, Launch};
use ggml_plugin_abi::Core;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::error::Error;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// A plugin's file, and how it was started.
type Started = (Option<FileId>, Launch);

/// A backend is never freed, so a later load of the same plugin takes the same one, and starts no second child.
static STARTED: Mutex<Vec<(Started, Backend)>> = Mutex::new(Vec::new());

/// The core that a plugin links or lies beside. `None` for an SDK plugin, which adapts to any.
pub fn own_core(plugin: &Library, resolver: &Resolver) -> Option<PathBuf> {
    let beside = || plugin.folders().iter().find_map(|folder| core_in(folder));
    (!plugin.is_sdk_plugin()).then(|| resolver.own_core(plugin).or_else(beside)).flatten().map(|core| absolute(&core))
}

/// The cores of a load's isolated plugins, each with its probes or the reason why it cannot be used.
#[derive(Default)]
pub(super) struct OwnCores(BTreeMap<PathBuf, Result<Prober, Refusal>>);

impl OwnCores {
    /// Finds a candidate's core, or else takes this process's, and resolves its dependencies with that.
    pub fn resolve(&mut self, candidate: &mut Candidate, process_core: &Core, options: &LoadOptions) {
        let Some(library) = candidate.library.as_ref().filter(|_| candidate.is_eligible()) else { return };
        let core = own_core(library, &Resolver::new(None)).unwrap_or_else(|| process_core.path().into());
        match self.0.entry(core.clone()).or_insert_with(|| start_probes(&core, options)) {
            Ok(_) => candidate.resolve(&Resolver::new(Some(&core))),
            Err(refusal) => candidate.refuse(refusal.clone()),
        }
        candidate.own_core = Some(core);
    }

    /// The probes for an isolated candidate that is still eligible.
    pub fn prober(&self, candidate: &Candidate) -> Option<&Prober> {
        self.0.get(candidate.own_core.as_ref()?)?.as_ref().ok()
    }

    /// Starts the candidate in a child, and returns the backend that stands for it in this process.
    pub fn start(&self, candidate: &Candidate, core: &'static Core, options: &LoadOptions) -> Result<Backend, Refusal> {
        let failed =
            |error: &dyn Error| Refusal::broken(format!("it cannot be isolated: {error}"), Remedy::CheckDriver);
        let (prober, own_core) = self.prober(candidate).zip(candidate.own_core.clone()).expect("it was resolved");
        let launch = Launch::new(prober.helper.clone(), candidate.path.clone(), own_core);
        let launch = launch.timeout(options.timeout).without_devices(candidate.plan.dropped.clone());
        let key = (FileId::of(&candidate.path), launch.clone());
        let mut started = STARTED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, backend)) = started.iter().find(|(known, _)| *known == key) {
            return Ok(backend.clone());
        }
        let reg = Bridge::start(core, launch).and_then(|bridge| ggml_plugin_sdk::register(core, bridge));
        let reg = reg.map_err(|error| failed(&error))?;
        // SAFETY: the SDK built the registry entry for this core, and never frees it.
        let backend = unsafe { Backend::from_raw(core, reg.as_ptr()) }.map_err(|error| failed(&error))?;
        Ok(started.push_mut((key, backend)).1.clone())
    }
}

/// The helper is also the bridge's child. Without it the plugin is refused, and never loaded here instead.
fn start_probes(core: &Path, options: &LoadOptions) -> Result<Prober, Refusal> {
    let plan = open_plan(&Resolver::new(None), core).map_err(StartError::Core);
    match plan.and_then(|plan| Prober::start(&options.probe, &plan, options.timeout, false)) {
        Ok(prober) => Ok(prober),
        Err(StartError::Core(why)) => {
            Err(Refusal::foreign(format!("its own core, {}, is unusable: {why}", core.display())))
        }
        Err(StartError::Helper(why)) => {
            Err(Refusal::broken(format!("it cannot be isolated: {why}"), Remedy::InstallHelper))
        }
    }
}

/// Runs this process as the bridge's child. `arguments` are the plugin, its core and the devices to leave out.
pub fn serve(arguments: &[OsString]) -> ! {
    match catch(|| serve_plugin(arguments)) {
        Ok(Err(error)) => eprintln!("{error}"),
        Err(thrown) => eprintln!("{thrown}"),
    }
    os::exit_now(1)
}

fn serve_plugin(arguments: &[OsString]) -> Result<Infallible, Box<dyn Error>> {
    let [plugin, core, dropped @ ..] = arguments else { return Err("this mode is for the bridge to start".into()) };
    let child = Child::connect(os::become_child()?)?;
    let plan = open_plan(&Resolver::new(None), core.as_ref()).map_err(|why| format!("{}: {why}", core.display()))?;
    // SAFETY: this process exists to run the plugin and its core. A fault ends only this process.
    let core = unsafe { examine::open_core(&plan) }?;
    child.forward_log(core);
    let dropped = dropped.iter().map(|index| index.to_string_lossy().parse()).collect::<Result<_, _>>()?;
    let backend = start(plugin.as_ref(), core, dropped).map_err(|refusal| refusal.reason)?;
    let devices = backend.devices()?.iter().map(crate::Device::as_raw).collect();
    // SAFETY: the plugin was just started in this core, and is never unloaded.
    Ok(unsafe { child.serve(core, backend.as_raw(), devices) }?)
}

fn start(file: &Path, core: &'static Core, dropped: Vec<usize>) -> Result<Backend, Refusal> {
    let library = Library::read(file)?;
    let plan = OpenPlan { dropped, ..Resolver::new(Some(core.path())).resolve(&library)?.open_plan(&library)? };
    // SAFETY: this process exists to run the plugin. A fault ends only this process.
    let mut plugin = unsafe { Plugin::open(core, &plan, &mut drop) }?;
    plugin.score(&mut drop)?;
    plugin.start(&mut drop)
}
