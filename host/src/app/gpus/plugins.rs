//! The first link of the chain: what became of the application's plugins for one API.

use super::matching::may_be;
use super::{Finding, Survey, UnjudgedPlugin};
use crate::loader::dependencies::Dependency;
use crate::loader::drivers::{Api, Inquiry, missing_libraries_named_in, unreachable_hardware};
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use crate::os::gpus::Gpu;
use crate::{PluginReport, Verdict};

impl Survey<'_> {
    /// Why no backend of `api` gives the application this GPU. Empty if it has no such backend.
    pub(super) fn why_not_through(&self, api: Api, gpu: &Gpu) -> Vec<Finding> {
        if self.usage.linked_families.iter().any(|family| Api::named(family) == Some(api)) {
            return self.ask_drivers(api, gpu, "", &[]);
        }
        let is_its = |plugin: &&PluginReport| plugin.details.api == Some(api) && plugin.verdict != Verdict::Outranked;
        let mut plugins = Vec::from_iter(self.usage.plugins.iter().filter(is_its));
        // If one variant loaded, the faults of the others cost nothing.
        if plugins.iter().any(|plugin| plugin.verdict == Verdict::Loaded) {
            plugins.retain(|plugin| plugin.verdict == Verdict::Loaded);
        }
        let is_its =
            |plugin: &&UnjudgedPlugin| Api::of_plugin(&PluginName::of_any(&file_name(&plugin.path))) == Some(api);
        let unjudged = self.usage.unjudged_plugins.iter().filter(is_its);
        let judged = plugins.into_iter().flat_map(|plugin| self.explain_judged(api, gpu, plugin));
        judged.chain(unjudged.flat_map(|plugin| self.explain_unjudged(api, gpu, plugin))).collect()
    }

    fn explain_judged(&self, api: Api, gpu: &Gpu, plugin: &PluginReport) -> Vec<Finding> {
        let (file, details) = (file_name(&plugin.path), &plugin.details);
        if plugin.verdict == Verdict::Loaded {
            if let Some(finding) = self.lost_after_loading(gpu, plugin) {
                return vec![finding];
            }
        } else if !details.reached_driver {
            let mut findings = details.findings.clone();
            if findings.is_empty() {
                let cause = format!("{file} is {}: {}", plugin.verdict, plugin.reason.as_deref().unwrap_or_default());
                findings.push(Finding::new(cause, plugin.advice.as_deref().unwrap_or("Use a plugin that loads.")));
            }
            findings.extend(unreachable_hardware(&self.machine, api, gpu));
            return findings;
        }
        let mut findings =
            self.ask_drivers(api, gpu, plugin.printed.as_deref().unwrap_or_default(), &details.dependencies);
        if let Some(symptom) = &details.symptom {
            findings[0].cause += &format!(" ({file}: {symptom})");
        }
        findings
    }

    /// For a plugin that has the GPU in our probe, although the application does not.
    fn lost_after_loading(&self, gpu: &Gpu, plugin: &PluginReport) -> Option<Finding> {
        let file = file_name(&plugin.path);
        let is_used = |name: &str| self.usage.devices.iter().any(|used| used.name == name);
        let mut devices = plugin.details.survey.iter().flat_map(|survey| &survey.devices);
        if devices.any(|it| !is_used(&it.name) && may_be(gpu, &it.name, &it.description, it.device_id.as_deref())) {
            let cause = format!("{file} can use it, but the application does not get that plugin's devices");
            return Some(Finding::new(cause, format!("Follow the advice on {file}.")));
        }
        let dropped = plugin.dropped_devices.first()?;
        let cause = format!("the device {} of {file} is faulty: {}", dropped.name, dropped.reason);
        Some(Finding::new(cause, "Check the GPU's driver, then tell the plugin's author."))
    }

    fn explain_unjudged(&self, api: Api, gpu: &Gpu, plugin: &UnjudgedPlugin) -> Vec<Finding> {
        let Some(error) = &plugin.linker_error else { return self.ask_drivers(api, gpu, &plugin.printed, &[]) };
        let cause = format!("{} does not load: {error}", plugin.path.display());
        let finding = match missing_libraries_named_in(error).pop() {
            Some(known) => Finding { cause: format!("{cause}; {}", known.cause), ..known },
            None => Finding::new(cause, "Install what it lacks, or reinstall the application."),
        };
        [finding].into_iter().chain(unreachable_hardware(&self.machine, api, gpu)).collect()
    }

    fn ask_drivers(&self, api: Api, gpu: &Gpu, printed: &str, dependencies: &[Dependency]) -> Vec<Finding> {
        let gpus = std::slice::from_ref(gpu);
        Inquiry { machine: &self.machine, api, gpus, printed, dependencies, probe: &self.probe }.findings()
    }
}
