//! The machine's GPUs, as `doctor` shows them.

use super::output::{BOLD, DIM, GOOD, WARNING};
use super::table::{Table, cell, styled};
use crate::app::gpus::GpuReport;

/// Each GPU with its use, or with the causes and remedies of its not being used.
pub fn describe(gpus: &[GpuReport]) -> String {
    let mut table = Table::indented(2);
    for gpu in gpus {
        let driver = gpu.kernel_driver.as_ref().map(|driver| format!("kernel driver {driver}"));
        let used_as = (!gpu.used_as.is_empty()).then(|| format!("as {}", gpu.used_as.join(" and ")));
        let state = if used_as.is_some() { styled("used", GOOD) } else { styled("unused", WARNING) };
        let facts = Vec::from_iter([used_as, gpu.pci_address.clone(), driver].into_iter().flatten());
        table.row([state, styled(&gpu.name, BOLD), styled(facts.join(", "), DIM)]);
        for finding in &gpu.findings {
            table.row([cell(""), cell(format_args!("why: {}", finding.cause))]);
            table.row([cell(""), styled(format_args!("fix: {}", finding.remedy), WARNING)]);
            if let Some(command) = &finding.command {
                table.row([cell(""), styled(format_args!("     {command}"), BOLD)]);
            }
        }
    }
    table.to_string()
}
