//! The bodies of a plugin's exports, `ggml_backend_score` and `ggml_backend_init`.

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

/// Returns a backend's entry points for static registration, as with `ggml_host::Host` or `ggml_backend_register`.
pub const fn entry_points<B: Backend>() -> EntryPoints {
    extern "C" fn linked_init<B: Backend>() -> *mut sys::ggml_backend_reg {
        init::<B>(|_| {})
    }
    // SAFETY: these are the functions behind an SDK plugin's exports. They adapt to the process's core, and are linked
    // into the caller's own module.
    unsafe { EntryPoints::new(linked_init::<B>, Some(score::<B>)) }
}

/// The body of the exported `ggml_backend_score`.
pub fn plugin_score<B: Backend>() -> c_int {
    prepare_plugin::<B>();
    score::<B>()
}

/// The body of the exported `ggml_backend_init`, for use in an export of your own such as `ggml_backend_cann_reg`.
///
/// Unlike [`entry_points`], it also sends the plugin's log to ggml's log callback. Returns NULL on failure.
pub fn plugin_init<B: Backend>() -> *mut sys::ggml_backend_reg {
    prepare_plugin::<B>();
    init::<B>(registry::name_devices_after_stock_registry)
}

/// A pointer to bytes that the host passes to an export. Safe Rust cannot construct this type, so [`pass_over`] can be
/// a safe function, and the plugin's crate needs no `unsafe`.
#[repr(transparent)]
pub struct Bytes(*const u8);

/// The body of the exported `ggml_backend_rs_pass_over`.
pub fn pass_over(file: Bytes, length: usize) {
    // SAFETY: a `Bytes` comes only from the host's call of the export, which passes a pointer to `length` readable
    // bytes.
    ggml_plugin_abi::pass_over::add(unsafe { std::slice::from_raw_parts(file.0, length) });
}

/// Pins the plugin's library in memory and installs its logger.
fn prepare_plugin<B: Backend>() {
    static PINNED: Once = Once::new();
    let _ = Guard::new(B::NAME).call("start-up", || {
        // A loader closes a plugin after scoring or unregistering it, but the plugin's buffers and threads may still be
        // in use.
        PINNED.call_once(|| Module::this().map_or((), Module::keep_loaded));
        logger::install();
        Ok(())
    });
}

/// Returns the core and the backend's positive score, or the reason why the backend cannot run.
fn core_and_score<B: Backend>() -> Result<(&'static Core, c_int)> {
    let core = Core::current().map_err(Error::failed)?;
    match B::score(core)? {
        0 => Err(Error::failed("it does not support this machine")),
        score => Ok((core, score.try_into().unwrap_or(c_int::MAX))),
    }
}

extern "C" fn score<B: Backend>() -> c_int {
    let score = || {
        let score = core_and_score::<B>().inspect_err(|why| log::warn!("{}: scores 0: {why}", B::NAME));
        Ok(score.map_or(0, |(_, score)| score))
    };
    Guard::new(B::NAME).call("ggml_backend_score", score).unwrap_or(0)
}

/// Starts the backend once, and returns the same registry entry on every call. A failure is not cached, so a later call
/// tries again.
fn init<B: Backend>(on_start: fn(NonNull<sys::ggml_backend_reg>)) -> *mut sys::ggml_backend_reg {
    // Each backend type has its own lock, because one backend may start another while it holds its lock.
    static STARTED: Mutex<BTreeMap<TypeId, Arc<Mutex<Option<Started>>>>> = Mutex::new(BTreeMap::new());
    let start = || {
        let slot = lock(&STARTED).entry(TypeId::of::<B>()).or_default().clone();
        let mut slot = lock(&slot);
        if let Some(Started(reg)) = *slot {
            return Ok(reg);
        }
        let (core, _) = core_and_score::<B>()?;
        let reg = registry::register(core, B::new(core)?)?;
        on_start(reg);
        *slot = Some(Started(reg));
        Ok(reg)
    };
    Guard::new(B::NAME).call("ggml_backend_init", start).map_or(null_mut(), NonNull::as_ptr)
}
