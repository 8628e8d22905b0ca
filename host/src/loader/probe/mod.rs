//! The probe: a child process in which a plugin runs before it is loaded here. It contains crashes and hangs, but it is
//! no sandbox. The child is the `ggml-host` command, called the helper, or a forked copy of this process.

mod child;
mod devices;
mod driver;
pub(crate) mod helper;
pub(crate) mod message;
mod serve;

pub(super) use child::StartError;
pub use driver::DriverProbe;
pub use serve::serve;

use super::Probe;
use super::examine::{Findings, OpenPlan};
use crate::Verdict;
use crate::verdict::{Refusal, Remedy};
use child::Child;
use message::Request;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The command's first argument when it is to be a probe.
pub const ARGUMENT: &str = "--serve-probe";

/// Whether this process was started as a probe, or as the bridge's child. Both inherit their parent's variables and
/// preloaded libraries.
pub fn is_probe() -> bool {
    std::env::args_os()
        .nth(1)
        .is_some_and(|argument| argument == ARGUMENT || argument == ggml_backend_bridge::child::ARGUMENT)
}

/// A child never unloads a plugin that it has scored, so it is replaced after this many.
const FILES_PER_CHILD: usize = 64;

/// What a probe does with a plugin: only ask for its score, or also start it and check known answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Trial {
    Score,
    Prove,
}

/// Starts and ends the probes for one core.
pub(super) struct Prober {
    pub helper: PathBuf,
    core: OpenPlan,
    timeout: Duration,
    pub core_version: String,
    /// Children that have run no plugin.
    fresh: Mutex<Vec<Child>>,
    /// The child that was killed last. It is reaped later, so that its exit overlaps with other work.
    ending: Mutex<Vec<Child>>,
}

impl Prober {
    /// Finds a helper that works, and waits until it has opened the core. With `proofs`, a second child is started
    /// right away, so that it is ready for the first proof.
    pub fn start(probe: &Probe, core: &OpenPlan, timeout: Duration, proofs: bool) -> Result<Self, StartError> {
        if let Probe::Helper(helper) = probe {
            return Self::with_helper(&crate::os::absolute(helper), core, timeout, proofs);
        }
        let mut why = "no ggml-host command lies near this program or on PATH".to_owned();
        for helper in helper::candidates() {
            match Self::with_helper(&helper, core, timeout, proofs) {
                Err(StartError::Helper(reason)) => why = reason,
                started => return started,
            }
        }
        Err(StartError::Helper(why))
    }

    fn with_helper(helper: &Path, core: &OpenPlan, timeout: Duration, proofs: bool) -> Result<Self, StartError> {
        let start = || {
            let mut first = Child::spawn(helper, core, timeout)?;
            let second = proofs.then(|| Child::spawn(helper, core, timeout)).transpose()?.map(Child::prepare);
            let core_version = first.ready()?;
            let fresh = Mutex::new(second.into_iter().chain([first]).collect());
            Ok(Self {
                helper: helper.into(),
                core: core.clone(),
                timeout,
                core_version,
                fresh,
                ending: Mutex::default(),
            })
        };
        start().map_err(|error| match error {
            StartError::Helper(why) => {
                StartError::Helper(format!("the probe helper {} does not work: {why}", helper.display()))
            }
            core => core,
        })
    }

    /// The version of another core, which is opened in a child of its own.
    pub fn version_of(&self, core: &OpenPlan) -> Option<String> {
        Self::with_helper(&self.helper, core, self.timeout, false).ok().map(|other| other.core_version)
    }

    /// Scores files one after another in a shared child, which is several times quicker than one child for each.
    pub fn scorer(&self) -> Scorer<'_> {
        Scorer { prober: self, child: None }
    }

    /// Scores, starts and proves a plugin in a child that has run no other plugin. Faulty devices are recorded in
    /// `findings`.
    pub fn prove(&self, plan: &OpenPlan, findings: &mut Findings) -> Result<(), Refusal> {
        devices::prove_each(plan, findings, |plan, findings| {
            let mut child = self.fresh_child()?;
            let outcome = child.ask(&Request::Prove(plan.clone()), findings);
            self.retire(child);
            outcome
        })
    }

    /// Tries a plugin in a forked copy of this process. `None` if no such copy can be started.
    pub fn in_copy(&self, trial: Trial, plan: &OpenPlan, findings: &mut Findings) -> Option<Result<(), Refusal>> {
        let mut child = Child::copy(self.timeout);
        child.as_ref()?;
        let mut ask = |request, findings: &mut Findings| {
            let unavailable = || Refusal::broken("its probe failed to start again", Remedy::TryAgain);
            let mut child = child.take().or_else(|| Child::copy(self.timeout)).ok_or_else(unavailable)?;
            let outcome = child.ask(&request, findings);
            self.retire(child);
            outcome
        };
        Some(match trial {
            Trial::Score => ask(Request::Score(plan.clone()), findings),
            Trial::Prove => {
                devices::prove_each(plan, findings, |plan, findings| ask(Request::Prove(plan.clone()), findings))
            }
        })
    }

    fn fresh_child(&self) -> Result<Child, Refusal> {
        let waiting = lock(&self.fresh).pop();
        let child = waiting.map_or_else(|| Child::spawn(&self.helper, &self.core, self.timeout), Ok);
        child.and_then(|mut child| child.ready().map(|_| child)).map_err(
            |(StartError::Helper(why) | StartError::Core(why))| {
                Refusal::broken(format!("it was not tried, since its probe failed to start: {why}"), Remedy::TryAgain)
            },
        )
    }

    /// Kills a child without waiting for it, and reaps the one that was killed before.
    fn retire(&self, mut child: Child) {
        child.kill();
        let earlier = std::mem::replace(&mut *lock(&self.ending), vec![child]);
        drop(earlier);
    }
}

/// Scores plugins in one shared child, which is replaced after a fault.
pub(super) struct Scorer<'prober> {
    prober: &'prober Prober,
    child: Option<Child>,
}

impl Scorer<'_> {
    pub fn score(&mut self, plan: &OpenPlan, findings: &mut Findings) -> Result<(), Refusal> {
        let mut child = self.child.take().map_or_else(|| self.prober.fresh_child(), Ok)?;
        let outcome = child.ask(&Request::Score(plan.clone()), findings);
        let fault = outcome.as_ref().err().map(|refusal| refusal.verdict).filter(|verdict| verdict.is_fault());
        if fault.is_none() && child.uses < FILES_PER_CHILD {
            self.child = Some(child);
            return outcome;
        }
        let was_shared = child.uses > 1;
        self.prober.retire(child);
        // An earlier plugin may have corrupted the shared child, so a fault counts only if it recurs in a fresh one. A
        // hang is not retried, since that would cost another timeout.
        if was_shared && fault.is_some_and(|verdict| verdict != Verdict::TimedOut) {
            return self.score(plan, findings);
        }
        outcome
    }
}

impl Drop for Scorer<'_> {
    fn drop(&mut self) {
        if let Some(child) = self.child.take() {
            self.prober.retire(child);
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
