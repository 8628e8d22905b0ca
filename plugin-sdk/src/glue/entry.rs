//! `ggml_backend_score` and `ggml_backend_init`.

use super::guard::Guard;
use super::{lock, logger, registry};
use crate::{Backend, Core, EntryPoints, Error, Result};
use ggml_plugin_abi::{Module, sys};
use std::any::TypeId;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ptr::{NonNull, null_mut};
use std::sync::{Arc, Mutex, Once};

struct Started(NonNull<sys::ggml_backend_reg>);

// SAFETY: a registry entry is never changed or freed, and its backend is `Sync`.
unsafe impl Send for Started {}

/// A backend for static registration, as with `ggml_host::Host` or `ggml_backend_register`.
pub const fn entry_points<B: Backend>() -> EntryPoints {
    extern "C" fn linked_init<B: Backend>() -> *mut sys::ggml_backend_reg {
        init::<B>(|_| {})
    }
    // SAFETY: these are the functions behind a plugin's exports.
    unsafe { EntryPoints::new(linked_init::<B>, Some(score::<B>)) }
}

/// The body of the exported `ggml_backend_score`.
pub fn plugin_score<B: Backend>() -> c_int {
    prepare_plugin::<B>();
    score::<B>()
}

/// The body of the exported `ggml_backend_init`, for an export of your own such as `ggml_backend_cann_reg`.
///
/// Unlike [`entry_points`], it also sends the plugin's log to ggml's. NULL on failure.
pub fn plugin_init<B: Backend>() -> *mut sys::ggml_backend_reg {
    prepare_plugin::<B>();
    init::<B>(registry::name_devices_after_stock_registry)
}

/// The start of a host's bytes. Only a call from C can make one, so the export needs no `unsafe` in the plugin's crate.
#[repr(transparent)]
pub struct Bytes(*const u8);

/// The body of the exported `ggml_backend_rs_pass_over`.
pub fn pass_over(file: Bytes, length: usize) {
    // SAFETY: the host passes that many bytes.
    ggml_plugin_abi::pass_over::add(unsafe { std::slice::from_raw_parts(file.0, length) });
}

fn prepare_plugin<B: Backend>() {
    static PINNED: Once = Once::new();
    let _ = Guard::new(B::NAME).call("start-up", || {
        // Loaders close what they have scored or unregistered, but buffers and threads may outlive that.
        PINNED.call_once(|| Module::this().map_or((), Module::keep_loaded));
        logger::install();
        Ok(())
    });
}

/// The core and the positive score.
fn qualify<B: Backend>() -> Result<(&'static Core, c_int)> {
    let core = Core::current().map_err(Error::failed)?;
    match B::score(core)? {
        0 => Err(Error::failed("it does not support this machine")),
        score => Ok((core, score.try_into().unwrap_or(c_int::MAX))),
    }
}

extern "C" fn score<B: Backend>() -> c_int {
    let score = || {
        let score = qualify::<B>().inspect_err(|why| log::warn!("{}: scores 0: {why}", B::NAME));
        Ok(score.map_or(0, |(_, score)| score))
    };
    Guard::new(B::NAME).call("ggml_backend_score", score).unwrap_or(0)
}

/// Every call gives the same entry. A failure is not remembered, so a later call tries again.
fn init<B: Backend>(on_start: fn(NonNull<sys::ggml_backend_reg>)) -> *mut sys::ggml_backend_reg {
    // A lock for each type, since one backend may start another.
    static STARTED: Mutex<BTreeMap<TypeId, Arc<Mutex<Option<Started>>>>> = Mutex::new(BTreeMap::new());
    let start = || {
        let slot = lock(&STARTED).entry(TypeId::of::<B>()).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(Started(reg)) = *slot {
            return Ok(reg);
        }
        let (core, _) = qualify::<B>()?;
        let reg = registry::register(core, B::new(core)?)?;
        on_start(reg);
        *slot = Some(Started(reg));
        Ok(reg)
    };
    Guard::new(B::NAME).call("ggml_backend_init", start).map_or(null_mut(), NonNull::as_ptr)
}
