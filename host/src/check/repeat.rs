//! Builds the shell command that reproduces one failed case.

use super::message::Planned;
use super::report::{Failure, FailureKind};
use super::subjects::{is_named, selector};
use super::{Check, child};
use crate::os::quote;
use crate::{DeviceReport, Host, LoadOptions, Probe, Report};
use std::ffi::OsString;

/// The environment variable that restricts a check to one named case, for a program that has no `-o` and `-p` flags.
const ONLY: &str = "GGML_HOST_CHECK_ONLY";

fn name(planned: &Planned) -> String {
    format!("{}({})", planned.op, planned.parameters)
}

pub fn is_wanted(planned: &Planned) -> bool {
    std::env::var_os(ONLY).filter(|only| !only.is_empty()).is_none_or(|only| only == *name(planned))
}

/// The settings that the repeat commands of one device's cases share.
pub struct Repeat<'a> {
    check: &'a Check,
    is_linked: bool,
    /// The values of `--device`.
    devices: Vec<String>,
}

impl<'a> Repeat<'a> {
    pub fn new(
        check: &'a Check,
        subject: &DeviceReport,
        chosen: &[&DeviceReport],
        host: &Host,
        loaded: &Report,
    ) -> Self {
        let has_file = subject.plugin.as_ref().is_some_and(|plugin| plugin.exists());
        // `check` rejects a command that names a plugin but selects none of its devices, so add one if necessary.
        let named = chosen.iter().copied().find(|other| is_named(loaded, other) && !is_named(loaded, subject));
        let devices = [subject].into_iter().chain(named).map(|device| selector(host, loaded, device)).collect();
        Self { check, is_linked: !has_file && crate::check::remote::server_of(subject).is_none(), devices }
    }

    pub fn command(&self, planned: &Planned, failure: &Failure) -> String {
        let is_the_command = crate::loader::probe::helper::IS_THE_COMMAND.load(std::sync::atomic::Ordering::Relaxed);
        let program = std::env::args_os().next().unwrap_or_default();
        let (only, words): (_, Vec<OsString>) = if self.is_linked && !is_the_command {
            (Some(name(planned)), [program].into_iter().chain(child::arguments()).collect())
        } else {
            let program = if is_the_command { program } else { "ggml-host".into() };
            (None, [program, "check".into()].into_iter().chain(self.flags(planned, failure)).collect())
        };
        let call = Vec::from_iter(words.iter().map(quote)).join(" ");
        match only {
            Some(only) if cfg!(windows) => format!("$env:{ONLY} = {}; & {call}; $env:{ONLY} = ''", quote(only)),
            None if cfg!(windows) => format!("& {call}"),
            Some(only) => format!("env {} {call}", quote(format!("{ONLY}={only}"))),
            None => call,
        }
    }

    fn flags(&self, planned: &Planned, failure: &Failure) -> Vec<OsString> {
        let (check, load, mut words) = (self.check, &self.check.load, Vec::new());
        let mut flag = |name: &str, value: OsString| words.extend([name.into(), value]);
        load.core.iter().for_each(|core| flag("--core", core.into()));
        load.paths.iter().for_each(|path| flag("--path", path.into()));
        load.plugins.iter().for_each(|plugin| flag("--plugin", plugin.into()));
        load.exclude.iter().for_each(|glob| flag("--exclude", glob.into()));
        load.prefer.iter().for_each(|glob| flag("--prefer", glob.into()));
        load.isolate.iter().for_each(|glob| flag("--isolate", glob.into()));
        load.rpc.iter().for_each(|server| flag("--rpc", server.into()));
        if load.timeout != LoadOptions::DEFAULT_TIMEOUT {
            flag("--timeout", load.timeout.as_secs_f64().to_string().into());
        }
        self.devices.iter().for_each(|device| flag("--device", device.into()));
        flag("-o", planned.op.clone().into());
        flag("-p", format!("^{}$", regex_lite::escape(&planned.parameters)).into());
        flag("--seed", check.seed.to_string().into());
        if failure.kind == FailureKind::TimedOut {
            flag("--case-timeout", check.timeout.as_secs_f64().to_string().into());
        }
        words.extend((load.probe == Probe::Off).then(|| "--no-probe".into()));
        words.extend(check.full.then(|| "--full".into()));
        words.extend(failure.known_fault.is_some().then(|| "--strict".into()));
        words
    }
}
