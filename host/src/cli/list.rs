//! `ggml-host --list-devices`

use super::load_args::LoadArgs;
use super::output::{self, BOLD, DIM, Output};
use super::table::{Table, cell, styled};
use super::{Outcome, Status};
use crate::DeviceReport;
use crate::os::file_name;

#[derive(clap::Args)]
pub struct Args {
    /// List only this choice: best, all, an index, a type, a name or an id; repeatable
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
        let chosen = args.device.iter().map(|wanted| host.select_all(wanted)).collect::<Result<Vec<_>, _>>()?.concat();
        let is_chosen = |device: &DeviceReport| chosen.contains(&device.device);
        let labels: Vec<_> =
            report.devices.iter().filter(|device| is_chosen(device)).map(|d| d.label.clone()).collect();
        report.devices.retain(|device| is_chosen(device) && device.same_as.iter().all(|twin| !labels.contains(twin)));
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
        None => Ok(Status::Fine),
    }
}

pub fn table(devices: &[DeviceReport], indent: usize) -> Table {
    let mut table = Table::indented(indent);
    table.header(&["#", "Device", "Type", "Description", "Memory", "Plugin"]);
    for device in devices {
        let id = device.device_id.as_ref().map(|id| format!("id {id}"));
        let twin = device.same_as.as_ref().map(|twin| format!("same hardware as {twin}"));
        table.row([
            cell(device.index),
            styled(&device.label, BOLD),
            cell(device.device_type),
            cell(device.description.trim()),
            cell(output::memory(device.memory_free, device.memory_total)),
            cell(device.plugin.as_deref().map_or("-".into(), file_name)),
            styled(Vec::from_iter(id.into_iter().chain(twin)).join(", "), DIM),
        ]);
    }
    table
}
