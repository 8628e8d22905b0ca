//! Variables that an application sets for a backend, unless the user has.

use crate::error::require;
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use crate::{Device, Result};
use ggml_plugin_abi::Module;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// The variables that had their turn. One that the application has removed since stays removed.
static SETTLED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Debug, Default)]
pub struct EnvDefaults(Vec<EnvDefault>);

#[derive(Clone, Debug)]
struct EnvDefault {
    backend: String,
    name: String,
    value: String,
}

impl EnvDefaults {
    /// # Safety
    /// No other thread uses the environment while these are applied.
    pub unsafe fn push(&mut self, backend: &str, name: &str, value: &str) {
        self.0.push(EnvDefault { backend: backend.trim().into(), name: name.into(), value: value.into() });
    }

    pub fn check(&self) -> Result<()> {
        for EnvDefault { backend, name, value } in &self.0 {
            require!("env_default", !backend.is_empty(), "{name:?} is for no backend");
            require!("env_default", !name.is_empty() && !name.contains(['=', '\0']), "{name:?} is no variable's name");
            require!("env_default", !value.contains('\0'), "the value of {name} holds a NUL");
        }
        Ok(())
    }

    /// Before any code of a plugin file has run, its name is all that tells which backend it is.
    pub fn apply_to_file(&self, name: &PluginName) {
        for name in [Some(name), name.borrower().as_ref()].into_iter().flatten() {
            self.apply(&[&name.family, &name.to_string(), &name.to_string().replace('-', "")]);
        }
    }

    pub fn apply_to_linked(&self) {
        if !self.0.is_empty() {
            let names = Module::loaded().into_iter().filter_map(|module| PluginName::parse(&file_name(module.path())));
            names.for_each(|name| self.apply_to_file(&name));
        }
    }

    pub fn apply_to_device(&self, device: &Device) {
        self.apply(&[device.backend().name(), device.name()]);
    }

    fn apply(&self, backends: &[&str]) {
        let is_due = |default: &&EnvDefault| backends.iter().any(|name| name.eq_ignore_ascii_case(&default.backend));
        for EnvDefault { name, value, .. } in self.0.iter().filter(is_due) {
            let mut settled = SETTLED.lock().unwrap_or_else(PoisonError::into_inner);
            // An empty value is the user's too: many of ggml's switches ask only whether they are set.
            if settled.insert(name.clone()) && std::env::var_os(name).is_none() {
                // SAFETY: the contract of `push`.
                unsafe { set(name, value) };
            }
        }
    }
}

/// # Safety
/// As for [`std::env::set_var`].
unsafe fn set(name: &str, value: &str) {
    // SAFETY: the caller's contract.
    unsafe { std::env::set_var(name, value) };
    #[cfg(windows)]
    // SAFETY: the caller's contract.
    unsafe {
        crate::os::set_c_variable(name, value);
    }
}
