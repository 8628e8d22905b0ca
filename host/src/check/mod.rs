//! Tests a device against the reference backend, as `ggml-host check` does.
//!
//! The device and the reference get the same generated inputs, and each case runs in every buffer type that can hold
//! it. The cases run in a child process, so a crash or a hang fails only one case. This module needs the cargo feature
//! `check`.
//!
//! ```no_run
//! use ggml_host::LoadOptions;
//! use ggml_host::check::Check;
//!
//! let plugin = LoadOptions::new().default_places(false).plugin("target/debug/libggml-mine.so");
//! Check::new(plugin).op("MUL_MAT").op("CONTRACT").run()?.assert_passed();
//! # Ok::<(), ggml_host::Error>(())
//! ```

pub(crate) mod case;
pub(crate) mod cases;
pub(crate) mod child;
mod compare;
mod contract;
pub(crate) mod data;
pub(crate) mod filter;
mod guarded;
mod junit;
mod known;
pub(crate) mod message;
pub(crate) mod remote;
mod repeat;
mod report;
pub(crate) mod subjects;
mod text;
pub(crate) mod trial;
mod worker;

pub use report::{
    BufferTypeResult, CaseResult, Counts, DeviceResult, Difference, Failure, FailureKind, KnownFault, Outcome, Report,
};

use crate::{DeviceReport, LoadOptions, Result};
use child::Child;
use filter::Filter;
use known::KnownFaults;
use message::{Job, Planned, Ran};
use repeat::Repeat;
use std::time::{Duration, Instant};
use subjects::Choice;

/// A builder that selects the devices and cases to test, and runs them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Check {
    load: LoadOptions,
    pub(crate) choice: Choice,
    pub(crate) filter: Filter,
    full: bool,
    strict: bool,
    seed: u64,
    timeout: Duration,
}

/// A progress event from a running check.
#[cfg_attr(not(feature = "cli"), expect(dead_code, reason = "only the command shows progress"))]
pub(crate) enum Progress<'a> {
    Starting { device: &'a str, cases: usize },
    Running { op: &'a str, failed: usize },
    Finished(&'a DeviceResult),
}

impl Check {
    pub(crate) const DEFAULT_SEED: u64 = 1;
    pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(120);

    /// Creates a check that runs the default cases on the devices of the named [plugins](LoadOptions::plugin) and
    /// [servers](LoadOptions::rpc), or on the best device if none is named.
    ///
    /// To test a backend that is linked into the program, add it with [`LoadOptions::built_in`].
    pub fn new(load: LoadOptions) -> Self {
        let (seed, timeout) = (Self::DEFAULT_SEED, Self::DEFAULT_TIMEOUT);
        Self { load, choice: Choice::Usual, filter: Filter::default(), full: false, strict: false, seed, timeout }
    }

    /// Selects a device to test, in any form that [`Host::select`](crate::Host::select) accepts, or as a variant such
    /// as `CPU-haswell`. The devices of named plugins and servers are matched first. Repeatable.
    pub fn device(mut self, device: impl Into<String>) -> Self {
        match &mut self.choice {
            Choice::Devices(devices) => devices.push(device.into()),
            choice => *choice = Choice::Devices(vec![device.into()]),
        }
        self
    }

    /// Tests every CPU variant that this machine can run.
    pub fn all_variants(mut self) -> Self {
        self.choice = Choice::AllVariants;
        self
    }

    /// Runs only the cases of an operation such as `MUL_MAT`, or of the group `BLOCK`, `FUSION` or `CONTRACT`.
    /// Repeatable.
    pub fn op(mut self, op: impl Into<String>) -> Self {
        self.filter.ops.push(op.into());
        self
    }

    /// Runs only the cases whose parameters match a regular expression, ignoring case.
    pub fn pattern(mut self, pattern: impl Into<String>) -> Self {
        self.filter.pattern = Some(pattern.into());
        self
    }

    /// Adds more sizes and types, and every thread count from 1 to 64.
    pub fn full(mut self, full: bool) -> Self {
        self.full = full;
        self
    }

    /// Counts the known faults of upstream's backends as failures. By default they are only listed.
    pub fn strict(mut self, strict: bool) -> Self {
        self.strict = strict;
        self
    }

    /// Sets the random seed for the inputs. The default is 1.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Sets how long one case may take before it counts as a hang. The default is two minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the cases. Failed cases are listed in the report, and `Err` means that the check could not run at all.
    ///
    /// The cases run in a child process, which is a new instance of this program that runs up to this call and never
    /// returns from it. So any code before the call runs twice. Under `cargo test` the child runs only the current
    /// test, which it finds by the thread's name, so call this on the test's own thread.
    pub fn run(&self) -> Result<Report> {
        self.serve_if_child();
        self.run_with(&mut |_| {})
    }

    pub(crate) fn serve_if_child(&self) {
        if std::env::var_os(child::MARK).is_some_and(|mark| !mark.is_empty()) {
            worker::serve(&self.load);
        }
    }

    pub(crate) fn run_with(&self, progress: &mut dyn FnMut(Progress<'_>)) -> Result<Report> {
        let matcher = self.filter.matcher()?;
        let (host, loaded) = remote::load(&LoadOptions { admit_wrong: true, ..self.load.clone().all_variants(true) })?;
        let mut results = Vec::new();
        let chosen = self.choice.among(&self.load, &host, &loaded)?;
        for &subject in &chosen {
            let mut child = Child::new(Job::new(self, subject, &host, &loaded)?, self.timeout);
            let mut plan: Vec<_> = child.plan()?.into_iter().enumerate().collect();
            matcher.check_ops(plan.iter().map(|(_, planned)| planned.op.as_str()))?;
            plan.retain(|(_, planned)| matcher.keeps(&planned.op, &planned.parameters) && repeat::is_wanted(planned));
            progress(Progress::Starting { device: &subject.label, cases: plan.len() });
            let repeat = Repeat::new(self, subject, &chosen, &host, &loaded);
            let known = KnownFaults::of(subject, &loaded);
            let result = self.run_plan(subject, &repeat, &known, &mut child, plan, progress);
            progress(Progress::Finished(&result));
            results.push(result);
        }
        Ok(Report::new(loaded.core, self.seed, results))
    }

    fn run_plan(
        &self,
        subject: &DeviceReport,
        repeat: &Repeat<'_>,
        known: &KnownFaults,
        child: &mut Child,
        plan: Vec<(usize, Planned)>,
        progress: &mut dyn FnMut(Progress<'_>),
    ) -> DeviceResult {
        let (mut cases, mut failed, count) = (Vec::new(), 0, plan.len());
        for (done, (index, planned)) in plan.into_iter().enumerate() {
            progress(Progress::Running { op: &planned.op, failed });
            let start = Instant::now();
            let ran = child.run(index);
            // If the child cannot restart, as when an RPC server has died or stalled, stop. The previous failure
            // gives the cause.
            let is_lost = ran.is_err();
            let ran = ran.unwrap_or_else(|error| {
                let message =
                    format!("the device does not start again, so {} cases were not run: {error}", count - done);
                Some(Ran::failed(Failure::new(FailureKind::Error, message)))
            });
            let Some(Ran { outcome, repacked }) = ran else { continue };
            let outcome = match outcome {
                Outcome::Failed(mut failure) => {
                    failure.known_fault = known.explaining(&planned, &failure);
                    failure.repeat = repeat.command(&planned, &failure);
                    if failure.known_fault.is_some() && !self.strict {
                        Outcome::KnownFault(failure)
                    } else {
                        Outcome::Failed(failure)
                    }
                }
                outcome => outcome,
            };
            failed += usize::from(matches!(outcome, Outcome::Failed(_)));
            let (Planned { op, parameters, buffer_type }, seconds) = (planned, start.elapsed().as_secs_f64());
            cases.push(CaseResult { op, parameters, buffer_type, repacked, outcome, seconds });
            if is_lost {
                break;
            }
        }
        let plugin = subject.plugin.as_ref().map(|plugin| plugin.display().to_string()).unwrap_or_default();
        DeviceResult::new(subject.label.clone(), plugin, cases)
    }
}
