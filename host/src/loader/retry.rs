//! A second try for a plugin that the probe helper could not load, but that the application around us might.
//!
//! The helper is another program, so it lacks the application's `DT_RPATH`, its loaded libraries and its exported
//! symbols. In a forked copy of the application, the dynamic linker decides just as it would for the application's own
//! loader.

use super::candidate::Candidate;
use super::examine::{Findings, Stage};
use super::probe::{Prober, Trial};
use crate::Verdict;
use crate::verdict::Remedy;

/// Tries a refused candidate in a forked copy of this process, and returns whether it is eligible again. Only the
/// thread that runs the load may call this, since the copy has no other thread.
pub fn in_application(candidate: &mut Candidate, trial: Trial, prober: Option<&Prober>) -> bool {
    let Some(plan) = candidate.plan_without_preloads().filter(|_| may_succeed(candidate)) else { return false };
    candidate.has_failed_retry = true;
    let mut findings = Findings::default();
    let outcome = match prober {
        Some(prober) => prober.in_copy(trial, &plan, &mut findings),
        // Without a probe, the only test is to load the plugin here. That is safe if a library merely seemed to be
        // missing, whereas mapping a damaged library would crash the application.
        None => {
            candidate.refusal.as_ref().is_some_and(|it| it.remedy == Some(Remedy::InstallLibrary)).then_some(Ok(()))
        }
    };
    let Some(outcome) = outcome else { return false };
    // If the copy fails too, the first verdict is kept, since it explains more. The exception is a plugin that only the
    // copy could open.
    if outcome.is_ok() || candidate.findings.stage == Stage::Open && findings.stage != Stage::Open {
        candidate.has_failed_retry = outcome.is_err();
        candidate.is_proved = trial == Trial::Prove;
        (candidate.plan, candidate.findings, candidate.refusal) = (plan, findings, outcome.err());
    }
    candidate.is_eligible()
}

/// Whether a second try is worthwhile: the plugin was refused at a stage where it links or opens libraries.
pub fn may_succeed(candidate: &Candidate) -> bool {
    // A GPU's plugin may open its runtime as late as its first stream or graph.
    let opens_libraries =
        matches!(candidate.findings.stage, Stage::Open | Stage::Score | Stage::Init) || !candidate.name.is_cpu();
    let may_differ = match candidate.refusal.as_ref().map(|refusal| refusal.verdict) {
        Some(Verdict::Broken | Verdict::Incompatible | Verdict::Crashed) => true,
        // A CPU variant's score depends only on the CPU, but any other plugin may open its driver to compute its score.
        Some(Verdict::Unsupported) => !candidate.name.is_cpu(),
        _ => false,
    };
    let runs_here = candidate.library.is_some() && !candidate.is_isolated;
    opens_libraries && may_differ && runs_here && !candidate.has_failed_retry
}
