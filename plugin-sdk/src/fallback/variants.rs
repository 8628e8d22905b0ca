//! Finding the best C plugin of a family that fits this core and this machine.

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
    /// Either of those with a version after it, which a stock loader ignores.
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
    /// Starts the best C backend of a family such as `cpu` that fits this core and this machine.
    ///
    /// It takes what a stock loader would pick from each folder in turn, then a backend that the process has loaded
    /// already, whatever its name, and last a file with a versioned name. So it opens a file that a stock loader would
    /// not only when the application has no such backend at all. A file that is damaged or from another release is
    /// skipped with a warning. Plugins made with this SDK are skipped too, so a backend never falls back on itself.
    ///
    /// # Safety
    /// The constructors and entry points of the family's files in the folders run in this process.
    pub unsafe fn find(core: &'static Core, folders: &[&Path], family: &str) -> Option<Self> {
        let mut search = Search::new(core, family)?;
        // SAFETY: the caller allows the folders' files to run, and the loaded backends have run already.
        unsafe {
            (folders.iter().find_map(|folder| search.in_folder(folder, &[Form::Variant, Form::Plain])))
                .or_else(|| search.in_process())
                .or_else(|| folders.iter().find_map(|folder| search.in_folder(folder, &[Form::Versioned])))
        }
    }

    /// As [`find`](Self::find), but only in one folder.
    ///
    /// # Safety
    /// As for [`find`](Self::find).
    pub unsafe fn best_variant(core: &'static Core, folder: &Path, family: &str) -> Option<Self> {
        // SAFETY: the caller allows the folder's files to run.
        unsafe { Search::new(core, family)?.in_folder(folder, &[Form::Variant, Form::Plain, Form::Versioned]) }
    }

    /// Starts one plugin file, if it fits this core and this machine.
    ///
    /// # Safety
    /// The file's constructors and entry points run in this process.
    pub unsafe fn load(core: &'static Core, path: &Path) -> Result<Self> {
        // SAFETY: the caller allows the file to run, and `INIT` is ggml's entry point.
        unsafe { start(core, open(core, path)?, &[INIT]) }
    }
}

struct Search<'a> {
    core: &'static Core,
    family: &'a str,
    /// The only entry point of a backend that was built to be linked, without GGML_BACKEND_DL.
    linked_init: CString,
    /// No file is tried or reported twice, under any of its links.
    tried: BTreeSet<Vec<u8>>,
}

impl<'a> Search<'a> {
    fn new(core: &'static Core, family: &'a str) -> Option<Self> {
        let linked_init = CString::new(format!("ggml_backend_{family}_reg")).ok()?;
        Some(Self { core, family, linked_init, tried: BTreeSet::new() })
    }

    /// Files of one form are opened only when those of the earlier forms gave nothing.
    ///
    /// # Safety
    /// The family's files in the folder may run.
    unsafe fn in_folder(&mut self, folder: &Path, forms: &[Form]) -> Option<ForeignDevice> {
        let mut files: Vec<_> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
        files.sort();
        let family = self.family;
        forms.iter().find_map(|&form| {
            let files = files.iter().filter(|file| Form::of(file, family) == Some(form));
            // SAFETY: the caller allows these files to run.
            let modules = files.filter_map(|file| unsafe { self.open(file) }).collect();
            // SAFETY: as above.
            unsafe { self.start_best(modules) }
        })
    }

    /// Wheels rename their libraries, and some applications link the backend into one of their own.
    ///
    /// # Safety
    /// The entry points of the family's loaded backends may run.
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
        // SAFETY: the caller allows these entry points to run.
        unsafe { self.start_best(modules) }
    }

    /// # Safety
    /// The file's constructors may run.
    unsafe fn open(&mut self, file: &Path) -> Option<Module> {
        // A host reports the files that it has refused.
        if pass_over::contains(file) || !self.tried.insert(pass_over::key(file)) {
            return None;
        }
        // SAFETY: the caller allows it.
        unsafe { open(self.core, file) }.inspect_err(|why| report(file, why)).ok()
    }

    /// # Safety
    /// The modules' entry points may run.
    unsafe fn start_best(&self, modules: Vec<Module>) -> Option<ForeignDevice> {
        // SAFETY: the caller allows the score to run.
        let ranked_at = |(found, module)| Some((unsafe { rank(&module, found) }?, module));
        let mut ranked: Vec<_> = modules.into_iter().enumerate().filter_map(ranked_at).collect();
        ranked.sort_by(|(a, _), (b, _)| a.cmp(b));
        ranked.into_iter().find_map(|(_, module)| {
            let file: PathBuf = module.path().into();
            // SAFETY: the caller allows it to run, and both entry points have the signature of `ggml_backend_init`.
            unsafe { start(self.core, module, &[INIT, &self.linked_init]) }.inspect_err(|why| report(&file, why)).ok()
        })
    }
}

fn report(file: &Path, why: &Error) {
    log::warn!("{} is no fallback: {why}", file.display());
}

/// # Safety
/// The file's constructors may run.
unsafe fn open(core: &Core, path: &Path) -> Result<Module> {
    if pass_over::contains(path) {
        return Err(Error::failed("the host has refused it"));
    }
    #[cfg(target_os = "linux")]
    fit::check_complete(path)?;
    // SAFETY: the caller allows it.
    let module = unsafe { Module::open(path) }.map_err(Error::failed)?;
    if core.is_linked_by(&module) == Some(false) {
        return Err(Error::failed("it belongs to another ggml core"));
    }
    Ok(module)
}

/// Its score, or 0 if it has none. `None` for one of the SDK's plugins, and for one that declines this machine.
///
/// # Safety
/// The module's score may run.
unsafe fn rank(module: &Module, found: usize) -> Option<VariantRank> {
    if module.address(SDK_MARKER).is_some() {
        return None;
    }
    // SAFETY: the export has this signature in every release, and the module is open.
    let score = unsafe { module.function::<ggml_backend_score_t>(c"ggml_backend_score").map(|score| score()) };
    // A folder's files arrive sorted by name, so `found` already breaks ties by name.
    score.is_none_or(|score| score > 0).then(|| VariantRank::new(score, None, found))
}

/// Each check makes the next one safe to run.
///
/// # Safety
/// The module's entry points may run, and each of `entries` has the signature of `ggml_backend_init`.
unsafe fn start(core: &'static Core, module: Module, entries: &[&CStr]) -> Result<ForeignDevice> {
    // SAFETY: the caller vouches for the entry points, and the module stays loaded once one of them may have run.
    unsafe {
        fit::check_instructions(&module)?;
        let init = entries.iter().find_map(|entry| module.function(entry));
        let init = init.ok_or_else(|| Error::failed("it exports no ggml_backend_init"))?;
        let module = std::mem::ManuallyDrop::new(module);
        let mut device = ForeignDevice::start(core, EntryPoints::new(init, None), Some(module.path().into()))?;
        fit::check_release(&device, &module)?;
        (device.row_dots, device.open_mp) = (Table::of(&module), OpenMp::of(&module));
        Ok(device)
    }
}
