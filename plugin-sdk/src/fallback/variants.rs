//! Picking the best C plugin of a family in a folder.

use super::ForeignDevice;
use super::row_dot::Table;
use crate::{Core, EntryPoints, Error, Result};
use ggml_plugin_abi::sys::ggml_backend_score_t;
use ggml_plugin_abi::{Module, SDK_MARKER};
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{CStr, CString};
use std::path::{Path, PathBuf};

const INIT: &CStr = c"ggml_backend_init";

impl ForeignDevice {
    /// Starts the C plugin that a stock loader would pick from `folder` for a family such as `cpu`, or the next best
    /// if that one fails. Plugins made with this SDK are passed over, so a backend never falls back on itself.
    ///
    /// # Safety
    /// The family's files in the folder run in this process, and have to belong to this core's release.
    pub unsafe fn best_variant(core: &'static Core, folder: &Path, family: &str) -> Option<Self> {
        let plain = format!("{DLL_PREFIX}ggml-{family}");
        let mut ranked: Vec<(i32, PathBuf)> = Vec::new();
        for path in folder.read_dir().ok()?.flatten().map(|entry| entry.path()) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let name = name.trim_end_matches(|character: char| character == '.' || character.is_ascii_digit());
            let Some(variant) = name.strip_suffix(DLL_SUFFIX).and_then(|stem| stem.strip_prefix(&plain)) else {
                continue;
            };
            if variant.is_empty() || variant.starts_with('-') {
                // SAFETY: the caller's contract.
                match unsafe { rank(core, &path, variant.is_empty()) } {
                    Ok(rank) => ranked.push((rank, path)),
                    Err(why) => log::debug!("{} is no fallback: {why}", path.display()),
                }
            }
        }
        // A build without GGML_BACKEND_DL links its backends, and their files have only this entry.
        let linked_init = CString::new(format!("ggml_backend_{family}_reg")).ok()?;
        ranked.sort_by(|a, b| b.0.cmp(&a.0).then_with(|| a.1.cmp(&b.1)));
        ranked.into_iter().find_map(|(_, path)| {
            // SAFETY: the caller's contract.
            let started = unsafe { Self::start_file(core, &path, &[INIT, &linked_init]) };
            started.inspect_err(|why| log::warn!("{} is no fallback: {why}", path.display())).ok()
        })
    }

    /// Starts one plugin file.
    ///
    /// # Safety
    /// The file runs in this process, and has to belong to this core's release.
    pub unsafe fn load(core: &'static Core, path: &Path) -> Result<Self> {
        // SAFETY: the caller's contract.
        unsafe { Self::start_file(core, path, &[INIT]) }
    }

    /// # Safety
    /// As for [`load`](Self::load), and each entry has the signature of `ggml_backend_init`.
    unsafe fn start_file(core: &'static Core, path: &Path, entries: &[&CStr]) -> Result<Self> {
        // SAFETY: the caller's contract, and the module is kept loaded.
        let (entry_points, row_dots) = unsafe {
            let module = open(core, path)?;
            let init = entries
                .iter()
                .find_map(|entry| module.function(entry))
                .ok_or_else(|| Error::failed("it exports no ggml_backend_init"))?;
            let row_dots = Table::of(&module);
            module.keep_loaded();
            (EntryPoints::new(init, None), row_dots)
        };
        let mut device = Self::start(core, entry_points, Some(path.to_owned()))?;
        device.row_dots = row_dots;
        Ok(device)
    }
}

/// # Safety
/// The file's constructors run.
unsafe fn open(core: &Core, path: &Path) -> Result<Module> {
    if ggml_plugin_abi::pass_over::contains(path) {
        return Err(Error::failed("the host has refused it"));
    }
    // SAFETY: the caller's contract.
    let module = unsafe { Module::open(path) }.map_err(Error::failed)?;
    if core.is_linked_by(&module) == Some(false) {
        return Err(Error::failed("it belongs to another ggml core"));
    }
    Ok(module)
}

/// A variant's score. The family's plain file is the last resort, and needs none.
///
/// # Safety
/// The file's constructors and its score run.
unsafe fn rank(core: &Core, path: &Path, is_plain: bool) -> Result<i32> {
    // SAFETY: the caller's contract.
    let module = unsafe { open(core, path) }?;
    if module.address(SDK_MARKER).is_some() {
        return Err(Error::failed("it is not a C plugin"));
    }
    // SAFETY: the export has this signature, and the module is open.
    match unsafe { module.function::<ggml_backend_score_t>(c"ggml_backend_score").map(|score| score()) } {
        Some(..=0) => Err(Error::failed("it does not support this machine")),
        _ if is_plain => Ok(0),
        Some(score) => Ok(score),
        None => Err(Error::failed("it has no score")),
    }
}
