//! Tries a ladder's candidate devices in order, until one initializes.

use super::{Ladder, Ready};
use crate::os::variable;
use crate::text::escape;
use crate::{Device, DeviceType, Error, Host, Result, Stream};
use ggml_plugin_abi::sys::GGML_MAX_N_THREADS;

struct Attempts<'a> {
    ladder: &'a Ladder,
    host: &'a Host,
    failed: Vec<Device>,
    problems: Vec<String>,
}

pub fn run(ladder: &Ladder, host: &Host, problem: Option<Error>) -> Result<Ready> {
    let mut attempts = Attempts { ladder, host, failed: Vec::new(), problems: Vec::new() };
    problem.into_iter().for_each(|problem| attempts.note(problem));
    attempts.first_that_starts().ok_or(Error::NoBackend { failures: attempts.problems })
}

impl Attempts<'_> {
    fn first_that_starts(&mut self) -> Option<Ready> {
        let Ladder { device: wanted, is_required, .. } = self.ladder;
        let name = self.ladder.variable.as_deref().unwrap_or(Ladder::VARIABLE);
        let users = variable(name).map(|value| value.to_string_lossy().trim().to_owned());
        if let Some(choice) = &users {
            let setting = format!("{name}={choice}");
            let mut devices = self.devices_matching(choice, &setting);
            if let Some(wanted) = wanted.as_ref().filter(|_| *is_required && !devices.is_empty()) {
                let allowed = self.host.select_all(wanted).unwrap_or_default();
                devices.retain(|device| allowed.contains(device));
                if devices.is_empty() {
                    self.note(format_args!("{setting} is ignored, since the application requires {wanted:?}"));
                }
            }
            if let Some(ready) = self.first_of(devices, &format!("{setting} asks for it")) {
                return Some(ready);
            }
        }
        if let Some(wanted) = wanted {
            let devices = self.devices_matching(wanted, "the application's choice");
            if let Some(ready) = self.first_of(devices, "the application asks for it") {
                return Some(ready);
            }
        }
        if *is_required && (users.is_some() || wanted.is_some()) {
            self.problems.push("that device is required".into());
            return None;
        }
        self.best_accelerator_or_cpu()
    }

    fn best_accelerator_or_cpu(&mut self) -> Option<Ready> {
        let (cpus, mut accelerators): (Vec<_>, Vec<_>) = self.host.devices().into_iter().partition(is_cpu);
        let has_helpers = accelerators.iter().any(|device| device.device_type() == DeviceType::Accelerator);
        accelerators.retain(|device| self.has_fallback() || device.device_type() != DeviceType::Accelerator);
        let why_cpu = match (accelerators.is_empty(), has_helpers) {
            (false, _) => "no accelerator started",
            (true, true) => "there is no accelerator that can run a graph alone",
            (true, false) => "there is no accelerator",
        };
        let has_cpu = !cpus.is_empty();
        let ready = self.first_of(accelerators, "it is the best accelerator").or_else(|| self.first_of(cpus, why_cpu));
        if ready.is_none() && !has_cpu {
            self.problems.push(format!("{why_cpu}, and no CPU backend is loaded (`ggml-host doctor` shows why)"));
        }
        ready
    }

    fn devices_matching(&mut self, wanted: &str, source: &str) -> Vec<Device> {
        self.host
            .select_all(wanted)
            .inspect_err(|error| self.note(format_args!("{source}: {error}")))
            .unwrap_or_default()
    }

    fn first_of(&mut self, devices: Vec<Device>, why: &str) -> Option<Ready> {
        for device in devices {
            if self.failed.contains(&device) {
                continue;
            }
            let label = self.host.label(&device).unwrap_or_else(|| device.name().into());
            match self.open(&device) {
                Ok((stream, with)) => {
                    let line = escape(format_args!("using {label} ({}){with}: {why}", device.description().trim()));
                    let summary = [&[line], &self.problems[..]].concat().join("; ");
                    return Some(Ready { stream, device, summary, problems: std::mem::take(&mut self.problems) });
                }
                Err(error) => self.note(format_args!("{label} did not start: {error}")),
            }
            self.failed.push(device);
        }
        None
    }

    /// Opens a stream on `device`. Also returns the part of the summary line that describes its threads and fallback.
    fn open(&self, device: &Device) -> Result<(Stream, String)> {
        self.ladder.env_defaults.apply_to_device(device);
        let threads = match self.ladder.threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from).min(GGML_MAX_N_THREADS),
            threads => threads,
        };
        let counted = format!("{threads} thread{}", if threads == 1 { "" } else { "s" });
        if is_cpu(device) || !self.has_fallback() {
            let stream = device.stream()?;
            let with = if stream.set_threads(threads)? { format!(" with {counted}") } else { String::new() };
            return Ok((stream, with));
        }
        let cpu = self.host.select("cpu")?;
        self.ladder.env_defaults.apply_to_device(&cpu);
        let stream = Stream::with_fallback(device, &cpu, &self.ladder.deny)?;
        stream.set_threads(threads)?;
        Ok((stream, format!(" with {counted} of {} for what it lacks", cpu.name())))
    }

    fn has_fallback(&self) -> bool {
        self.ladder.has_fallback || !self.ladder.deny.is_empty()
    }

    fn note(&mut self, problem: impl std::fmt::Display) {
        let problem = escape(problem);
        log::warn!("{problem}");
        self.problems.push(problem);
    }
}

fn is_cpu(device: &Device) -> bool {
    device.device_type() == DeviceType::Cpu
}
