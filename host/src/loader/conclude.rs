//! Turns what a load has learned about a candidate into its report, with the reason and the advice.

use super::candidate::Candidate;
use super::drivers::{Finding, is_known_library, without_repeats};
use super::examine::{DroppedDevice, Findings};
use super::report::Details;
use super::{DroppedDeviceReport, PluginReport};
use crate::Verdict;
use crate::os::library::Location;
use crate::os::quote;
use crate::verdict::Remedy;

/// How much of a plugin's output goes into its reason.
const QUOTED_LINES: usize = 3;
const QUOTED_BYTES: usize = 400;

impl Candidate {
    pub fn into_report(self) -> PluginReport {
        let (symptom, advice, api) = (self.symptom(), self.advice(), self.api());
        let can_be_isolated = self.can_be_isolated();
        let (is_sdk_plugin, reached_driver) = (self.is_sdk_plugin(), self.came_back_without_devices());
        let Findings { score, api_version, survey, proved, probed, printed, dropped, .. } = self.findings;
        let dropped = dropped.into_iter().filter(|_| self.refusal.is_none());
        let causes = String::from_iter(self.causes.iter().map(|finding| format!("; {}", finding.cause)));
        PluginReport {
            path: self.path,
            family: self.name.family,
            variant: self.name.variant,
            origin: self.origin,
            verdict: self.refusal.as_ref().map_or(Verdict::Loaded, |refusal| refusal.verdict),
            reason: symptom.as_ref().map(|symptom| format!("{symptom}{causes}")),
            printed: Some(printed.trim().to_owned()).filter(|printed| !printed.is_empty()),
            dropped_devices: dropped.map(dropped_device_report).collect(),
            details: Details {
                dependencies: self.dependencies,
                survey,
                proved,
                is_named: self.is_named,
                is_sdk_plugin,
                is_isolated: self.is_isolated,
                can_be_isolated,
                pass_over: self.plan.pass_over,
                api,
                reached_driver,
                symptom,
                findings: self.causes,
            },
            advice,
            score,
            api_version,
            probed,
        }
    }

    /// What went wrong, with the plugin's own words.
    fn symptom(&self) -> Option<String> {
        match &self.refusal {
            Some(refusal) if refusal.verdict == Verdict::Outranked => Some(refusal.reason.clone()),
            Some(refusal) => Some(with_own_words(&refusal.reason, &self.findings.printed)),
            None => self.should_have_devices().then(|| with_own_words("it finds no device", &self.findings.printed)),
        }
    }

    /// Whether it has no device although it is meant to. The RPC backend gets its devices later, from servers.
    fn should_have_devices(&self) -> bool {
        let is_rpc = self.name.family == "rpc" || self.findings.survey.iter().any(|survey| survey.backend == "RPC");
        self.has_no_devices() && !is_rpc
    }

    /// The remedies of the causes that were found. The verdict's general advice stays unless those replace it.
    fn advice(&self) -> Option<String> {
        let general = match &self.refusal {
            Some(refusal) if refusal.verdict == Verdict::Broken && self.is_fully_explained() => None,
            Some(refusal) => refusal.remedy,
            None => (self.should_have_devices() && self.causes.is_empty()).then_some(Remedy::NoDevice),
        };
        let parts = self.causes.iter().map(Finding::advice).chain(general.map(|remedy| remedy.advice().into()));
        let parts = parts.chain(self.can_be_isolated().then(|| self.isolation_advice()));
        Some(without_repeats(parts).join(" ")).filter(|advice| !advice.is_empty())
    }

    /// Whether it was refused as a plugin of another release, and that release's core is there.
    fn can_be_isolated(&self) -> bool {
        self.own_core.is_some() && !self.is_isolated
    }

    fn isolation_advice(&self) -> String {
        let (file, glob) = (quote(&self.path), quote(self.name.to_string()));
        format!(
            "Or run it with its own core, in a child process: add --isolate {glob}, \
             or use `ggml-host install {file} --isolate {glob} --into APP`."
        )
    }

    fn is_fully_explained(&self) -> bool {
        let mut missing =
            self.dependencies.iter().filter(|it| matches!(it.location, Location::Missing | Location::OffPath(_)));
        !self.causes.is_empty() && missing.all(|dependency| is_known_library(&dependency.name.to_string_lossy()))
    }
}

fn dropped_device_report(DroppedDevice { name, refusal, printed, .. }: DroppedDevice) -> DroppedDeviceReport {
    DroppedDeviceReport { name, reason: with_own_words(&refusal.reason, &printed) }
}

/// Appends the last few lines that a plugin printed, joined into one.
fn with_own_words(reason: &str, printed: &str) -> String {
    let lines: Vec<_> = printed.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let words = lines[lines.len().saturating_sub(QUOTED_LINES)..].join(" | ");
    match &words[words.ceil_char_boundary(words.len().saturating_sub(QUOTED_BYTES))..] {
        "" => reason.into(),
        words => format!("{reason}; it printed: {words}"),
    }
}
