//! An extension between a Rust host and a Rust plugin for what ggml's ABI cannot carry: error messages, the chosen
//! kernels and counters.
//!
//! `abi_stable` checks that both sides agree on the report's memory layout. A mismatch disables only this extension.

use crate::procs::Proc;
use crate::sys::ggml_backend_reg;
use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::std_types::{ROption, RString, RVec, Tuple2};
use abi_stable::type_layout::TypeLayout;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// The `get_proc_address` entry of the extension. The name includes `abi_stable`'s own ABI version, so a host reads a
/// layout description only in a format that it understands.
pub const EXTENSION: Proc<extern "C" fn() -> *const Extension> = Proc::new(c"ggml_backend_rs_diagnostics_sabi_0_11");

/// A backend's report about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostics {
    /// The [`Layout`](crate::Layout) that the backend measured in the core: `A` to `D`.
    pub layout: String,
    /// The backend's most recent error or panic.
    pub last_error: Option<String>,
    /// The kernels that the backend chose, as pairs of a task and the kernel for it, such as `Q8_0` and `avx2`.
    pub kernels: Vec<(String, String)>,
    /// The backend's counters, as pairs of a name and a value.
    pub counters: Vec<(String, u64)>,
}

/// The plugin's report has a different memory layout from the host's, so it cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("its diagnostics extension has another layout than this host's, so it is off")]
pub struct LayoutMismatch;

/// [`Diagnostics`] in types that have a stable ABI.
#[repr(C)]
#[derive(StableAbi)]
struct Report {
    layout: RString,
    last_error: ROption<RString>,
    kernels: RVec<Tuple2<RString, RString>>,
    counters: RVec<Tuple2<RString, u64>>,
}

/// The table that the [`EXTENSION`] function returns.
#[repr(C)]
pub struct Extension {
    layout: &'static TypeLayout,
    report: unsafe extern "C" fn(*mut ggml_backend_reg) -> Report,
}

/// The plugin's side of the extension.
pub trait Source {
    /// Gathers the diagnostics. Must not unwind, because it is called through a C function.
    ///
    /// # Safety
    /// `reg` is the live registry entry that offered the extension.
    unsafe fn diagnostics(reg: *mut ggml_backend_reg) -> Diagnostics;
}

impl Extension {
    /// Builds a table whose reports come from `S`.
    pub const fn new<S: Source>() -> Self {
        /// # Safety
        /// `reg` is the live registry entry that offered this table.
        unsafe extern "C" fn report<S: Source>(reg: *mut ggml_backend_reg) -> Report {
            // SAFETY: the only caller, `Extension::read`, passes the registry entry that offered this table.
            let Diagnostics { layout, last_error, kernels, counters } = unsafe { S::diagnostics(reg) };
            Report {
                layout: layout.into(),
                last_error: last_error.map(RString::from).into(),
                kernels: kernels.into_iter().map(|(job, choice)| Tuple2(job.into(), choice.into())).collect(),
                counters: counters.into_iter().map(|(name, count)| Tuple2(name.into(), count)).collect(),
            }
        }
        Self { layout: Report::LAYOUT, report: report::<S> }
    }

    /// Checks each plugin only once. The check takes longer than a small graph, and a scheduler reads the report for
    /// every graph.
    fn check_layout(&self) -> Result<(), LayoutMismatch> {
        // The addresses of the layouts that matched. A plugin is never unmapped, so none is reused.
        static MATCHED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
        let mut matched = MATCHED.lock().unwrap_or_else(PoisonError::into_inner);
        let address = std::ptr::from_ref(self.layout).addr();
        if !matched.contains(&address) {
            check_layout_compatibility(Report::LAYOUT, self.layout).map_err(|_| LayoutMismatch)?;
            matched.insert(address);
        }
        Ok(())
    }

    /// Asks the plugin for a report, if both sides agree on its layout.
    ///
    /// # Safety
    /// `reg` is the live registry entry that offered this table.
    unsafe fn read(&self, reg: *mut ggml_backend_reg) -> Result<Diagnostics, LayoutMismatch> {
        self.check_layout()?;
        // SAFETY: the layout of the returned `Report` was just checked, and the caller passes the entry that offered
        // the table.
        let report = unsafe { (self.report)(reg) };
        Ok(Diagnostics {
            layout: report.layout.to_string(),
            last_error: report.last_error.into_option().map(|error| error.to_string()),
            kernels: report.kernels.iter().map(|kernel| (kernel.0.to_string(), kernel.1.to_string())).collect(),
            counters: report.counters.iter().map(|counter| (counter.0.to_string(), counter.1)).collect(),
        })
    }
}

impl Diagnostics {
    /// Reads a backend's diagnostics. Returns `Ok(None)` if the backend lacks the extension, as C plugins do.
    ///
    /// # Safety
    /// `reg` is a live registry entry whose library stays loaded.
    pub unsafe fn read(reg: *mut ggml_backend_reg) -> Result<Option<Self>, LayoutMismatch> {
        // SAFETY: the caller passes a live entry. Only this crate defines the extension's name, so a function under
        // that name has the declared signature, and the table comes from `reg` itself.
        unsafe {
            let extension = EXTENSION.lookup(reg).and_then(|extension| extension().as_ref());
            extension.map(|extension| extension.read(reg)).transpose()
        }
    }

    /// The value of the counter with this name.
    pub fn counter(&self, name: &str) -> Option<u64> {
        self.counters.iter().find(|(counter, _)| counter == name).map(|&(_, count)| count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Fixed;

    impl Source for Fixed {
        unsafe fn diagnostics(_: *mut ggml_backend_reg) -> Diagnostics {
            Diagnostics {
                layout: "D".into(),
                last_error: Some("lost".into()),
                kernels: vec![("Q8_0".into(), "avx2".into())],
                counters: vec![("nodes".into(), 7)],
            }
        }
    }

    #[test]
    fn a_report_crosses_whole() {
        let null = std::ptr::null_mut();
        // SAFETY: `Fixed` ignores the entry.
        let (read, written) = unsafe { (Extension::new::<Fixed>().read(null), Fixed::diagnostics(null)) };
        assert_eq!(read.unwrap(), written);
    }

    #[test]
    fn another_layout_turns_the_extension_off() {
        #[repr(C)]
        #[derive(StableAbi)]
        struct Report {
            layout: RString,
            last_error: RString,
        }
        let extension = Extension { layout: Report::LAYOUT, ..Extension::new::<Fixed>() };
        // SAFETY: `Fixed` ignores the entry.
        assert!(unsafe { extension.read(std::ptr::null_mut()) }.is_err());
    }
}
