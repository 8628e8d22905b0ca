//! Environment variables that an application wants set before a backend starts, unless the user has set them.

use crate::error::require;
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use crate::{Device, Result};
use ggml_plugin_abi::Module;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// The variables that have been considered. None is set twice, so one that the application has removed stays removed.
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
    /// Adds a default for a backend such as `vulkan`.
    ///
    /// # Safety
    /// No other thread may read or write the environment while any `apply_` method runs on these defaults or on a
    /// clone.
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

    /// Sets the defaults for a plugin file. None of its code has run yet, so only its name tells which backend it is.
    pub fn apply_to_file(&self, name: &PluginName) {
        for name in [Some(name), name.borrower().as_ref()].into_iter().flatten() {
            self.apply(&[&name.family, &name.to_string(), &name.to_string().replace('-', "")]);
        }
    }

    /// Sets the defaults for the backend libraries that this process has loaded already.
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
            // An empty value also counts as the user's choice: many of ggml's switches test only whether they are set.
            if settled.insert(name.clone()) && std::env::var_os(name).is_none() {
                // SAFETY: every default came from `push`, whose caller keeps other threads off the environment
                // meanwhile.
                unsafe { set(name, value) };
            }
        }
    }
}

/// Sets a variable for both Rust and C code.
///
/// # Safety
/// No other thread may read or write the environment during the call.
unsafe fn set(name: &str, value: &str) {
    // SAFETY: the caller keeps other threads off the environment.
    unsafe { std::env::set_var(name, value) };
    #[cfg(windows)]
    // SAFETY: the caller keeps other threads off the environment, which includes the C runtimes' copies of it.
    unsafe {
        crate::os::set_c_variable(name, value);
    }
}
