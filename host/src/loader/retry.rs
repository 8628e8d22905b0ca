//! A second try for a plugin that an application might load although the probe helper cannot.
//!
//! The helper is another program: it lacks the application's `DT_RPATH`, its libraries and the symbols that it exports.
//! In a forked copy of the application, the dynamic linker judges as it does for the application's own loader.

use super::candidate::Candidate;
use super::examine::{Findings, Stage};
use super::probe::{Prober, Trial};
use crate::Verdict;
use crate::verdict::Remedy;

/// Whether the candidate is back in the running. Only the thread that loads may call this.
pub fn in_application(candidate: &mut Candidate, trial: Trial, prober: Option<&Prober>) -> bool {
    let Some(plan) = candidate.plan_without_preloads().filter(|_| may_succeed(candidate)) else { return false };
    candidate.has_failed_retry = true;
    let mut findings = Findings::default();
    let outcome = match prober {
        Some(prober) => prober.in_copy(trial, &plan, &mut findings),
        // Loading it will show. But mapping a damaged library would end the application.
        None => {
            candidate.refusal.as_ref().is_some_and(|it| it.remedy == Some(Remedy::InstallLibrary)).then_some(Ok(()))
        }
    };
    let Some(outcome) = outcome else { return false };
    // Where both fail alike, the first verdict explains more.
    if outcome.is_ok() || candidate.findings.stage == Stage::Open && findings.stage != Stage::Open {
        candidate.has_failed_retry = outcome.is_err();
        candidate.is_proved = trial == Trial::Prove;
        (candidate.plan, candidate.findings, candidate.refusal) = (plan, findings, outcome.err());
    }
    candidate.is_eligible()
}

/// Whether it was refused at a stage in which it links or opens libraries.
pub fn may_succeed(candidate: &Candidate) -> bool {
    let is_early = matches!(candidate.findings.stage, Stage::Open | Stage::Score | Stage::Init);
    let may_differ = match candidate.refusal.as_ref().map(|refusal| refusal.verdict) {
        Some(Verdict::Broken | Verdict::Incompatible | Verdict::Crashed) => true,
        // A CPU variant asks only the processor, and any other plugin may look for its driver.
        Some(Verdict::Unsupported) => !candidate.name.is_cpu(),
        _ => false,
    };
    is_early && may_differ && candidate.library.is_some() && !candidate.has_failed_retry
}
