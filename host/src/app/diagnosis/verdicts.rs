//! A verdict on each of an application's plugins. Our loader gives it where it can use the core. Otherwise, and where
//! the application loads a file that we could not, what happened in the application's own core decides.

use super::lost::{is_lost, variant_in_use};
use crate::app::application::Application;
use crate::app::application::files::is_same;
use crate::app::application::view::{Attempt, View};
use crate::loader::drivers::missing_libraries_named_in;
use crate::loader::file_name::PluginName;
use crate::loader::report::Details;
use crate::os::file_name;
use crate::verdict::{Refusal, Remedy};
use crate::{Origin, PluginReport, Report, Verdict};
use std::path::PathBuf;

/// The files for our loader to test: all that belong to the application, except those that it does without.
pub fn files_to_probe(application: &Application) -> Vec<PathBuf> {
    let Application { view, build, .. } = application;
    let tried = view.attempts.iter().map(|attempt| attempt.file.clone());
    let mut files = Vec::from_iter(tried.chain(build.plugin_files()));
    let gives_devices = |file: &PathBuf| view.backend_in(file).is_some_and(|backend| backend.devices > 0);
    let is_spare = |file: &PathBuf| application.ships_as_option(file) && !gives_devices(file);
    files.retain(|file| !is_spare(file));
    files.sort();
    files.dedup();
    files
}

/// A test that we cut short says nothing against a plugin, unless the application hung on it too.
pub fn clear_unfinished_tests(report: &mut Report, application: &Application) {
    for plugin in &mut report.plugins {
        let hung_there = application.view.attempt_on(&plugin.path).is_some_and(|attempt| attempt.death.is_some());
        let hung_devices = Vec::from_iter(plugin.dropped_devices.extract_if(.., |it| it.reason.starts_with("it hung")));
        report.warnings.retain(|warning| !hung_devices.iter().any(|device| warning.contains(&device.reason)));
        if plugin.verdict == Verdict::TimedOut && !hung_there || !hung_devices.is_empty() {
            (plugin.verdict, plugin.reason, plugin.advice) = (Verdict::Loaded, None, None);
            plugin.details.findings.clear();
            let name = file_name(&plugin.path);
            report
                .warnings
                .push(format!("{name} is slow to start, so its results are not tested; --timeout 300 waits for that"));
        }
    }
}

/// The dynamic linker is the judge: a file that the application has loaded is loaded, unless it failed a test of ours.
pub fn adopt_view(plugins: &mut [PluginReport], application: &Application) {
    let view = &application.view;
    for plugin in plugins {
        let Some(backend) = view.backend_in(&plugin.path) else {
            let is_unused = plugin.verdict == Verdict::Loaded && plugin.origin == Origin::Searched;
            if let Some(used) =
                variant_in_use(application, plugin).filter(|_| is_unused && !is_lost(application, plugin))
            {
                plugin.verdict = Verdict::Outranked;
                plugin.reason = Some(format!("the application uses {}", used.display()));
            }
            continue;
        };
        let is_another_name = backend.file.as_ref() != Some(&plugin.path);
        let has_failed_a_test = plugin.verdict.is_fault() && plugin.api_version.is_some();
        let is_idle_for_both = plugin.verdict == Verdict::Loaded && backend.devices == 0;
        if !(is_another_name || has_failed_a_test || is_idle_for_both) {
            (plugin.verdict, plugin.reason, plugin.advice) = (Verdict::Loaded, None, None);
            plugin.details.findings.clear();
        }
    }
}

/// The files that the application tried and that have no verdict among `judged`.
pub fn unjudged<'a>(application: &'a Application, judged: &[PluginReport]) -> impl Iterator<Item = &'a Attempt> {
    application.view.attempts.iter().filter(|attempt| !judged.iter().any(|plugin| is_same(&plugin.path, &attempt.file)))
}

/// The verdicts on the [`unjudged`] files, with the best first within each family.
pub fn in_own_core(application: &Application, judged: &[PluginReport]) -> Vec<PluginReport> {
    let mut reports = Vec::from_iter(unjudged(application, judged).map(|attempt| report(attempt, &application.view)));
    reports.sort_by_key(|it| (it.path.parent().map(PathBuf::from), it.family.clone(), std::cmp::Reverse(it.score)));
    reports
}

fn report(attempt: &Attempt, view: &View) -> PluginReport {
    let PluginName { family, variant } = PluginName::of_any(&file_name(&attempt.file));
    let refusal = refusal(attempt, view);
    let is_fault = refusal.as_ref().is_some_and(|refusal| refusal.verdict.is_fault());
    let findings = missing_libraries_named_in(attempt.linker_error.as_deref().filter(|_| is_fault).unwrap_or_default());
    let usual_advice = refusal.as_ref().and_then(|refusal| refusal.remedy).map(|remedy| remedy.advice().into());
    PluginReport {
        path: attempt.file.clone(),
        origin: if attempt.is_named { Origin::Named } else { Origin::Searched },
        score: attempt.score,
        api_version: None,
        verdict: refusal.as_ref().map_or(Verdict::Loaded, |refusal| refusal.verdict),
        reason: refusal.map(|refusal| refusal.reason),
        advice: findings.first().map(|finding| finding.advice()).or(usual_advice),
        probed: true,
        printed: Some(attempt.printed.trim().to_owned()).filter(|printed| !printed.is_empty()),
        dropped_devices: Vec::new(),
        details: Details { findings, ..Details::default() },
        family,
        variant,
    }
}

fn refusal(attempt: &Attempt, view: &View) -> Option<Refusal> {
    let last_words = attempt.printed.trim().lines().last().map(|words| format!("; it printed: {words}"));
    let quoting = |reason: &str| format!("{reason}{}", last_words.clone().unwrap_or_default());
    let unusable = |reason: String, remedy| match attempt.is_optional {
        true => Refusal::passed_over(Verdict::Unsupported, format!("the application does without it: {reason}")),
        false => Refusal::broken(reason, remedy),
    };
    if let Some((verdict, how)) = &attempt.death {
        return Some(Refusal::fault(*verdict, quoting(how), Remedy::CheckDriver));
    }
    if let Some(error) = &attempt.linker_error {
        let remedy =
            if error.contains("cannot open shared object") { Remedy::InstallLibrary } else { Remedy::Reinstall };
        return Some(unusable(error.clone(), remedy));
    }
    let name = PluginName::of_any(&file_name(&attempt.file));
    match view.backend_in(&attempt.file) {
        // The RPC backend has no device until it is given a server.
        Some(backend) if backend.devices > 0 || name.family == "rpc" => None,
        Some(_) => Some(Refusal::passed_over(Verdict::Unsupported, quoting("it found no device"))),
        None if attempt.score.is_some_and(|score| score <= 0) => {
            Some(Refusal::passed_over(Verdict::Unsupported, quoting("its score is 0: it cannot run on this machine")))
        }
        None => Some(match view.winner_over(attempt) {
            Some(winner) => Refusal::passed_over(Verdict::Outranked, format!("{} is chosen", file_name(&winner.file))),
            None => unusable(quoting("it does not start"), Remedy::CheckDriver),
        }),
    }
}
