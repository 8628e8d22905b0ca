//! Running a plugin's code, step by step. The probe does all the steps, and the host repeats those that loading takes.

mod cases;
mod progress;
mod proof;
mod quantized;
mod release;
mod slots;
mod survey;

pub use progress::{CurrentDevice, DroppedDevice, Event, Findings, Stage, Tell};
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

/// What opening a library takes. Paths are `OsString`s, which cross to the probe whatever their bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub path: OsString,
    /// The names and files of libraries to load first.
    pub preload: Vec<(OsString, OsString)>,
    pub links_core: bool,
    /// The reason to give if the dynamic linker misses a library.
    pub missing: Option<String>,
    /// Refused files, which a plugin that falls back on others must leave alone.
    pub pass_over: Vec<Vec<u8>>,
    /// The indices of its faulty devices, which are left alone.
    pub dropped: Vec<usize>,
}

/// A plugin's entry points, from a file or linked in.
pub struct Plugin {
    core: &'static Core,
    entry_points: EntryPoints,
    module: Option<Module>,
    /// It was built with the Rust SDK, and so fits any core that it accepts.
    adapts: bool,
    dropped: Vec<usize>,
}

/// Opens a core.
///
/// # Safety
/// The file's code runs in this process.
pub unsafe fn open_core(opening: &Opening) -> Result<&'static Core, ggml_plugin_abi::CoreError> {
    // SAFETY: the caller's contract.
    unsafe {
        preload(opening);
        Core::open(Path::new(&opening.path))
    }
}

/// # Safety
/// The libraries' constructors run.
unsafe fn preload(opening: &Opening) {
    for (name, file) in &opening.preload {
        // SAFETY: the caller's contract.
        unsafe { os::preload(name, Path::new(file)) };
    }
}

impl Plugin {
    pub fn linked(core: &'static Core, entry_points: EntryPoints) -> Self {
        Self { core, entry_points, module: None, adapts: false, dropped: Vec::new() }
    }

    /// # Safety
    /// The file's code runs in this process.
    pub unsafe fn open(core: &'static Core, opening: &Opening, tell: Tell) -> Result<Self, Refusal> {
        tell(Event::Stage(Stage::Open));
        let path = Path::new(&opening.path);
        // SAFETY: the caller's contract.
        let open = || guard(Stage::Open, || unsafe { Module::open(path) });
        // SAFETY: the caller's contract.
        unsafe { preload(opening) };
        let mut opened = open()?;
        // A C plugin may count on the application to have linked the core.
        if !opening.links_core && !opened.as_ref().is_ok_and(|module| module.address(SDK_MARKER).is_some()) {
            os::make_global(core.path());
            if opened.is_err() {
                opened = open()?;
            }
        }
        let module = opened.map_err(|error| unopened(core, opening, &error.to_string()))?;
        if core.is_linked_by(&module) == Some(false) {
            let other = Core::linked_by(&module).map(|other| other.path().to_owned()).unwrap_or_default();
            return Err(Refusal::foreign(format!("it binds to another core, {}", other.display())));
        }
        // SAFETY: ggml gives these names their signatures, and `Self` keeps the module open.
        let entry_points = unsafe {
            let init = module.function(c"ggml_backend_init");
            let init =
                init.ok_or_else(|| Refusal::broken("it does not export ggml_backend_init", Remedy::DynamicBuild))?;
            EntryPoints::new(init, module.function(c"ggml_backend_score"))
        };
        // SAFETY: the SDK gives the name this signature.
        if let Some(tell) = unsafe { module.function::<unsafe extern "C" fn(*const u8, usize)>(pass_over::EXPORT) } {
            // SAFETY: each key has that many bytes.
            opening.pass_over.iter().for_each(|key| unsafe { tell(key.as_ptr(), key.len()) });
        }
        let adapts = module.address(SDK_MARKER).is_some();
        Ok(Self { core, entry_points, adapts, module: Some(module), dropped: opening.dropped.clone() })
    }

    /// Refuses a plugin whose score is 0 or less.
    pub fn score(&self, tell: Tell) -> Result<(), Refusal> {
        tell(Event::Stage(Stage::Score));
        // SAFETY: the two ABIs differ only in whether an exception may pass, and `EntryPoints` vouches for the rest.
        let call = |score| unsafe { std::mem::transmute::<ScoreFn, unsafe extern "C-unwind" fn() -> c_int>(score)() };
        let score = self.entry_points.score().map(|score| guard(Stage::Score, || call(score))).transpose()?;
        tell(Event::Score(score));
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
    pub fn start(&mut self, tell: Tell) -> Result<Backend, Refusal> {
        // It may start threads or hand out pointers, also when it then fails.
        self.keep_loaded();
        tell(Event::Stage(Stage::Init));
        type Init = unsafe extern "C-unwind" fn() -> *mut ggml_backend_reg;
        // SAFETY: as in `score`.
        let raw = guard(Stage::Init, || unsafe { std::mem::transmute::<InitFn, Init>(self.entry_points.init())() })?;
        if raw.is_null() {
            return Err(Refusal::broken("ggml_backend_init failed: it returned NULL", Remedy::CheckDriver));
        }
        // SAFETY: a registry entry starts with its version in every release, and its library stays loaded.
        unsafe {
            tell(Event::ApiVersion((*raw).api_version));
            tell(Event::Stage(Stage::Devices));
            check_registry(self.core, raw, &self.dropped, tell)
        }
    }

    /// Everything that the probe asks of a plugin that may be loaded.
    pub fn prove(&mut self, tell: Tell) -> Result<(), Refusal> {
        let backend = self.start(tell)?;
        let mut survey = Survey::of(&backend, self.adapts, tell)?;
        tell(Event::Survey(Box::new(survey.clone())));
        proof::run(&backend, &mut survey, tell)?;
        tell(Event::Survey(Box::new(survey)));
        Ok(())
    }

    /// What can be learned of a started backend without computing.
    pub fn survey(&self, backend: &Backend) -> Result<Survey, Refusal> {
        Survey::of(backend, self.adapts, &mut drop)
    }
}

type ScoreFn = ggml_plugin_abi::sys::ggml_backend_score_t;
type InitFn = ggml_plugin_abi::sys::ggml_backend_init_t;

/// Examines a backend's devices in turn, and tells which one is current.
fn for_each_device(
    backend: &Backend,
    tell: Tell,
    mut examine: impl FnMut(&Device, Tell) -> Result<(), Refusal>,
) -> Result<(), Refusal> {
    let devices = backend.indexed_devices().map_err(|error| failed(&Stage::Devices, error))?;
    let count = devices.len() + backend.dropped_count();
    for (index, device) in devices {
        tell(Event::Device(Some(CurrentDevice { index, count, name: Some(device.name().into()) })));
        examine(&device, tell)?;
    }
    tell(Event::Device(None));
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

/// The verdict for what a safe handle reported.
pub fn failed(stage: &Stage, error: Error) -> Refusal {
    match error {
        Error::Thrown { message, .. } => threw(stage, &message),
        error => Refusal::broken(format!("it failed {stage}: {error}"), Remedy::CheckDriver),
    }
}

/// Every name that a core exports holds one of these.
const CORE_EXPORTS: [&str; 5] = ["ggml_", "gguf_", "quantize_", "iq2xs_", "iq3xs_"];

/// The verdict for the dynamic linker's message.
fn unopened(core: &Core, opening: &Opening, message: &str) -> Refusal {
    let message = message.strip_prefix(&format!("{}: ", opening.path.display())).unwrap_or(message);
    #[cfg(windows)]
    if let Some(refusal) = os::explain_load_error(message, opening.missing.as_deref()) {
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
        let reason =
            opening.missing.clone().unwrap_or_else(|| format!("a library that it needs is missing: {message}"));
        return Refusal::broken(reason, Remedy::InstallLibrary);
    }
    if os::forbids_programs(Path::new(&opening.path)) {
        return Refusal::broken("it lies on a file system that is mounted noexec", Remedy::Permissions);
    }
    let remedy = if message.contains("version `") { Remedy::NewerSystem } else { Remedy::Reinstall };
    Refusal::broken(format!("the dynamic linker refuses it: {message}"), remedy)
}
