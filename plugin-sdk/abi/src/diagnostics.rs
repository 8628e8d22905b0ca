//! The Rust-to-Rust extension that carries what ggml's ABI cannot: error text, chosen kernels and counters.
//!
//! `abi_stable` checks the layout of what crosses. A mismatch turns off this extension and nothing else.

use crate::procs::Proc;
use crate::sys::ggml_backend_reg;
use abi_stable::StableAbi;
use abi_stable::abi_stability::abi_checking::check_layout_compatibility;
use abi_stable::std_types::{ROption, RString, RVec, Tuple2};
use abi_stable::type_layout::TypeLayout;

/// The name holds `abi_stable`'s own ABI version, which is what makes the extension's layout safe to read.
pub const EXTENSION: Proc<extern "C" fn() -> *const Extension> = Proc::new(c"ggml_backend_rs_diagnostics_sabi_0_11");

/// What a backend says about itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Diagnostics {
    /// The layout that it measured in the core: `A` to `D`.
    pub layout: String,
    /// Its most recent error or panic.
    pub last_error: Option<String>,
    /// The kernels that it chose, each as a job and the choice.
    pub kernels: Vec<(String, String)>,
    /// Its counters, each with a name.
    pub counters: Vec<(String, u64)>,
}

/// The plugin's extension has another layout than this host's.
#[derive(Debug, thiserror::Error)]
#[error("its diagnostics extension has another layout than this host's, so it is off")]
pub struct LayoutMismatch;

#[repr(C)]
#[derive(StableAbi)]
struct Report {
    layout: RString,
    last_error: ROption<RString>,
    kernels: RVec<Tuple2<RString, RString>>,
    counters: RVec<Tuple2<RString, u64>>,
}

/// The table behind [`EXTENSION`].
#[repr(C)]
pub struct Extension {
    layout: &'static TypeLayout,
    report: unsafe extern "C" fn(*mut ggml_backend_reg) -> Report,
}

/// The plugin's side of the extension.
pub trait Source {
    /// Gathers the diagnostics, without unwinding.
    ///
    /// # Safety
    /// `reg` is the registry entry that offered the extension.
    unsafe fn diagnostics(reg: *mut ggml_backend_reg) -> Diagnostics;
}

impl Extension {
    /// The table that reports from `S`.
    pub const fn new<S: Source>() -> Self {
        unsafe extern "C" fn report<S: Source>(reg: *mut ggml_backend_reg) -> Report {
            // SAFETY: `read` passes the entry that offered this table.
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

    /// # Safety
    /// `reg` offered this table.
    unsafe fn read(&self, reg: *mut ggml_backend_reg) -> Result<Diagnostics, LayoutMismatch> {
        check_layout_compatibility(Report::LAYOUT, self.layout).map_err(|_| LayoutMismatch)?;
        // SAFETY: the result's layout was just checked.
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
    /// Asks a backend. `Ok(None)` when it has no such extension, as C plugins do not.
    ///
    /// # Safety
    /// `reg` is a live registry entry whose library stays loaded.
    pub unsafe fn read(reg: *mut ggml_backend_reg) -> Result<Option<Self>, LayoutMismatch> {
        // SAFETY: the caller's contract; the name stands for this signature.
        unsafe {
            let extension = EXTENSION.lookup(reg).and_then(|extension| extension().as_ref());
            extension.map(|extension| extension.read(reg)).transpose()
        }
    }

    /// One counter's value.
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
