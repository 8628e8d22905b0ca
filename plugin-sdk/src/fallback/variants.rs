//! Finds the best C plugin of a family, such as `cpu`, that works with this core and this machine.

use super::row_dot::Table;
use super::threads::OpenMp;
use super::{ForeignDevice, fit};
use crate::{Core, EntryPoints, Error, Result};
use ggml_plugin_abi::sys::ggml_backend_score_t;
use ggml_plugin_abi::variant::{FileName, VariantRank};
use ggml_plugin_abi::{Module, SDK_MARKER, pass_over};
use std::collections::BTreeSet;
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};

const INIT: &CStr = c"ggml_backend_init";

/// The forms of a plugin's file name.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `libggml-cpu-haswell.so`
    Variant,
    /// `libggml-cpu.so`
    Plain,
    /// Either form followed by a version, as in `libggml-cpu.so.0`. ggml's own loader ignores such files.
    Versioned,
}

impl Form {
    fn of(file: &Path, family: &str) -> Option<Self> {
        let name = file.file_name()?.to_string_lossy();
        let name = FileName::parse(&name).filter(|name| name.has_exact_case)?;
        let variant = name.short.strip_prefix(family)?;
        match variant {
            _ if !variant.is_empty() && !variant.starts_with('-') => None,
            _ if name.is_versioned => Some(Self::Versioned),
            "" => Some(Self::Plain),
            _ => Some(Self::Variant),
        }
    }
}

impl ForeignDevice {
    /// Starts the best C backend of a family, such as `cpu`, that works with this core and this machine.
    ///
    /// The search first takes what ggml's own loader would pick from each folder in turn. Next it tries a backend that
    /// the process has already loaded, whatever its file name, and last the files with versioned names. So it opens a
    /// file that ggml's loader would ignore only if the application has no such backend at all.
    ///
    /// A file that is damaged or from another release is skipped with a warning. Plugins built with this SDK are
    /// skipped too, so a backend never falls back on itself.
    ///
    /// # Safety
    /// The family's files in the folders must be trusted: their constructors and entry points run in this process.
    pub unsafe fn find(core: &'static Core, folders: &[&Path], family: &str) -> Option<Self> {
        let mut search = Search::new(core, family)?;
        // SAFETY: the caller trusts the family's files in the folders, and the process already trusts the backends that
        // it has loaded.
        unsafe {
            (folders.iter().find_map(|folder| search.in_folder(folder, &[Form::Variant, Form::Plain])))
                .or_else(|| search.in_process())
                .or_else(|| folders.iter().find_map(|folder| search.in_folder(folder, &[Form::Versioned])))
        }
    }

    /// Like [`find`](Self::find), but searches only one folder, and not the backends that are already loaded.
    ///
    /// # Safety
    /// The family's files in the folder must be trusted: their constructors and entry points run in this process.
    pub unsafe fn best_variant(core: &'static Core, folder: &Path, family: &str) -> Option<Self> {
        // SAFETY: the caller trusts the family's files in this folder.
        unsafe { Search::new(core, family)?.in_folder(folder, &[Form::Variant, Form::Plain, Form::Versioned]) }
    }

    /// Starts one plugin file, if it works with this core and this machine.
    ///
    /// # Safety
    /// The file must be trusted: its constructors and entry points run in this process.
    pub unsafe fn load(core: &'static Core, path: &Path) -> Result<Self> {
        // SAFETY: the caller trusts the file, and `INIT` names `ggml_backend_init` itself.
        unsafe { start(core, open(core, path)?, &[INIT]) }
    }
}

struct Search<'a> {
    core: &'static Core,
    family: &'a str,
    /// The name `ggml_backend_FAMILY_reg`, which is the only entry point of a backend built without GGML_BACKEND_DL.
    linked_init: CString,
    /// The canonical paths of the files seen so far, so that no file is tried or reported twice through a symbolic
    /// link.
    tried: BTreeSet<Vec<u8>>,
}

impl<'a> Search<'a> {
    fn new(core: &'static Core, family: &'a str) -> Option<Self> {
        let linked_init = CString::new(format!("ggml_backend_{family}_reg")).ok()?;
        Some(Self { core, family, linked_init, tried: BTreeSet::new() })
    }

    /// Starts the best plugin in a folder. Files of each form are opened only if the earlier `forms` gave no device.
    ///
    /// # Safety
    /// The family's files in the folder are trusted to run.
    unsafe fn in_folder(&mut self, folder: &Path, forms: &[Form]) -> Option<ForeignDevice> {
        let mut files: Vec<_> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
        files.sort();
        let family = self.family;
        forms.iter().find_map(|&form| {
            let files = files.iter().filter(|file| Form::of(file, family) == Some(form));
            // SAFETY: these are the family's files in the folder, which the caller trusts.
            let modules = files.filter_map(|file| unsafe { self.open(file) }).collect();
            // SAFETY: the modules come from the same trusted files.
            unsafe { self.start_best(modules) }
        })
    }

    /// Starts a backend that the process has already loaded. File names are no help here: Python wheels rename their
    /// libraries, and some applications link the backend into a library of their own.
    ///
    /// # Safety
    /// The entry points of the family's loaded backends are trusted to run.
    unsafe fn in_process(&mut self) -> Option<ForeignDevice> {
        let entries: BTreeSet<_> =
            Module::loaded().iter().filter_map(|module| module.address(&self.linked_init)).collect();
        let owners = entries.into_iter().filter_map(|entry| Module::containing(entry));
        let usable = |module: &Module| {
            self.core.is_linked_by(module) != Some(false)
                && !pass_over::contains(module.path())
                && self.tried.insert(pass_over::key(module.path()))
        };
        let modules = owners.filter(usable).collect();
        // SAFETY: these modules are the family's loaded backends, which the caller trusts.
        unsafe { self.start_best(modules) }
    }

    /// Opens a file that has not been tried yet, and logs a warning if that fails.
    ///
    /// # Safety
    /// The file's constructors are trusted to run.
    unsafe fn open(&mut self, file: &Path) -> Option<Module> {
        // The host has already reported the files that it refused, so skip them silently.
        if pass_over::contains(file) || !self.tried.insert(pass_over::key(file)) {
            return None;
        }
        // SAFETY: the caller trusts this file's constructors.
        unsafe { open(self.core, file) }.inspect_err(|why| report(file, why)).ok()
    }

    /// Tries the modules from the highest score down, and returns the first device that starts.
    ///
    /// # Safety
    /// The modules' entry points are trusted to run.
    unsafe fn start_best(&self, modules: Vec<Module>) -> Option<ForeignDevice> {
        // SAFETY: the caller trusts the modules' entry points, which include the score.
        let ranked_at = |(found, module)| Some((unsafe { rank(&module, found) }?, module));
        let mut ranked: Vec<_> = modules.into_iter().enumerate().filter_map(ranked_at).collect();
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        ranked.into_iter().find_map(|(_, module)| {
            let file: PathBuf = module.path().into();
            // SAFETY: the caller trusts the module, and both entry points have the signature of `ggml_backend_init`.
            unsafe { start(self.core, module, &[INIT, &self.linked_init]) }.inspect_err(|why| report(&file, why)).ok()
        })
    }
}

fn report(file: &Path, why: &Error) {
    log::warn!("{} is no fallback: {why}", file.display());
}

/// Opens a plugin file, unless the host has refused it, it is truncated, or it links another core.
///
/// # Safety
/// The file's constructors are trusted to run.
unsafe fn open(core: &Core, path: &Path) -> Result<Module> {
    if pass_over::contains(path) {
        return Err(Error::failed("the host has refused it"));
    }
    #[cfg(target_os = "linux")]
    fit::check_complete(path)?;
    // SAFETY: the caller trusts this file's constructors.
    let module = unsafe { Module::open(path) }.map_err(Error::failed)?;
    if core.is_linked_by(&module) == Some(false) {
        return Err(Error::failed("it belongs to another ggml core"));
    }
    Ok(module)
}

/// Scores a plugin. Returns `None` for a plugin built with this SDK, and for one whose score says that it cannot run
/// here.
///
/// # Safety
/// The module's `ggml_backend_score` is trusted to run.
unsafe fn rank(module: &Module, found: usize) -> Option<VariantRank> {
    if module.address(SDK_MARKER).is_some() {
        return None;
    }
    // SAFETY: the caller trusts the function, which has this signature in every release, and the module is open.
    let score = unsafe { module.function::<ggml_backend_score_t>(c"ggml_backend_score").map(|score| score()) };
    // A folder's files arrive sorted by name, so `found` already breaks ties by name.
    score.is_none_or(|score| score > 0).then(|| VariantRank::new(score, None, found))
}

/// Checks and starts a plugin through the first of `entries` that it exports. Each check makes the next step safe to
/// run.
///
/// # Safety
/// The module's entry points are trusted to run, and each of `entries` has the signature of `ggml_backend_init`.
unsafe fn start(core: &'static Core, module: Module, entries: &[&CStr]) -> Result<ForeignDevice> {
    // SAFETY: the caller trusts the entry points and guarantees their signature. Once one of them has run, the module
    // stays loaded for good, whatever the outcome.
    unsafe {
        fit::check_instructions(&module)?;
        let init = entries.iter().find_map(|entry| module.function(entry));
        let init = init.ok_or_else(|| Error::failed("it exports no ggml_backend_init"))?;
        let started = ForeignDevice::start(core, EntryPoints::new(init, None), Some(module.path().into()));
        let checked = started.and_then(|mut device| {
            fit::check_release(&device, &module)?;
            (device.row_dots, device.open_mp) = (Table::of(&module), OpenMp::of(&module));
            Ok(device)
        });
        module.keep_loaded();
        checked
    }
}
