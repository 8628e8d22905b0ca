//! Keeping ggml's own registry and ours alike.
//!
//! A distribution links backends into the stock one, and a language binding may call it through `dlsym` while the
//! libraries that it drives call ours.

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

/// What the stock registry holds.
struct Content {
    backends: Vec<ggml_backend_reg_t>,
    devices: Vec<ggml_backend_dev_t>,
}

// SAFETY: any thread may use a registry entry or a device.
unsafe impl Send for Content {}

/// The stock registry when it was last read. The lock is also the turn to use it.
static LAST_SEEN: Mutex<Content> = Mutex::new(Content { backends: Vec::new(), devices: Vec::new() });

thread_local! {
    static HAS_TURN: Cell<bool> = const { Cell::new(false) };
    static BEING_READ: Cell<Option<Counts>> = const { Cell::new(None) };
}

/// The stock registry's counts while this thread reads it. It checks an index by calling the count, and gets ours.
pub fn counts_while_read() -> Option<Counts> {
    BEING_READ.get()
}

/// Brings the stock registry's changes into the host. Whether these are the first backends that it has given.
pub fn adopt_changes(host: &Host) -> bool {
    static HAS_ADOPTED: AtomicBool = AtomicBool::new(false);
    in_turn(|stock, last_seen| adopt(stock, last_seen, host)) == Some(true) && !HAS_ADOPTED.swap(true, Ordering::AcqRel)
}

/// Registers in the stock registry what only the host has.
pub fn publish(host: &Host) {
    in_turn(|stock, last_seen| {
        adopt(stock, last_seen, host)?;
        // The stock registry would take a backend's faulty devices too, so it gets only the sound ones of such a backend.
        let backends = host.backends().into_iter().filter(|backend| backend.dropped_count() == 0);
        for backend in backends.filter(|backend| !last_seen.backends.contains(&backend.as_raw())) {
            // SAFETY: a checked entry of this core, which is never unmapped.
            call("registering a backend", || unsafe { (stock.ggml_backend_register)(backend.as_raw()) })?;
        }
        let known = read(stock)?.devices;
        for device in host.registered_devices().iter().filter(|device| !known.contains(&device.as_raw())) {
            // SAFETY: as above.
            call("registering a device", || unsafe { (stock.ggml_backend_device_register)(device.as_raw()) })?;
        }
        *last_seen = read(stock)?;
        Ok(())
    });
}

/// Takes a backend out of the stock registry too.
pub fn withdraw(backend: ggml_backend_reg_t) {
    in_turn(|stock, last_seen| {
        // SAFETY: it ignores an entry that it does not hold, and every one that it holds was pinned.
        call("unloading a backend", || unsafe { (stock.ggml_backend_unload)(backend) })?;
        last_seen.backends.retain(|known| *known != backend);
        let devices = read(stock)?.devices;
        last_seen.devices.retain(|known| devices.contains(known));
        Ok(())
    });
}

/// `None` if there is no stock registry, or this thread must not wait for it.
fn in_turn<T>(body: impl FnOnce(&Functions, &mut Content) -> Result<T>) -> Option<T> {
    if HAS_TURN.get() {
        return None;
    }
    // SAFETY: the signatures are the same in every release, and the module stays loaded.
    let stock = unsafe { Functions::load(&stock::served()?.module) }.ok()?;
    // A plugin is asking as it starts. Another thread that is adopting would be waiting for that plugin.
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
    // SAFETY: each index is below the registry's own count.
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

/// Whether the stock registry has gained a backend or a device.
fn adopt(stock: &Functions, last_seen: &mut Content, host: &Host) -> Result<bool> {
    let before = std::mem::replace(last_seen, read(stock)?);
    let is_gone = |raw| before.backends.contains(&raw) && !last_seen.backends.contains(&raw);
    for backend in host.backends().iter().filter(|backend| is_gone(backend.as_raw())) {
        host.unload(backend);
    }
    let backends = last_seen.backends.iter().filter(|backend| !before.backends.contains(backend));
    let devices = last_seen.devices.iter().filter(|device| !before.devices.contains(device));
    // SAFETY: they belong to this core, and each library is pinned first, since the stock registry unmaps on unloading.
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
