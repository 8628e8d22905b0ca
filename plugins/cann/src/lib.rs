//! A ggml backend for Huawei Ascend NPUs, built on the CANN toolkit's runtime (ACL) and operator library (aclnn).
//!
//! It has run only against a stand-in for Huawei's libraries, never on hardware.
//!
//! - `device`, `buffer` and `stream` implement the SDK's traits, and `exports` has ggml's public CANN functions.
//! - `acl` loads Huawei's libraries at run time and wraps their C API.
//! - `ops` translates each ggml operation to aclnn operators, with scratch memory from `pool`.
//! - `graph` runs graphs. On request it captures those that repeat, and replays them.
//! - `planes` repacks Q4_0 and Q8_0 tensors into the layout that aclnn's quantized matmul needs.

mod acl;
mod buffer;
mod chip;
mod counters;
mod device;
mod exports;
mod graph;
mod ops;
mod planes;
mod pool;
mod settings;
mod stream;

use acl::{Acl, Operator};
use chip::Chip;
use device::{CannDevice, Shared};
use ggml_plugin_sdk::{Backend, Core, Diagnostics, Result};
use settings::Settings;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

ggml_plugin_sdk::export_backend!(Cann);

struct Cann {
    acl: &'static Acl,
    devices: Vec<Arc<Shared>>,
}

impl Backend for Cann {
    type Device = CannDevice;
    const NAME: &'static str = "CANN";

    fn score(_core: &'static Core) -> Result<u32> {
        Acl::open().map(|_| 1)
    }

    fn new(_core: &'static Core) -> Result<Self> {
        let (mut settings, complaints) = Settings::parse(std::env::vars_os());
        complaints.iter().for_each(|complaint| log::warn!("CANN: {complaint}"));

        let acl = Acl::open()?;
        let npus = acl.start()?;
        if npus.is_empty() {
            log::warn!("CANN: the runtime sees no NPU: check the driver and ASCEND_RT_VISIBLE_DEVICES");
            return Ok(Self { acl, devices: Vec::new() });
        }
        let chip_name = acl.chip_name()?;
        let chip = Chip::named(&chip_name)?;
        if settings.capture && !(chip.can_capture() && acl.can_capture()) {
            let culprit = if chip.can_capture() { "this toolkit" } else { "the 310P" };
            log::warn!("CANN: GGML_CANN_ACL_GRAPH is ignored: {culprit} cannot capture graphs");
            settings.capture = false;
        }
        report_missing_operators(acl, chip);
        Ok(Self { acl, devices: npus.iter().map(|npu| Shared::new(npu, chip, &chip_name, settings)).collect() })
    }

    fn devices(&self) -> Result<Vec<CannDevice>> {
        Ok(self.devices.iter().cloned().map(CannDevice).collect())
    }

    fn features(&self) -> Vec<(String, String)> {
        let captures = self.devices.iter().any(|device| device.settings.capture);
        vec![("ACL_GRAPH".into(), u8::from(captures).to_string())]
    }

    fn diagnose(&self, diagnostics: &mut Diagnostics) {
        diagnostics.kernels.extend(["runtime", "operators"].map(String::from).into_iter().zip(self.acl.files()));
        diagnostics.counters.extend(counters::all());
    }
}

fn report_missing_operators(acl: &Acl, chip: Chip) {
    let missing = Operator::ALL.iter().filter(|&&operator| chip.has(operator) && !acl.has(operator));
    let missing: Vec<_> = missing.map(|operator| operator.symbol()).collect();
    if !missing.is_empty() {
        log::warn!("CANN: the toolkit lacks {}, so some operations are slower or run on the CPU", missing.join(", "));
    }
}

/// Locks a mutex and ignores poisoning: the SDK has already caught and reported the panic that caused it.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A proptest configuration with a fixed seed, so that every run tests the same cases.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(8);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
