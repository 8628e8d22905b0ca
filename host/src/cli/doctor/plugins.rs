//! The report's list of plugins with their verdicts.

use crate::app::diagnosis::{Diagnosis, is_lost};
use crate::cli::output::{BAD, DIM, WARNING, verdict_style};
use crate::cli::table::{Cell, Table, cell, styled};
use crate::os::file_name;
use crate::text::escape;
use crate::{Origin, PluginReport, Verdict};
use std::path::Path;

/// The plugins, grouped by folder.
pub fn describe(diagnosis: &Diagnosis, is_verbose: bool) -> String {
    let mut folders: Vec<(Option<&Path>, Vec<&PluginReport>)> = Vec::new();
    for plugin in &diagnosis.report.plugins {
        let folder = plugin.path.parent().filter(|folder| !folder.as_os_str().is_empty());
        match folders.iter_mut().find(|(known, _)| *known == folder) {
            Some((_, plugins)) => plugins.push(plugin),
            None => folders.push((folder, vec![plugin])),
        }
    }
    let titled = folders.iter().map(|(folder, plugins)| {
        let title = folder.map_or("in this command".into(), |folder| escape(folder.display()));
        format!("  {title}\n{}", table(plugins, diagnosis, is_verbose))
    });
    Vec::from_iter(titled).join("\n")
}

fn table(plugins: &[&PluginReport], diagnosis: &Diagnosis, is_verbose: bool) -> Table {
    let (folded, shown): (Vec<&PluginReport>, Vec<_>) =
        plugins.iter().partition(|plugin| !is_verbose && is_routine(plugin));
    let mut table = Table::indented(4);
    for plugin in shown {
        let needs_attention = plugin.verdict.is_fault() || plugin.advice.is_some();
        let reason = plugin.reason.as_deref().unwrap_or_default();
        table.row([
            label(plugin, diagnosis),
            cell(file_name(&plugin.path)),
            cell(plugin.score.map(|score| format!("score {score}")).unwrap_or_default()),
            styled(if needs_attention { "" } else { reason }, DIM),
        ]);
        if needs_attention {
            table.row([cell(""), cell(format_args!("why: {reason}"))]);
        }
        if let Some(advice) = &plugin.advice {
            table.row([cell(""), styled(format_args!("fix: {advice}"), WARNING)]);
        }
    }
    if !folded.is_empty() {
        let count = folded.len();
        table.row([styled(format_args!("and {count} more: other variants, or links. --verbose lists them."), DIM)]);
    }
    table
}

/// A variant that lost to a better one, another name of one file, or a CPU variant for another CPU.
fn is_routine(plugin: &PluginReport) -> bool {
    let is_for_another_cpu = plugin.verdict == Verdict::Unsupported && plugin.family == "cpu" && plugin.score.is_some();
    let is_stock = plugin.origin == Origin::Searched && !plugin.details.is_sdk_plugin;
    plugin.verdict == Verdict::Outranked || is_for_another_cpu && is_stock
}

fn label(plugin: &PluginReport, diagnosis: &Diagnosis) -> Cell {
    match &diagnosis.application {
        Some(application) if is_lost(application, plugin) && !application.is_in_unused_folder() => styled("lost", BAD),
        _ if plugin.has_no_device() => styled("no device", WARNING),
        _ => styled(plugin.verdict, verdict_style(plugin.verdict)),
    }
}
