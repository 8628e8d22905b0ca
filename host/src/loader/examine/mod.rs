//! Running a plugin's code stage by stage: open, score, start, survey and prove. A probe runs every stage. The host
//! then repeats the first three in its own process.

mod cases;
mod progress;
mod proof;
mod quantized;
mod release;
mod slots;
mod survey;

pub use progress::{CurrentDevice, DroppedDevice, Event, Findings, Observer, Stage};
pub use proof::prepare as prepare_proof;
pub use release::by_import as release_by_import;
pub use survey::Survey;
pub use survey::{check_device, check_registry};

use crate::ggml::boundary::catch;
use crate::os;
use crate::verdict::{Refusal, Remedy};
use crate::{Backend, Device, Error, Verdict};
use ggml_plugin_abi::sys::ggml_backend_reg;
use ggml_plugin_abi::{Core, EntryPoints, Module, SDK_MARKER, pass_over};
use serde::{Deserialize, Serialize};
use std::ffi::{OsString, c_int};
use std::path::Path;

/// How to open a library. Paths are `OsString`s, because serde sends those to the probe even if they are not UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenPlan {
    pub path: OsString,
    /// The names and files of libraries to load first.
    pub preload: Vec<(OsString, OsString)>,
    /// Whether the library names the core among its dependencies.
    pub links_core: bool,
    /// The reason to give if the dynamic linker misses a library.
    pub missing: Option<String>,
    /// The stock CPU variants that the plugin must not fall back on, each as its [`pass_over::key`].
    pub pass_over: Vec<Vec<u8>>,
    /// The indices of the plugin's faulty devices, which must not be called.
    pub dropped: Vec<usize>,
}

/// A plugin's entry points, from a file or linked in.
pub struct Plugin {
    core: &'static Core,
    entry_points: EntryPoints,
    module: Option<Module>,
    /// It was built with the Rust SDK, so it adapts to the layout and numbering of any core that it accepts.
    is_sdk_plugin: bool,
    dropped: Vec<usize>,
}

/// Opens a core, after the libraries that it needs.
///
/// # Safety
/// The plan's libraries must be trusted to run in this process, and its file must be a real ggml core if it exports the
/// core's functions.
pub unsafe fn open_core(plan: &OpenPlan) -> Result<&'static Core, ggml_plugin_abi::CoreError> {
    // SAFETY: the caller trusts the core and the libraries that it needs.
    unsafe {
        preload(plan);
        Core::open(Path::new(&plan.path))
    }
}

/// Loads the libraries that the dynamic linker would not find by itself.
///
/// # Safety
/// These libraries must be trusted to run in this process, since their constructors run here.
unsafe fn preload(plan: &OpenPlan) {
    for (name, file) in &plan.preload {
        // SAFETY: the caller trusts every library in the list.
        unsafe { os::preload(name, Path::new(file)) };
    }
}

/// Loads the libraries that a plugin needs, and then the plugin.
///
/// # Safety
/// The plan's libraries must be trusted to run in this process, since their constructors run here.
unsafe fn open_module(core: &Core, plan: &OpenPlan) -> Result<Module, Refusal> {
    // SAFETY: the caller trusts the plan's libraries.
    unsafe { preload(plan) };
    // SAFETY: the plugin is one of the libraries that the caller trusts.
    let open = || guard(Stage::Open, || unsafe { Module::open(Path::new(&plan.path)) });
    let mut opened = open()?;
    // A C plugin that does not link the core expects the application to provide the core's symbols.
    if !plan.links_core && !opened.as_ref().is_ok_and(|module| module.address(SDK_MARKER).is_some()) {
        os::make_global(core.path());
        if opened.is_err() {
            opened = open()?;
        }
    }
    opened.map_err(|error| explain_open_error(core, plan, &error.to_string()))
}

impl Plugin {
    pub fn linked(core: &'static Core, entry_points: EntryPoints) -> Self {
        Self { core, entry_points, module: None, is_sdk_plugin: false, dropped: Vec::new() }
    }

    /// Loads a plugin file, checks that it binds to `core`, and finds its entry points.
    ///
    /// # Safety
    /// The plan's libraries must be trusted to run in this process: their constructors run here, and any function
    /// that the plugin exports under one of ggml's or the SDK's names must have that function's signature.
    pub unsafe fn open(core: &'static Core, plan: &OpenPlan, notify: Observer) -> Result<Self, Refusal> {
        notify(Event::Stage(Stage::Open));
        // SAFETY: the caller trusts the plan's libraries.
        let module = unsafe { open_module(core, plan) }?;
        if core.is_linked_by(&module) == Some(false) {
            let other = Core::linked_by(&module).map(|other| other.path().to_owned()).unwrap_or_default();
            return Err(Refusal::foreign(format!("it binds to another core, {}", other.display())));
        }
        // SAFETY: the caller trusts these exports to have ggml's signatures, and `Self` keeps the module open.
        let entry_points = unsafe {
            let no_init = || Refusal::broken("it does not export ggml_backend_init", Remedy::DynamicBuild);
            let init = module.function(c"ggml_backend_init").ok_or_else(no_init)?;
            EntryPoints::new(init, module.function(c"ggml_backend_score"))
        };
        // SAFETY: the SDK exports this name with this signature.
        if let Some(forbid) = unsafe { module.function::<unsafe extern "C" fn(*const u8, usize)>(pass_over::EXPORT) } {
            // SAFETY: the pointer and the length describe `key`, which outlives the call.
            plan.pass_over.iter().for_each(|key| unsafe { forbid(key.as_ptr(), key.len()) });
        }
        let is_sdk_plugin = module.address(SDK_MARKER).is_some();
        Ok(Self { core, entry_points, is_sdk_plugin, module: Some(module), dropped: plan.dropped.clone() })
    }

    /// Refuses a plugin whose score is 0 or less.
    pub fn score(&self, notify: Observer) -> Result<(), Refusal> {
        notify(Event::Stage(Stage::Score));
        // SAFETY: `C` and `C-unwind` differ only in whether an exception may pass. An `EntryPoints` holds only
        // functions that can be called, and `self.module` keeps their library open.
        let call = |score| unsafe { std::mem::transmute::<ScoreFn, unsafe extern "C-unwind" fn() -> c_int>(score)() };
        let score = self.entry_points.score().map(|score| guard(Stage::Score, || call(score))).transpose()?;
        notify(Event::Score(score));
        match score {
            Some(score @ ..=0) => Err(Refusal::passed_over(
                Verdict::Unsupported,
                format!("its score is {score}: it cannot run on this machine"),
            )),
            _ => Ok(()),
        }
    }

    /// Leaves the library mapped, so that its destructors never run.
    pub fn keep_loaded(&mut self) {
        if let Some(module) = self.module.take() {
            module.keep_loaded();
        }
    }

    /// Runs `ggml_backend_init`, and checks what it registers.
    pub fn start(&mut self, notify: Observer) -> Result<Backend, Refusal> {
        // `ggml_backend_init` may start threads or hand out pointers even if it then fails, so the library has to stay.
        self.keep_loaded();
        notify(Event::Stage(Stage::Init));
        type Init = unsafe extern "C-unwind" fn() -> *mut ggml_backend_reg;
        // SAFETY: `C` and `C-unwind` differ only in whether an exception may pass. An `EntryPoints` holds only
        // functions that can be called, and their library now stays loaded.
        let raw = guard(Stage::Init, || unsafe { std::mem::transmute::<InitFn, Init>(self.entry_points.init())() })?;
        if raw.is_null() {
            return Err(Refusal::broken("ggml_backend_init failed: it returned NULL", Remedy::CheckDriver));
        }
        // SAFETY: a registry entry starts with its version in every release, and its library stays loaded.
        unsafe {
            notify(Event::ApiVersion((*raw).api_version));
            notify(Event::Stage(Stage::Devices));
            check_registry(self.core, raw, &self.dropped, notify)
        }
    }

    /// Starts the plugin, surveys what it registers, and checks known answers on each of its devices.
    pub fn prove(&mut self, notify: Observer) -> Result<(), Refusal> {
        let backend = self.start(notify)?;
        let mut survey = Survey::of(&backend, self.is_sdk_plugin, notify)?;
        notify(Event::Survey(Box::new(survey.clone())));
        proof::run(&backend, &mut survey, notify)?;
        notify(Event::Survey(Box::new(survey)));
        Ok(())
    }

    /// What can be learned of a started backend without computing.
    pub fn survey(&self, backend: &Backend) -> Result<Survey, Refusal> {
        Survey::of(backend, self.is_sdk_plugin, &mut drop)
    }
}

type ScoreFn = ggml_plugin_abi::sys::ggml_backend_score_t;
type InitFn = ggml_plugin_abi::sys::ggml_backend_init_t;

/// Examines a backend's devices in turn, and reports which one is current, so that a crash can be blamed on it.
fn for_each_device(
    backend: &Backend,
    notify: Observer,
    mut examine: impl FnMut(&Device, Observer) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let devices = backend.indexed_devices().map_err(|error| failed(&Stage::Devices, error))?;
    let count = devices.len() + backend.dropped_count();
    for (index, device) in devices {
        notify(Event::Device(Some(CurrentDevice { index, count, name: Some(device.name().into()) })));
        examine(&device, notify)?;
    }
    notify(Event::Device(None));
    Ok(())
}

/// Makes a call into a plugin, and turns what it throws into a verdict.
fn guard<T>(stage: Stage, call: impl FnOnce() -> T) -> Result<T, Refusal> {
    catch(call).map_err(|thrown| threw(&stage, &thrown.0))
}

fn threw(stage: &Stage, text: &str) -> Refusal {
    let text = &text[..text.floor_char_boundary(crate::limits::NAME_BYTES)];
    Refusal::fault(Verdict::Crashed, format!("it threw a C++ exception {stage}: {text}"), Remedy::CheckDriver)
}

/// The refusal for an error that a safe handle returned during a stage.
pub fn failed(stage: &Stage, error: Error) -> Refusal {
    match error {
        Error::Thrown { message, .. } => threw(stage, &message),
        error => Refusal::broken(format!("it failed {stage}: {error}"), Remedy::CheckDriver),
    }
}

/// Every symbol that a core exports contains one of these.
const CORE_EXPORTS: [&str; 5] = ["ggml_", "gguf_", "quantize_", "iq2xs_", "iq3xs_"];

/// Turns the dynamic linker's error message into a refusal.
fn explain_open_error(core: &Core, plan: &OpenPlan, message: &str) -> Refusal {
    let message = message.strip_prefix(&format!("{}: ", plan.path.display())).unwrap_or(message);
    #[cfg(windows)]
    if let Some(refusal) = os::explain_load_error(message, plan.missing.as_deref()) {
        return refusal;
    }
    if let Some((_, symbol)) = message.split_once("undefined symbol: ") {
        if CORE_EXPORTS.iter().any(|part| symbol.contains(part)) {
            let (version, likely) = (core.version(), release::by_import(symbol));
            return Refusal::foreign(format!("it imports {symbol}, which ggml {version} lacks: it is from {likely}"));
        }
        return Refusal::broken(format!("it cannot be linked: {message}"), Remedy::NewerSystem);
    }
    if message.contains("cannot open shared object file") {
        let missing = plan.missing.as_deref().unwrap_or("a library that it needs is missing");
        return Refusal::broken(format!("{missing}; the dynamic linker says: {message}"), Remedy::InstallLibrary);
    }
    if os::forbids_programs(Path::new(&plan.path)) {
        return Refusal::broken("it lies on a file system that is mounted noexec", Remedy::Permissions);
    }
    let remedy = if message.contains("version `") { Remedy::NewerSystem } else { Remedy::Reinstall };
    Refusal::broken(format!("the dynamic linker refuses it: {message}"), remedy)
}
