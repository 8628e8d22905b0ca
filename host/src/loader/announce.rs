//! The warnings and log lines that tell the user which plugins and devices a load left out.

use super::rank::Globs;
use super::{LoadOptions, PluginReport};
use crate::Verdict;
use crate::text::escape;

/// One warning for each `--prefer` or `--isolate` glob that matches no candidate, which is probably a typing mistake.
pub fn unmatched_glob_warnings(options: &LoadOptions, reports: &[PluginReport]) -> impl Iterator<Item = String> {
    let is_matched = move |glob: &String| {
        Globs::new("a glob", std::slice::from_ref(glob))
            .is_ok_and(|glob| reports.iter().any(|report| glob.first_match(&report.path, &report.name()).is_some()))
    };
    let prefer = options.prefer.iter().map(|glob| ("the preference", glob));
    let globs = prefer.chain(options.isolate.iter().map(|glob| ("--isolate", glob)));
    globs.filter(move |(_, glob)| !is_matched(glob)).map(|(option, glob)| format!("no plugin matches {option} {glob}"))
}

pub fn dropped_device_warnings(report: &PluginReport) -> impl Iterator<Item = String> {
    let dropped = report.dropped_devices.iter();
    dropped.map(|device| format!("{}: its device {} is dropped: {}", report.path.display(), device.name, device.reason))
}

/// Logs every verdict. A faulty plugin is a warning, and so is a family in which no variant can run or has a device.
pub fn log_outcome(reports: &[PluginReport], warnings: &[String]) {
    warnings.iter().for_each(|warning| log::warn!("{}", escape(warning)));
    for report in reports {
        let is_served =
            || reports.iter().any(|other| other.family == report.family && other.verdict == Verdict::Loaded);
        let is_idle = report.verdict == Verdict::Unsupported || report.has_no_device();
        let level = match report.verdict {
            verdict if verdict.is_fault() => log::Level::Warn,
            _ if is_idle && report.details.is_named => log::Level::Warn,
            // We ship SDK plugins for hardware that most machines lack, so these are no cause for a warning.
            _ if is_idle && report.details.is_sdk_plugin => log::Level::Info,
            Verdict::Loaded if is_idle => log::Level::Warn,
            Verdict::Unsupported if !is_served() => log::Level::Warn,
            Verdict::Loaded => log::Level::Info,
            _ => log::Level::Debug,
        };
        let reason = report.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        log::log!(level, "{}", escape(format_args!("{}: {}{reason}", report.path.display(), report.verdict)));
    }
}
