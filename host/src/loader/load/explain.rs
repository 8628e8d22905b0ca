//! After a load: finding out why a GPU plugin did not open, did not start or has no device.

use super::Load;
use crate::Verdict;
use crate::loader::candidate::Candidate;
use crate::loader::drivers::{Finding, Inquiry, missing_library, missing_name, without_repeats};
use crate::loader::probe::DriverProbe;
use crate::os::gpus::Machine;
use crate::os::library::Location;
use crate::verdict::{Refusal, Remedy};
use std::cell::LazyCell;

impl Load<'_> {
    pub(super) fn explain_lost_gpus(&self, candidates: &mut [Candidate]) {
        let machine = Machine::this();
        let all_gpus = LazyCell::new(|| machine.gpus());
        let probe = DriverProbe::new(self.prober.as_ref().map(|prober| prober.helper.clone()), self.options.timeout);
        let no_probe = DriverProbe::new(None, self.options.timeout);
        for candidate in candidates {
            if let Some(refusal) = candidate.refusal.as_ref().filter(|it| it.remedy == Some(Remedy::InstallLibrary)) {
                candidate.causes = missing_libraries(&machine, candidate, refusal);
            } else if let Some(api) = candidate.api().filter(|_| candidate.came_back_without_devices()) {
                let gpus = Vec::from_iter(all_gpus.iter().filter(|gpu| api.serves(gpu)).cloned());
                // Without such a GPU, a crash or a score of 0 has its own reason, which is all there is to say.
                if gpus.is_empty() && candidate.refusal.as_ref().is_some_and(|it| it.verdict != Verdict::Broken) {
                    continue;
                }
                // Our GPU plugins lie beside the command on every machine, and should not slow down one without a GPU.
                let is_routine = gpus.is_empty() && candidate.is_sdk_plugin() && !candidate.is_named;
                let probe = if is_routine { &no_probe } else { &probe };
                let (printed, dependencies) = (&candidate.findings.printed, &candidate.dependencies);
                candidate.causes =
                    Inquiry { machine: &machine, api, gpus: &gpus, printed, dependencies, probe }.findings();
            }
        }
    }
}

/// The findings for those missing libraries that belong to a GPU's driver or runtime.
fn missing_libraries(machine: &Machine, candidate: &Candidate, refusal: &Refusal) -> Vec<Finding> {
    let missing = candidate.dependencies.iter().filter(|dependency| matches!(dependency.location, Location::Missing));
    let names = missing.filter_map(|dependency| dependency.name.to_str()).chain(missing_name(&refusal.reason));
    without_repeats(names.filter_map(|name| missing_library(machine, name)))
}
