//! Finds ggml's stock registry libraries in this process, and decides whether this library can replace ("serve") each.

use super::search;
use ggml_host::{escape, modules_loaded_so_far};
use ggml_plugin_abi::{Core, CoreError, Module};
use std::ffi::CStr;
use std::sync::{Mutex, OnceLock, PoisonError};

/// A symbol that identifies a registry library.
const BACKEND_COUNT: &CStr = c"ggml_backend_reg_count";

/// A stock library that defines the registry functions. It is never unloaded.
pub struct Stock {
    pub module: Module,
    is_served: OnceLock<bool>,
}

/// The stock registry that belongs to the current core.
pub fn served() -> Option<&'static Stock> {
    let all = all();
    let core = all.first().and_then(|_| Core::current().ok())?;
    all.into_iter().find(|stock| stock.is_served.get().copied().unwrap_or_else(|| stock.belongs_to(core)))
}

/// The calling code's stock registry, if this library cannot replace it.
pub fn unserved() -> Option<&'static Stock> {
    of_caller(&all()).filter(|stock| !stock.is_served())
}

/// Every stock registry in the process, in load order.
fn all() -> Vec<&'static Stock> {
    static KNOWN: Mutex<(Option<u64>, Vec<&'static Stock>)> = Mutex::new((None, Vec::new()));
    let known = || KNOWN.lock().unwrap_or_else(PoisonError::into_inner);

    let now = Some(modules_loaded_so_far());
    if known().0 != now {
        // Do not hold our lock here: this waits for the dynamic linker, which may be running a constructor that calls
        // back into this library.
        let found = Vec::from_iter(Module::loaded().into_iter().filter(is_registry));
        let (seen_at, stocks) = &mut *known();
        let mut repeats = Vec::new();
        for module in found {
            match stocks.iter().any(|stock| stock.module.path() == module.path()) {
                true => repeats.push(module),
                false => stocks.push(Box::leak(Box::new(Stock { module, is_served: OnceLock::new() }))),
            }
        }
        // Leak the duplicate handles: closing them would wait for the dynamic linker while our lock is held.
        repeats.into_iter().for_each(Module::keep_loaded);
        *seen_at = now;
    }
    known().1.clone()
}

/// Whether `module` defines the registry functions and is neither this library nor another copy of it.
fn is_registry(module: &Module) -> bool {
    let defines = |symbol| {
        let definer = module.address(symbol).and_then(|address| Module::containing(address));
        definer.is_some_and(|definer| definer.path() == module.path())
    };
    defines(BACKEND_COUNT)
        && !defines(c"ggml_host_version")
        && Module::this().is_some_and(|own| own.path() != module.path())
}

/// The stock registry that the dynamic linker would have bound the calling code to. There can be several, for example
/// when two Python wheels each bundle ggml.
fn of_caller(all: &[&'static Stock]) -> Option<&'static Stock> {
    let first = *all.first()?;
    let core_of = |module: &Module| Core::linked_by(module).map(|core| core.path().to_owned());
    // A registry that the executable can see is in the global scope, which is searched before a library's own scope.
    let is_global = || Module::loaded().first().is_some_and(|program| core_of(program) == core_of(&first.module));
    if all.len() == 1 || is_global() {
        return Some(first);
    }
    let linked_by = |caller: &Module| {
        let address = caller.address(BACKEND_COUNT);
        all.iter().copied().find(|stock| stock.module.address(BACKEND_COUNT) == address)
    };
    Module::callers().iter().find_map(linked_by).or(Some(first))
}

impl Stock {
    fn belongs_to(&self, core: &Core) -> bool {
        core.is_linked_by(&self.module) != Some(false)
    }

    /// Whether this library can replace the registry. The answer is cached, and a "no" is logged once as a warning.
    fn is_served(&self) -> bool {
        if let Some(&is_served) = self.is_served.get() {
            return is_served;
        }
        let core = Core::current();
        let obstacle = match &core {
            Ok(core) if self.belongs_to(core) => None,
            Ok(core) => Some(format!("this process has a second ggml, and only {core:?} is served")),
            Err(CoreError::NotLoaded) => Some("it does not export its core".to_owned()),
            Err(error) => Some(error.to_string()),
        };
        let is_served = obstacle.is_none();
        if self.is_served.set(is_served).is_ok()
            && let Some(obstacle) = obstacle
        {
            let registry = self.module.path().display();
            log::warn!("{}", escape(format_args!("the application keeps its own loader, {registry}: {obstacle}")));
            if core.is_err() {
                search::give_up_on_requirements();
            }
        }
        is_served
    }
}
