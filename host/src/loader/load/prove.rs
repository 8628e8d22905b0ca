//! Step 5 of a load: starting each family's best variant in a child process, and checking what it computes there.

use super::{Family, Load};
use crate::loader::candidate::Candidate;
use crate::loader::neighbours;
use crate::verdict::Refusal;
use crate::{Probe, Verdict};
use ggml_plugin_abi::pass_over;
use std::sync::Mutex;

/// How many families are probed at once. This may exceed the CPU count, since a GPU driver mostly waits as it starts.
const PARALLEL_PROBES: usize = 4;

impl Load<'_> {
    /// Probes each ranked family until a variant passes and has a device. Several families are probed at once.
    pub(super) fn prove_best_variants(&self, families: &mut [Family<'_>]) {
        let threads = if self.prober.is_some() { families.len().min(PARALLEL_PROBES) } else { 0 };
        let waiting = Mutex::new(families.iter_mut());
        let work = || {
            while let Some(family) = waiting.lock().ok().and_then(|mut waiting| waiting.next()) {
                (0..family.len()).any(|index| self.prove(family, index) && !family[index].has_no_devices());
            }
        };
        std::thread::scope(|scope| {
            // If a thread cannot be started, the calling thread takes over its families.
            (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
            work();
        });
    }

    /// Probes one variant, unless it is refused or was probed already. Returns whether it is still eligible.
    pub(super) fn prove(&self, family: &mut [Candidate], index: usize) -> bool {
        if family[index].is_eligible() && !std::mem::replace(&mut family[index].is_proved, true) {
            let refused = refused_cpu_variants(family);
            let candidate = &mut family[index];
            candidate.plan.pass_over.extend(refused);
            candidate.refusal = self.probe(candidate).err();
            if self.options.admit_wrong && candidate.is_named {
                candidate.admit_wrong_answers();
            }
            if neighbours::suspects_fallback(family, index) {
                self.prove_fallback(family, index);
            }
        }
        family[index].is_eligible()
    }

    fn probe(&self, candidate: &mut Candidate) -> Result<(), Refusal> {
        match self.own_cores.prober(candidate) {
            // The score of an isolated plugin cannot be asked for in this process.
            Some(own) if self.options.probe == Probe::Off => self.score_isolated(own, candidate),
            own => own.or(self.prober.as_ref()).map_or(Ok(()), |it| it.prove(&candidate.plan, &mut candidate.findings)),
        }
    }

    /// Probes the stock variants ranked below our CPU plugin until one passes, so that a faulty one gets a verdict of
    /// its own. If any was refused, our plugin is probed again, and told not to fall back on those.
    fn prove_fallback(&self, family: &mut [Candidate], ours: usize) {
        let count_refused = |family: &[Candidate]| refused_cpu_variants(&family[ours + 1..]).len();
        let before = count_refused(family);
        (ours + 1..family.len()).any(|index| !family[index].may_fall_back() && self.prove(family, index));
        if count_refused(family) > before {
            family[ours].forget_proof();
            self.prove(family, ours);
        }
    }
}

/// The CPU variants that our CPU plugin must not fall back on, because they were refused for more than their rank.
/// Each is given as its [`pass_over::key`].
pub(super) fn refused_cpu_variants(candidates: &[Candidate]) -> Vec<Vec<u8>> {
    let is_refused = |candidate: &&Candidate| {
        let verdict = candidate.refusal.as_ref().map(|refusal| refusal.verdict);
        candidate.name.is_cpu() && verdict.is_some_and(|verdict| verdict != Verdict::Outranked)
    };
    candidates.iter().filter(is_refused).map(|candidate| pass_over::key(&candidate.path)).collect()
}
