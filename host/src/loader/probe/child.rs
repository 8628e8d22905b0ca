//! The host's side of a conversation with one probe.

use super::message::{self, Garbled, Inbox, PROTOCOL, Reply, Request};
use crate::Verdict;
use crate::loader::drivers::question::{Answer, Question};
use crate::loader::examine::{Event, Findings, OpenPlan, Stage};
use crate::verdict::{Refusal, Remedy};
use ggml_host_process::{self as process, Ending, Process};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

/// The least time that the helper gets to start and open the core. A shorter `--timeout` applies only to plugins.
const START_UP: Duration = Duration::from_secs(30);

/// Why a probe did not start: the helper does not work, or it cannot open the core.
pub enum StartError {
    Helper(String),
    Core(String),
}

/// Why a probe gave no valid reply.
enum NoReply {
    Ending(Ending),
    Garbled(Garbled),
}

pub struct Child {
    process: Process,
    inbox: Inbox,
    timeout: Duration,
    core_version: Option<String>,
    /// How many plugins it has opened.
    pub uses: usize,
}

impl Child {
    /// Starts the helper and has it open the core, without waiting for either.
    pub fn spawn(helper: &Path, core: &OpenPlan, timeout: Duration) -> Result<Self, StartError> {
        let mut child = Self::start(Command::new(helper), timeout)?;
        child.send(&Request::Core(core.clone())).map_err(|garbled| StartError::Core(garbled.to_string()))?;
        Ok(child)
    }

    /// Starts the helper without a core, and waits for its handshake.
    pub fn for_drivers(helper: &Path, timeout: Duration) -> Result<Self, StartError> {
        let mut command = Command::new(helper);
        // The Vulkan loader says why it drops a driver only when it is asked to.
        command.env("VK_LOADER_DEBUG", "error");
        let mut child = Self::start(command, timeout)?;
        child.handshake(Instant::now().checked_add(timeout.max(START_UP)))?;
        Ok(child)
    }

    fn start(mut command: Command, timeout: Duration) -> Result<Self, StartError> {
        // Without GGML_NO_BACKTRACE, ggml would start a debugger on an abort to print a backtrace.
        command.arg(super::ARGUMENT).env("GGML_NO_BACKTRACE", "1").env("RUST_BACKTRACE", "0");
        ggml_backend_bridge::drop_preloaded_cores(&mut command);
        let process =
            Process::spawn(command).map_err(|error| StartError::Helper(format!("it cannot start: {error}")))?;
        Ok(Self { process, inbox: Inbox::default(), timeout, core_version: None, uses: 0 })
    }

    /// A forked copy of this process, [`ready`](Self::ready) with the core that it has inherited.
    #[cfg(target_os = "linux")]
    pub fn copy(timeout: Duration) -> Option<Self> {
        let process = Process::fork(super::serve::serve_in_copy).ok()?;
        let mut child = Self { process, inbox: Inbox::default(), timeout, core_version: None, uses: 0 };
        child.ready().ok().map(|_| child)
    }

    /// Windows cannot fork.
    #[cfg(windows)]
    pub fn copy(_timeout: Duration) -> Option<Self> {
        None
    }

    /// Waits for the handshake and the core, and gives the core's version.
    pub fn ready(&mut self) -> Result<String, StartError> {
        if let Some(version) = &self.core_version {
            return Ok(version.clone());
        }
        let patience = self.timeout.max(START_UP);
        let deadline = Instant::now().checked_add(patience);
        self.handshake(deadline)?;
        let version = match self.receive(deadline) {
            Ok(Reply::Core(opened)) => opened.map_err(StartError::Core)?,
            Ok(_) => return Err(StartError::Helper("it does not follow the protocol".into())),
            Err(no_reply) => return Err(StartError::Core(no_reply.verdict(&Stage::Open, patience).reason)),
        };
        self.process.take_printed();
        Ok(self.core_version.insert(version).clone())
    }

    fn handshake(&mut self, deadline: Option<Instant>) -> Result<(), StartError> {
        match self.receive(deadline) {
            Ok(Reply::Hello { protocol: PROTOCOL }) => Ok(()),
            Ok(Reply::Hello { protocol }) => {
                Err(StartError::Helper(format!("it speaks protocol {protocol}, and this host {PROTOCOL}")))
            }
            Ok(_) | Err(_) => Err(StartError::Helper("it does not answer the handshake".into())),
        }
    }

    /// Asks about a driver. Returns the answer, and what the driver printed.
    pub fn ask_driver(&mut self, question: Question) -> (Answer, String) {
        let sent = self.send(&Request::Driver(question)).map_err(NoReply::Garbled);
        let answer = match sent.and_then(|()| self.receive(Instant::now().checked_add(self.timeout))) {
            Ok(Reply::Driver(answer)) => answer,
            Err(NoReply::Ending(Ending::Ended(status))) => Answer::Died(process::describe(status)),
            Err(NoReply::Ending(Ending::Overdue)) => Answer::Died(format!("hung for {} s", self.timeout.as_secs_f64())),
            Ok(_) | Err(NoReply::Garbled(_)) => Answer::Died("gave a garbled answer".into()),
        };
        (answer, self.process.take_printed())
    }

    /// Has a [`ready`](Self::ready) child examine one plugin.
    pub fn ask(&mut self, request: &Request, findings: &mut Findings) -> Result<(), Refusal> {
        self.uses += 1;
        *findings = Findings { probed: true, score: findings.score, ..Findings::default() };
        let outcome = self.converse(request, findings);
        findings.printed = self.process.take_printed();
        outcome.unwrap_or_else(|no_reply| Err(no_reply.verdict(&findings.stage, self.timeout)))
    }

    /// Has the child quantize the proof's weights while it waits for its first plugin.
    pub fn prepare(mut self) -> Self {
        let _ = self.send(&Request::Prepare);
        self
    }

    pub fn kill(&mut self) {
        self.process.kill();
    }

    fn converse(&mut self, request: &Request, findings: &mut Findings) -> Result<Result<(), Refusal>, NoReply> {
        let mut deadline = Instant::now().checked_add(self.timeout);
        self.send(request).map_err(NoReply::Garbled)?;
        loop {
            match self.receive(deadline)? {
                Reply::Event(event) => {
                    // The timeout starts anew for each device, so that a plugin with many slow devices does not count
                    // as hung.
                    if matches!(event, Event::Device(Some(_))) {
                        deadline = Instant::now().checked_add(self.timeout);
                    }
                    findings.note(event);
                }
                Reply::Done(outcome) => return Ok(outcome),
                Reply::Hello { .. } | Reply::Core(_) | Reply::Driver(_) => {
                    return Err(NoReply::Garbled(Garbled::Malformed));
                }
            }
        }
    }

    fn send(&mut self, request: &Request) -> Result<(), Garbled> {
        self.process.send(&message::encode(request)?, self.timeout);
        Ok(())
    }

    fn receive(&mut self, deadline: Option<Instant>) -> Result<Reply, NoReply> {
        let mut bytes = [0; 1 << 14];
        loop {
            if let Some(reply) = self.inbox.pop().map_err(NoReply::Garbled)? {
                return Ok(reply);
            }
            let count = self.process.receive(&mut bytes, deadline).map_err(NoReply::Ending)?;
            self.inbox.push(&bytes[..count]);
        }
    }
}

impl NoReply {
    fn verdict(self, stage: &Stage, timeout: Duration) -> Refusal {
        match self {
            Self::Garbled(garbled) => {
                Refusal::malformed(format!("it wrote into the probe's channel {stage}: {garbled}"))
            }
            Self::Ending(Ending::Overdue) => {
                let reason = format!("it hung {stage}: the timeout of {} s passed", timeout.as_secs_f64());
                Refusal::fault(Verdict::TimedOut, reason, Remedy::MoreTime)
            }
            Self::Ending(Ending::Ended(status)) => {
                let reason = format!("it {} {stage}", process::describe(status));
                if process::is_illegal_instruction(status) {
                    return Refusal::fault(Verdict::Crashed, reason, Remedy::OtherMachine);
                }
                Refusal::fault(Verdict::Crashed, reason, Remedy::CheckDriver).at(stage)
            }
        }
    }
}
