//! `ggml-host --list-devices`

use super::load_args::LoadArgs;
use super::output::{self, BOLD, DIM, Output};
use super::table::{Table, cell, styled};
use super::{Outcome, Status};
use crate::os::file_name;
use crate::{DeviceReport, Host, Result};

#[derive(clap::Args)]
pub struct Args {
    /// List only this choice: best, all, an index, a type, a name, an id or part of a description; repeatable
    #[arg(long, value_name = "DEVICE", value_delimiter = ',')]
    device: Vec<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn run(args: &Args) -> Outcome {
    let mut output = Output::claim()?;
    let (host, unmet) = args.load.load_for_report()?;
    let mut report = host.report();
    if !args.device.is_empty() {
        keep_selected(&mut report.devices, &host, &args.device)?;
    }
    if args.json {
        output.line(report.to_json())?;
    } else if !report.devices.is_empty() {
        output.line(table(&report.devices, 0))?;
    }
    match unmet {
        Some(unmet) => Err(unmet.into()),
        None if report.devices.is_empty() => {
            Err("no device was found; `ggml-host doctor` with the same options shows where it looked".into())
        }
        None => Ok(Status::Success),
    }
}

/// Keeps the devices that any of the choices selects, with each piece of hardware once.
fn keep_selected(devices: &mut Vec<DeviceReport>, host: &Host, choices: &[String]) -> Result<()> {
    let selected = choices.iter().map(|wanted| host.select_all(wanted)).collect::<Result<Vec<_>>>()?.concat();
    devices.retain(|device| selected.contains(&device.device));
    let labels: Vec<_> = devices.iter().map(|device| device.label.clone()).collect();
    devices.retain(|device| device.same_as.iter().all(|better| !labels.contains(better)));
    Ok(())
}

pub fn table(devices: &[DeviceReport], indent: usize) -> Table {
    let mut table = Table::indented(indent);
    table.header(&["#", "Device", "Type", "Description", "Memory", "Plugin"]);
    for device in devices {
        let id = device.device_id.as_ref().map(|id| format!("id {id}"));
        let better = device.same_as.as_ref().map(|better| format!("same hardware as {better}"));
        table.row([
            cell(device.index),
            styled(&device.label, BOLD),
            cell(device.device_type),
            cell(device.description.trim()),
            cell(output::memory(device.memory_free, device.memory_total)),
            cell(device.plugin.as_deref().map_or("-".into(), file_name)),
            styled(Vec::from_iter(id.into_iter().chain(better)).join(", "), DIM),
        ]);
    }
    table
}
