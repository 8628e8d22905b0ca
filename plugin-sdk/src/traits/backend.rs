//! The top level: ggml's registry entry.

use crate::{Core, Device, Diagnostics, Result};
use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

/// A plugin. It is made once, and lives until the process ends.
pub trait Backend: Sized + Send + Sync + 'static {
    /// Its devices' type.
    type Device: Device;

    /// Its name in ggml's registry, such as `CUDA`.
    const NAME: &'static str;

    /// Ranks this file among the variants of its family. An error scores 0 and is logged as the reason.
    ///
    /// The stock loader has no second choice when the winner fails, so refuse here what cannot work.
    /// It scores every variant, so start no thread and touch no device.
    fn score(core: &'static Core) -> Result<u32> {
        let _ = core;
        Ok(1)
    }

    /// Starts the backend. Only called after a positive score.
    fn new(core: &'static Core) -> Result<Self>;

    /// Its devices, asked for once. Having none is no error.
    fn devices(&self) -> Result<Vec<Self::Device>>;

    /// Names and values that applications print, such as `AVX2` and `1`. Asked for once.
    fn features(&self) -> Vec<(String, String)> {
        Vec::new()
    }

    /// A function of your own for `get_proc_address`. The names that the SDK serves never get here.
    fn proc_address(&self, name: &CStr) -> Option<ProcAddress> {
        let _ = name;
        None
    }

    /// Adds kernels and counters to what `ggml-host inspect` shows.
    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        let _ = diagnostics;
    }
}

/// A C function. Its name stands for its signature, by agreement with whoever asks for it.
///
/// It runs outside the SDK's guard: a panic in it aborts the process.
#[derive(Clone, Copy, Debug)]
pub struct ProcAddress(NonNull<c_void>);

impl ProcAddress {
    /// `None` for NULL.
    ///
    /// # Safety
    /// The address is that of a C function that stays loaded.
    pub unsafe fn from_raw(address: *mut c_void) -> Option<Self> {
        NonNull::new(address).map(Self)
    }

    /// The function's address.
    pub fn as_raw(self) -> *mut c_void {
        self.0.as_ptr()
    }
}

macro_rules! from_functions {
    ($(($($argument:ident),*))*) => {$(
        impl<R, $($argument),*> From<extern "C" fn($($argument),*) -> R> for ProcAddress {
            fn from(function: extern "C" fn($($argument),*) -> R) -> Self {
                Self(NonNull::new(function as *mut c_void).expect("a function is never NULL"))
            }
        }
    )*};
}
from_functions!(()(A)(A, B)(A, B, C)(A, B, C, D)(A, B, C, D, E)(A, B, C, D, E, F));
