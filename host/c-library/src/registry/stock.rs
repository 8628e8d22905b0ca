//! ggml's own registry library, into which a distribution may have linked backends.

use crate::{ggml_backend_dev_t, ggml_backend_reg_t};
use ggml_host::embedding::{call, escape};
use ggml_host::{Host, Result};
use ggml_plugin_abi::{Core, Module};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

ggml_plugin_abi::function_table! {
    struct Functions {
        fn ggml_backend_reg_count() -> usize;
        fn ggml_backend_reg_get(usize) -> ggml_backend_reg_t;
        fn ggml_backend_dev_count() -> usize;
        fn ggml_backend_dev_get(usize) -> ggml_backend_dev_t;
    }
}

#[derive(Clone, Copy)]
pub struct Counts {
    pub backends: usize,
    pub devices: usize,
}

static IS_DONE: AtomicBool = AtomicBool::new(false);
static TURN: Mutex<()> = Mutex::new(());

thread_local! {
    static IS_ADOPTING: Cell<bool> = const { Cell::new(false) };
    static BEING_READ: Cell<Option<Counts>> = const { Cell::new(None) };
}

/// The stock registry's counts while this thread reads it. It checks an index by calling the count, and gets ours.
pub fn counts_while_read() -> Option<Counts> {
    BEING_READ.get()
}

/// Registers what the stock registry holds, at the first call after the process has a core. Whether this call did so,
/// and found any.
pub fn adopt_once(host: &Host) -> bool {
    is_due() && adopt_in_turn(host, TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

/// [`adopt_once`] for a thread that must not wait.
pub fn adopt_unless_busy(host: &Host) -> bool {
    is_due() && TURN.try_lock().is_ok_and(|turn| adopt_in_turn(host, turn))
}

fn is_due() -> bool {
    !IS_DONE.load(Ordering::Acquire) && !IS_ADOPTING.get()
}

fn adopt_in_turn(host: &Host, _turn: MutexGuard<'_, ()>) -> bool {
    let Ok(core) = Core::current() else { return false };
    if IS_DONE.load(Ordering::Acquire) {
        return false;
    }
    IS_ADOPTING.set(true);
    if let Some(Err(error)) = find(core).map(|stock| adopt(&stock, host)) {
        log::warn!("the backends that are linked into the application are lost: {}", escape(error));
    }
    IS_ADOPTING.set(false);
    IS_DONE.store(true, Ordering::Release);
    !host.backends().is_empty()
}

/// Another module that defines the registry's functions for this core. A second copy of this library is none.
fn find(core: &Core) -> Option<Functions> {
    let defines = |module: &Module, symbol| {
        module
            .address(symbol)
            .and_then(|address| Module::containing(address))
            .is_some_and(|m| m.path() == module.path())
    };
    let own = Module::this()?;
    let stock = Module::loaded().into_iter().find(|module| {
        module.path() != own.path()
            && defines(module, c"ggml_backend_reg_count")
            && !defines(module, c"ggml_host_version")
            && core.is_linked_by(module) != Some(false)
    })?;
    // SAFETY: the signatures are the same in every release, and the module is kept loaded.
    let functions = unsafe { Functions::load(&stock) }.ok();
    stock.keep_loaded();
    functions
}

fn adopt(stock: &Functions, host: &Host) -> Result<()> {
    // SAFETY: each index is below the registry's own count.
    let read = call("starting the linked backends", || unsafe {
        let counts = Counts { backends: (stock.ggml_backend_reg_count)(), devices: (stock.ggml_backend_dev_count)() };
        BEING_READ.set(Some(counts));
        let backends = Vec::from_iter((0..counts.backends).map(|index| (stock.ggml_backend_reg_get)(index)));
        (backends, Vec::from_iter((0..counts.devices).map(|index| (stock.ggml_backend_dev_get)(index))))
    });
    BEING_READ.set(None);
    let (backends, devices) = read?;
    // SAFETY: they belong to this core, and their libraries are kept with the registry's.
    let failures = unsafe {
        let backends = backends.into_iter().filter_map(|backend| host.register_raw(backend).err());
        Vec::from_iter(backends.chain(devices.into_iter().filter_map(|device| host.register_device(device).err())))
    };
    failures.into_iter().for_each(|error| log::warn!("{}", escape(error)));
    Ok(())
}
