//! Keeps ggml's stock registry and the process-wide host in sync.
//!
//! Both can be in use at once: a distribution links its backends into the stock registry, and a language binding may
//! call the stock registry through `dlsym` while the libraries that it drives call this one.

use super::{IS_LOADING, stock};
use crate::{ggml_backend_dev_t, ggml_backend_reg_t};
use ggml_host::{Host, Result};
use ggml_host::{call, escape};
use ggml_plugin_abi::Module;
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_backend_reg_count() -> usize;
        fn ggml_backend_reg_get(usize) -> ggml_backend_reg_t;
        fn ggml_backend_dev_count() -> usize;
        fn ggml_backend_dev_get(usize) -> ggml_backend_dev_t;
        fn ggml_backend_register(ggml_backend_reg_t);
        fn ggml_backend_device_register(ggml_backend_dev_t);
        fn ggml_backend_unload(ggml_backend_reg_t);
    }
}

#[derive(Clone, Copy)]
pub struct Counts {
    pub backends: usize,
    pub devices: usize,
}

/// A snapshot of the stock registry's backends and devices.
struct Content {
    backends: Vec<ggml_backend_reg_t>,
    devices: Vec<ggml_backend_dev_t>,
}

// SAFETY: ggml's registry entries and devices are not tied to the thread that created them.
unsafe impl Send for Content {}

/// The stock registry's content when it was last read. This lock also serializes our calls into that registry.
static LAST_SEEN: Mutex<Content> = Mutex::new(Content { backends: Vec::new(), devices: Vec::new() });

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
    static BEING_READ: Cell<Option<Counts>> = const { Cell::new(None) };
}

/// The stock registry's counts, while this thread is reading that registry.
///
/// Its getters check an index by calling the exported count function, which resolves to ours, so ours must return the
/// stock count meanwhile.
pub fn counts_while_read() -> Option<Counts> {
    BEING_READ.get()
}

/// Applies the stock registry's changes to `host`. Returns true only the first time that backends or devices are added.
pub fn adopt_changes(host: &Host) -> bool {
    static HAS_ADOPTED: AtomicBool = AtomicBool::new(false);
    in_turn(|stock, last_seen| adopt(stock, last_seen, host)) == Some(true) && !HAS_ADOPTED.swap(true, Ordering::AcqRel)
}

/// Adds to the stock registry the backends and devices that only `host` has.
pub fn publish(host: &Host) {
    in_turn(|stock, last_seen| {
        adopt(stock, last_seen, host)?;
        // Registering a backend would also register its faulty devices. So a backend with dropped devices is skipped,
        // and its good devices are registered one by one below.
        let backends = host.backends().into_iter().filter(|backend| backend.dropped_count() == 0);
        for backend in backends.filter(|backend| !last_seen.backends.contains(&backend.as_raw())) {
            // SAFETY: the host has validated this entry of the same core, and never unloads its library.
            call("registering a backend", || unsafe { (stock.ggml_backend_register)(backend.as_raw()) })?;
        }
        let known = read(stock)?.devices;
        for device in host.registered_devices().iter().filter(|device| !known.contains(&device.as_raw())) {
            // SAFETY: the host has validated this device of the same core, and never unloads its library.
            call("registering a device", || unsafe { (stock.ggml_backend_device_register)(device.as_raw()) })?;
        }
        *last_seen = read(stock)?;
        Ok(())
    });
}

/// Removes a backend from the stock registry.
pub fn withdraw(backend: ggml_backend_reg_t) {
    in_turn(|stock, last_seen| {
        // SAFETY: the stock function ignores an entry that it does not hold. The libraries of those that it holds were
        // pinned by `adopt`, so unloading one unmaps no code.
        call("unloading a backend", || unsafe { (stock.ggml_backend_unload)(backend) })?;
        last_seen.backends.retain(|known| *known != backend);
        let devices = read(stock)?.devices;
        last_seen.devices.retain(|known| devices.contains(known));
        Ok(())
    });
}

/// Runs `body` with exclusive access to the stock registry. Returns `None` if there is no stock registry, if waiting
/// for it could deadlock, or if `body` fails.
fn in_turn<T>(body: impl FnOnce(&Functions, &mut Content) -> Result<T>) -> Option<T> {
    if HAS_TURN.get() {
        return None;
    }
    // SAFETY: the signatures in `Functions` are the same in every release, and a `Stock` module is never unloaded.
    let stock = unsafe { Functions::load(&stock::served()?.module) }.ok()?;
    // While loading, the caller is a plugin's initialization code. Another thread that holds the lock to adopt changes
    // may be waiting for that plugin, so blocking here could deadlock.
    let mut last_seen = match IS_LOADING.get() {
        true => LAST_SEEN.try_lock().ok()?,
        false => LAST_SEEN.lock().unwrap_or_else(PoisonError::into_inner),
    };
    HAS_TURN.set(true);
    let outcome = body(&stock, &mut last_seen);
    HAS_TURN.set(false);
    outcome.inspect_err(|error| log::warn!("the application's own registry failed: {}", escape(error))).ok()
}

fn read(stock: &Functions) -> Result<Content> {
    // SAFETY: the count functions take no arguments, and each index is below the count that the registry just returned.
    let content = call("starting the linked backends", || unsafe {
        let counts = Counts { backends: (stock.ggml_backend_reg_count)(), devices: (stock.ggml_backend_dev_count)() };
        BEING_READ.set(Some(counts));
        Content {
            backends: Vec::from_iter((0..counts.backends).map(|index| (stock.ggml_backend_reg_get)(index))),
            devices: Vec::from_iter((0..counts.devices).map(|index| (stock.ggml_backend_dev_get)(index))),
        }
    });
    BEING_READ.set(None);
    content
}

/// Applies to `host` what changed in the stock registry since `last_seen`. Returns whether anything was added.
fn adopt(stock: &Functions, last_seen: &mut Content, host: &Host) -> Result<bool> {
    let before = std::mem::replace(last_seen, read(stock)?);
    let is_gone = |raw| before.backends.contains(&raw) && !last_seen.backends.contains(&raw);
    for backend in host.backends().iter().filter(|backend| is_gone(backend.as_raw())) {
        host.unload(backend);
    }
    let backends = last_seen.backends.iter().filter(|backend| !before.backends.contains(backend));
    let devices = last_seen.devices.iter().filter(|device| !before.devices.contains(device));
    // SAFETY: the entries come from the stock registry of the current core, so they are valid. Each backend's library
    // is pinned before it is registered, because the stock registry unmaps a library when it unloads its backend.
    let outcomes = unsafe {
        let backends = backends.map(|&backend| {
            let code = (*backend).iface.get_name.and_then(|get_name| Module::containing(get_name as *const _));
            code.into_iter().for_each(Module::keep_loaded);
            host.register_raw(backend).map(drop)
        });
        Vec::from_iter(backends.chain(devices.map(|&device| host.register_device(device).map(drop))))
    };
    outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).for_each(|error| log::warn!("{}", escape(error)));
    Ok(!outcomes.is_empty())
}
