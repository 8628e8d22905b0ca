//! Measuring several backends against each other, each in a supervised child.

use super::child::{ARGUMENT, Job, Prepared, Ready};
use super::{Role, Settings};
use crate::app::application::Application;
use crate::app::bench::replica::Speed;
use crate::check::child::ask;
use crate::check::message::line;
use crate::os::file_name;
use ggml_host_process::Process;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

const FEWEST_ROUNDS: usize = 3;
const MOST_ROUNDS: usize = 7;
/// After this long, no further round starts once the fewest have run.
const TIME: Duration = Duration::from_secs(18);
/// The share of the progress bar that the rounds take.
const PROGRESS: f64 = 0.75;

/// One backend, and what became of it.
#[derive(Serialize)]
pub struct Contestant {
    pub role: Role,
    pub device: String,
    #[serde(serialize_with = "crate::loader::report::lossy")]
    pub plugin: PathBuf,
    /// The median of the rounds. `None` if it could not be measured.
    #[serde(flatten)]
    pub speed: Option<Speed>,
    /// How it failed: in loading, in being measured or in the check.
    pub fault: Option<String>,
    #[serde(skip)]
    pub ready: Option<Ready>,
    #[serde(skip)]
    process: Option<Process>,
    #[serde(skip)]
    rounds: Vec<Speed>,
}

impl Contestant {
    pub fn new(role: Role, plugin: PathBuf) -> Self {
        let device = if role.is_cpu() { "CPU" } else { "GPU" }.into();
        Self { role, device, plugin, speed: None, fault: None, ready: None, process: None, rounds: Vec::new() }
    }

    /// Whether the speed of its prompts varied so much that other programs must have been using the machine.
    pub fn was_disturbed(&self) -> bool {
        let typical = self.speed.map_or(0.0, |speed| speed.prompt);
        self.rounds.iter().any(|round| round.prompt > 1.3 * typical)
    }

    /// Fails only if the model cannot be used.
    fn start(&mut self, job: &Job, timeout: Duration) -> Result<(), String> {
        let spawn = || {
            let mut command = Command::new(std::env::current_exe()?);
            command.arg(ARGUMENT).env("GGML_NO_BACKTRACE", "1");
            Process::spawn(command)
        };
        self.process = spawn().inspect_err(|error| self.fault = Some(format!("cannot start a child: {error}"))).ok();
        match self.ask(job, timeout) {
            Some(Prepared::Ready(ready)) => {
                self.plugin = ready.plugin.clone().map_or(self.plugin.clone(), Into::into);
                (self.device, self.ready) = (ready.device.clone(), Some(ready));
            }
            Some(Prepared::BadModel(reason)) => return Err(reason),
            Some(Prepared::NoDevice) | None => self.process = None,
        }
        Ok(())
    }

    /// Fails if this is one of the application's own and has failed, since there is then nothing to compare with.
    fn require_if_stock(&self) -> Result<(), String> {
        if self.role.is_ours() || self.process.is_some() {
            return Ok(());
        }
        let fault = self.fault.as_deref().unwrap_or("it has no device");
        Err(format!("cannot measure the application's {}: {fault}", file_name(&self.plugin)))
    }

    /// The child's answer. After a failure the child is gone, and the cause is in `fault`.
    fn ask<T: DeserializeOwned>(&mut self, request: &impl Serialize, timeout: Duration) -> Option<T> {
        let answer = ask::<Result<T, String>>(self.process.as_mut()?, &line(request), timeout);
        let answer = answer.map_err(|failure| failure.message.replace('\n', " ")).flatten();
        answer.map_err(|fault| (self.fault, self.process) = (Some(fault), None)).ok()
    }
}

/// Measures the contestants in turn, so that a disturbance affects them all alike. One that has no device on this
/// machine is dropped.
pub fn run(
    contestants: &mut Vec<Contestant>,
    application: &Application,
    settings: &Settings<'_>,
) -> Result<(), String> {
    let (start, count) = (Instant::now(), contestants.len());
    let report = |text: &str| (settings.progress)(PROGRESS * start.elapsed().div_duration_f64(TIME).min(1.0), text);
    for (index, contestant) in contestants.iter_mut().enumerate() {
        report("preparing");
        let job = Job {
            application: application.path.clone().into(),
            role: contestant.role,
            plugin: contestant.plugin.clone().into(),
            model: settings.model.map(Into::into),
            threads: settings.threads,
            sharers: count - index,
            load_timeout: settings.load_timeout,
        };
        contestant.start(&job, settings.timeout)?;
        contestant.require_if_stock()?;
    }
    contestants.retain(|contestant| contestant.ready.is_some() || contestant.fault.is_some());
    for _ in (0..MOST_ROUNDS).take_while(|&round| round < FEWEST_ROUNDS || start.elapsed() < TIME) {
        for contestant in contestants.iter_mut() {
            report("measuring");
            let speed = contestant.ask::<Speed>(&(), settings.timeout);
            contestant.rounds.extend(speed);
            contestant.require_if_stock()?;
        }
    }
    for contestant in contestants {
        contestant.speed = contestant.process.take().map(|_| Speed::median(&contestant.rounds));
    }
    Ok(())
}
