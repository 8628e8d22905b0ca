//! The parent's handle to the child process that runs the cases. The child is replaced after any failure that may have
//! corrupted it.

use super::message::{Job, Planned, Ran, line};
use super::report::{Failure, FailureKind, Outcome};
use crate::{Error, Result};
use ggml_host_process::{Ending, Process, describe};
use serde::de::DeserializeOwned;
use std::ffi::OsString;
use std::process::Command;
use std::time::{Duration, Instant};

/// The environment variable that tells a process that it is the check's child.
pub const MARK: &str = "GGML_HOST_CHECK_CHILD";

/// The minimum timeout for the child's start-up. A driver can be slow to initialize, even if the case timeout is short.
const LEAST_TIME_TO_START: Duration = Duration::from_secs(120);
/// How many of a failed child's last output lines go in the failure message.
const LINES_SHOWN: usize = 12;

pub struct Child {
    job: Job,
    timeout: Duration,
    process: Option<Process>,
}

/// The arguments that make a new instance of this program reach the same `Check::run` call. Under `cargo test` they
/// select the current test, whose name is the thread's name.
pub fn arguments() -> Vec<OsString> {
    match std::thread::current().name().filter(|name| *name != "main") {
        Some(test) => [test, "--exact", "--include-ignored", "--nocapture"].map(Into::into).into(),
        None => std::env::args_os().skip(1).collect(),
    }
}

impl Child {
    pub fn new(job: Job, timeout: Duration) -> Self {
        Self { job, timeout, process: None }
    }

    /// Starts the child process, and returns the list of cases that it can run.
    pub fn plan(&mut self) -> Result<Vec<Planned>> {
        let unstarted = |why: String| Error::backend("the check's child process", why);
        let mut command = Command::new(std::env::current_exe().map_err(|error| unstarted(error.to_string()))?);
        command.args(arguments()).env(MARK, "1");
        // By default OpenMP threads spin at barriers, which is very slow when the sweep runs more threads than cores.
        if std::env::var_os("OMP_WAIT_POLICY").is_none() {
            command.env("OMP_WAIT_POLICY", "passive");
        }
        let mut process = Process::spawn(command).map_err(|error| unstarted(error.to_string()))?;
        let plan = ask::<Result<_, String>>(&mut process, &line(&self.job), self.timeout.max(LEAST_TIME_TO_START));
        self.process = Some(process);
        plan.map_err(|failure| failure.message).flatten().map_err(unstarted)
    }

    pub fn run(&mut self, index: usize) -> Result<Option<Ran>> {
        if self.process.is_none() {
            self.plan()?;
        }
        let process = self.process.as_mut().expect("`plan` starts one");
        let ran = ask(process, &line(&index), self.timeout).unwrap_or_else(|failure| Some(Ran::failed(failure)));
        // A wrong value cannot affect later cases. Any other failure may have corrupted the device or the heap, so
        // start a new child.
        if let Some(Ran { outcome: Outcome::Failed(failure), .. }) = &ran
            && !matches!(failure.kind, FailureKind::WrongResult | FailureKind::WrongBytes)
        {
            self.process = None;
        }
        Ok(ran)
    }
}

/// Sends one line of JSON to a child, and waits for one in return.
pub fn ask<T: DeserializeOwned>(process: &mut Process, request: &[u8], timeout: Duration) -> Result<T, Failure> {
    process.send(request, timeout);
    let (deadline, mut answer, mut piece) = (Instant::now().checked_add(timeout), Vec::new(), [0; 1 << 14]);
    let (kind, what) = loop {
        match process.receive(&mut piece, deadline) {
            Ok(count) => answer.extend_from_slice(&piece[..count]),
            Err(Ending::Overdue) => break (FailureKind::TimedOut, format!("it did not end within {timeout:?}")),
            Err(Ending::Ended(status)) => break (FailureKind::Crashed, format!("it {}", describe(status))),
        }
        if answer.ends_with(b"\n") {
            match serde_json::from_slice(&answer) {
                Ok(answer) => {
                    process.take_printed().lines().for_each(|printed| log::debug!("{printed}"));
                    return Ok(answer);
                }
                Err(error) => break (FailureKind::Crashed, format!("its answer was garbled: {error}")),
            }
        }
    };
    let printed = process.take_printed();
    let lines: Vec<_> = printed.lines().filter(|line| !line.trim().is_empty()).collect();
    let shown = lines[lines.len().saturating_sub(LINES_SHOWN)..].iter().map(|line| format!("\n| {line}"));
    Err(Failure::new(kind, what + &String::from_iter(shown)))
}
