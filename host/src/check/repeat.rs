//! The shell command that runs one failed case again.

use super::message::Planned;
use super::report::FailureKind;
use super::{Check, child};
use crate::{DeviceReport, LoadOptions, Probe};
use std::ffi::OsString;

/// Narrows a check that a program has set up to the one case of this name.
const ONLY: &str = "GGML_HOST_CHECK_ONLY";

fn name(planned: &Planned) -> String {
    format!("{}({})", planned.op, planned.parameters)
}

pub fn is_wanted(planned: &Planned) -> bool {
    std::env::var_os(ONLY).filter(|only| !only.is_empty()).is_none_or(|only| only == *name(planned))
}

pub fn command(check: &Check, subject: &DeviceReport, planned: &Planned, kind: FailureKind) -> String {
    let is_linked = subject.plugin.as_ref().is_none_or(|plugin| !plugin.exists());
    let is_the_command = crate::loader::probe::helper::IS_THE_COMMAND.load(std::sync::atomic::Ordering::Relaxed);
    let program = std::env::args_os().next().unwrap_or_default();
    let (only, words): (_, Vec<OsString>) = if is_linked && !is_the_command {
        (Some(name(planned)), [program].into_iter().chain(child::arguments()).collect())
    } else {
        let program = if is_the_command { program } else { "ggml-host".into() };
        (None, [program, "check".into()].into_iter().chain(flags(check, subject, planned, kind)).collect())
    };
    let call = Vec::from_iter(words.iter().map(|word| quote(&word.to_string_lossy()))).join(" ");
    match only {
        Some(only) if cfg!(windows) => format!("$env:{ONLY} = {}; & {call}; $env:{ONLY} = ''", quote(&only)),
        None if cfg!(windows) => format!("& {call}"),
        Some(only) => format!("env {} {call}", quote(&format!("{ONLY}={only}"))),
        None => call,
    }
}

#[cfg(not(windows))]
fn quote(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| format!("{word:?}"), Into::into)
}

/// For PowerShell, where typographic quotes also end a string.
#[cfg(windows)]
fn quote(word: &str) -> String {
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return word.into();
    }
    format!("'{}'", "'‘’‚‛".chars().fold(word.to_owned(), |word, mark| word.replace(mark, &format!("{mark}{mark}"))))
}

fn flags(check: &Check, subject: &DeviceReport, planned: &Planned, kind: FailureKind) -> Vec<OsString> {
    let (load, mut words) = (&check.load, Vec::new());
    let mut flag = |name: &str, value: OsString| words.extend([name.into(), value]);
    load.core.iter().for_each(|core| flag("--core", core.into()));
    load.paths.iter().for_each(|path| flag("--path", path.into()));
    load.plugins.iter().for_each(|plugin| flag("--plugin", plugin.into()));
    load.exclude.iter().for_each(|glob| flag("--exclude", glob.into()));
    if load.timeout != LoadOptions::DEFAULT_TIMEOUT {
        flag("--timeout", load.timeout.as_secs_f64().to_string().into());
    }
    flag("--device", subject.label.clone().into());
    flag("-o", planned.op.clone().into());
    flag("-p", format!("^{}$", regex_lite::escape(&planned.parameters)).into());
    flag("--seed", check.seed.to_string().into());
    if kind == FailureKind::TimedOut {
        flag("--case-timeout", check.timeout.as_secs_f64().to_string().into());
    }
    words.extend((load.probe == Probe::Off).then(|| "--no-probe".into()));
    words.extend(check.full.then(|| "--full".into()));
    words
}
