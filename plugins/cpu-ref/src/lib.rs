//! The reference backend, `CPU-ref`: an executable definition of ggml's operations.
//!
//! Each kernel decodes its sources to f64, computes in f64, and rounds once to the result's type, so one kernel serves
//! every type and any strides. No sum is split between threads, so results do not depend on the thread count.
//!
//! Link it with [`ggml_plugin_sdk::entry_points`], or load `libggml-cpu-ref.so`.

#![forbid(unsafe_code)]

mod band;
mod dense;
mod device;
mod job;
mod math;
mod ops;
mod sliding;
mod stream;
mod threads;
mod values;

pub use device::ReferenceDevice;
pub use stream::ReferenceStream;

use ggml_plugin_sdk::{Backend, Core, Diagnostics, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The backend, with one device of type CPU on system memory.
#[derive(Debug)]
pub struct ReferenceBackend {
    computed_nodes: Arc<AtomicU64>,
}

impl Backend for ReferenceBackend {
    type Device = ReferenceDevice;
    const NAME: &'static str = "CPU-ref";

    fn new(_core: &'static Core) -> Result<Self> {
        Ok(Self { computed_nodes: Arc::default() })
    }

    fn devices(&self) -> Result<Vec<ReferenceDevice>> {
        Ok(vec![ReferenceDevice { computed_nodes: self.computed_nodes.clone() }])
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        diagnostics.counters.push(("nodes".into(), self.computed_nodes.load(Ordering::Relaxed)));
    }
}
