//! Step 4 of a load: asking each variant for its score, and ranking the variants of each family.

use super::{Family, Load};
use crate::loader::candidate::Candidate;
use crate::loader::probe::{Prober, Scorer, Trial};
use crate::loader::{registry, retry};
use crate::verdict::Refusal;

impl Load<'_> {
    /// Sorts each family: the eligible variants from best to worst, then the refused ones.
    pub(super) fn score_and_rank(&self, families: &mut [Family<'_>]) {
        let mut scorer = self.prober.as_ref().map(Prober::scorer);
        for family in families {
            // A lone candidate needs no ranking. It is scored when it is proved.
            if family.iter().filter(|candidate| self.may_load(candidate)).count() > 1 {
                self.score_family(family, scorer.as_mut());
            }
            family.sort_by_cached_key(|candidate| (!candidate.is_eligible(), candidate.rank()));
        }
    }

    fn may_load(&self, candidate: &Candidate) -> bool {
        candidate.is_eligible() || self.options.replaces_stock_loader && retry::may_succeed(candidate)
    }

    fn score_family(&self, family: &mut [Candidate], mut scorer: Option<&mut Scorer<'_>>) {
        for candidate in family.iter_mut().filter(|candidate| candidate.is_eligible()) {
            let scored = match (self.own_cores.prober(candidate), &mut scorer) {
                (Some(own), _) => self.score_isolated(own, candidate),
                (None, Some(scorer)) => scorer.score(&candidate.plan, &mut candidate.findings),
                (None, None) => self.score_here(candidate),
            };
            candidate.refusal = scored.err();
        }
        for candidate in family {
            self.retry(candidate, Trial::Score);
        }
    }

    pub(super) fn score_isolated(&self, own: &Prober, candidate: &mut Candidate) -> Result<(), Refusal> {
        let scored = own.scorer().score(&candidate.plan, &mut candidate.findings);
        candidate.findings.probed = self.options.probe != crate::Probe::Off;
        scored
    }

    /// Scores a plugin in this process, for a load without a probe.
    fn score_here(&self, candidate: &mut Candidate) -> Result<(), Refusal> {
        let _one_at_a_time = registry::exclusive();
        let plain = candidate.plan_without_preloads();
        let notify = &mut |event| candidate.findings.note(event);
        self.open_here(plain, &candidate.plan, notify)?.score(notify)
    }
}
