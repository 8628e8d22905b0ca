//! `ggml-host bench`

use super::load_args::LoadArgs;
use super::output::{self, DIM, GOOD, Output, PLAIN, WARNING, heading};
use super::selection::{Selection, progress_bar};
use super::table::{Cell, Table, cell, styled};
use super::{Outcome, Status, bench_model};
use crate::app::bench::{CLEAR_LEAD, DeviceSpeed, Timing, Workload, rank_by_speed, workloads};
use crate::check::remote::server_of;
use crate::check::remote::{self, Deadline};
use crate::check::subjects::{Choice, is_named, is_reference, plugin_of};
use crate::ggml::runtime::{on_abort, text};
use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::os::exit_now;
use crate::os::resources::available_threads;
use crate::text::escape;
use crate::{CoreReport, DeviceReport, Error, Report, Result, Stream};
use indicatif::ProgressBar;
use serde::Serialize;
use std::ffi::c_char;
use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::Duration;

const BAR_WIDTH: f64 = 30.0;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// Estimate tokens per second on this model: a GGUF file, or its name in Ollama
    #[arg(long, value_name = "MODEL", conflicts_with_all = ["ops", "pattern"])]
    model: Option<PathBuf>,
    /// How many threads a CPU uses [default: one for each processor that this process may use; --model tries several]
    #[arg(short = 't', long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=512))]
    threads: Option<u16>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    load: LoadArgs,
}

#[derive(Serialize)]
struct Results<'a> {
    schema_version: u32,
    core: &'a Option<CoreReport>,
    threads: usize,
    cases: &'a [Measured],
    ranking: &'a [DeviceSpeed],
}

#[derive(Serialize)]
struct Measured {
    op: String,
    parameters: String,
    flops: usize,
    bytes: usize,
    timings: Vec<Timing>,
    /// The devices that do not support the case.
    unsupported: Vec<String>,
}

pub struct Subject<'a> {
    pub listed: &'a DeviceReport,
    pub deadline: Deadline<'a>,
}

/// Never closed: the process exits after the command anyway, and closing an RPC stream could block on its server.
type OpenStream = ManuallyDrop<Stream>;

impl<'a> Subject<'a> {
    fn new(listed: &'a DeviceReport, timeout: Duration) -> Self {
        let deadline = Deadline { server: server_of(listed), timeout };
        if deadline.server.is_some() {
            on_abort(listed.device.core(), exit_on_abort);
        }
        Self { listed, deadline }
    }

    fn open(&self, threads: usize) -> Result<(&Self, OpenStream)> {
        let stream = ManuallyDrop::new(self.deadline.watch(give_up, || self.listed.device.stream())?);
        stream.set_threads(threads)?;
        Ok((self, stream))
    }
}

pub fn give_up(error: Error) {
    output::error(escape(error));
    exit_now(Status::Failed as u8)
}

/// Turns an abort in ggml into an error message and exit status 1. ggml's RPC client aborts when it loses its
/// connection.
///
/// # Safety
/// `message` must be NULL or a C string.
unsafe extern "C" fn exit_on_abort(message: *const c_char) {
    // SAFETY: this is only installed as the core's abort callback, which is called with a C string.
    give_up(Error::backend("ggml", unsafe { text(message) }.unwrap_or_default()));
}

pub fn run(args: &Args) -> Outcome {
    let (mut output, choice, matcher) = (Output::claim()?, args.selection.choice(), args.selection.filter().matcher()?);
    let options = args.load.options()?.all_variants(!matches!(choice, Choice::Usual));
    let (host, loaded) = remote::load(&options)?;
    let chosen = choice.among(&options, &host, &loaded)?;
    let devices = side_by_side(&choice, &chosen, &loaded);
    let subjects = Vec::from_iter(devices.iter().map(|listed| Subject::new(listed, options.timeout)));
    let threads = args.threads.map(usize::from);
    if let Some(model) = &args.model {
        let (core, loaded, subjects, json) = (host.core()?, &loaded, &subjects[..], args.json);
        return bench_model::run(&bench_model::Request { model, core, loaded, subjects, threads, json }, &mut output);
    }
    let threads = threads.unwrap_or_else(available_threads);
    let subjects = subjects.iter().map(|subject| subject.open(threads)).collect::<Result<Vec<_>>>()?;

    let mut workloads = workloads(host.core()?)?;
    matcher.check_ops(workloads.iter().map(|workload| workload.case.op.as_str()))?;
    workloads.retain(|workload| matcher.keeps(&workload.case.op, &workload.case.parameters));
    let cases = measure_all(&workloads, &subjects, (!args.json).then_some(&mut output))?;

    let ranking = rank(&devices, &cases, &loaded);
    if args.json {
        let (core, schema_version) = (&loaded.core, SCHEMA_VERSION);
        output.line(to_json(&Results { schema_version, core, threads, cases: &cases, ranking: &ranking }))?;
    } else if ranking.len() > 1 {
        output.line(summary(&ranking, &loaded))?;
    }
    require_timings(&choice, &chosen, &cases, &loaded)?;
    Ok(Status::Success)
}

/// Times every workload, and prints each result to `output`, if there is one, as soon as it is known.
fn measure_all(
    workloads: &[Workload],
    subjects: &[(&Subject<'_>, OpenStream)],
    mut output: Option<&mut Output>,
) -> Result<Vec<Measured>, Box<dyn std::error::Error>> {
    let (bar, mut cases) = (progress_bar("bench".into(), workloads.len() * subjects.len()), Vec::new());
    for workload in workloads {
        let measured = measure(workload, subjects, &bar)?;
        if let Some(output) = &mut output {
            bar.suspend(|| output.line(describe(&measured)))?;
        }
        cases.push(measured);
    }
    bar.finish_and_clear();
    Ok(cases)
}

fn rank(devices: &[&DeviceReport], cases: &[Measured], loaded: &Report) -> Vec<DeviceSpeed> {
    let score = |listed: &DeviceReport| plugin_of(loaded, listed).and_then(|plugin| plugin.score);
    let scored: Vec<_> = devices.iter().map(|listed| (listed.label.as_str(), score(listed))).collect();
    rank_by_speed(&scored, &Vec::from_iter(cases.iter().map(|case| case.timings.as_slice())))
}

/// Fails if a device that the user asked for ran no case, or if no device ran any.
fn require_timings(choice: &Choice, chosen: &[&DeviceReport], cases: &[Measured], loaded: &Report) -> Result<()> {
    let timings = || cases.iter().flat_map(|case| &case.timings);
    let was_timed = |listed: &DeviceReport| timings().any(|timing| timing.device == listed.label);
    let is_asked_for = |listed: &DeviceReport| matches!(choice, Choice::Devices(_)) || is_named(loaded, listed);
    match chosen.iter().find(|listed| is_asked_for(listed) && !was_timed(listed)) {
        Some(untimed) => Err(Error::invalid("bench", format!("no case ran on {}", untimed.label))),
        None if timings().next().is_none() => Err(Error::invalid("bench", "no case ran")),
        None => Ok(()),
    }
}

/// The devices to time: the chosen ones and, unless the user selected devices, all others but the reference backend.
fn side_by_side<'a>(choice: &Choice, chosen: &[&DeviceReport], loaded: &'a Report) -> Vec<&'a DeviceReport> {
    let is_chosen = |device: &DeviceReport| chosen.iter().any(|chosen| chosen.index == device.index);
    let is_compared = |device: &DeviceReport| matches!(choice, Choice::Usual) && !is_reference(device);
    loaded.devices.iter().filter(|device| is_chosen(device) || is_compared(device)).collect()
}

fn measure(workload: &Workload, subjects: &[(&Subject<'_>, OpenStream)], bar: &ProgressBar) -> Result<Measured> {
    let prepared = workload.prepare(&subjects[0].0.listed.device)?;
    let (mut timings, mut unsupported) = (Vec::new(), Vec::new());
    for (Subject { listed, deadline }, stream) in subjects {
        bar.set_message(escape(&listed.label));
        match deadline.watch(give_up, || prepared.time(listed, stream))? {
            none if none.is_empty() => unsupported.push(listed.label.clone()),
            some => timings.extend(some),
        }
        bar.inc(1);
    }
    let (op, parameters) = (workload.case.op.clone(), workload.case.parameters.clone());
    Ok(Measured { op, parameters, flops: workload.flops, bytes: workload.bytes, timings, unsupported })
}

pub fn bar(share: f64) -> Cell {
    let eighths = ((share * BAR_WIDTH * 8.0).round() as usize).max(1);
    let text = "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    styled(text, if share >= 1.0 { GOOD } else { PLAIN })
}

fn describe(case: &Measured) -> String {
    let fastest = case.timings.iter().map(|timing| timing.median_seconds).fold(f64::INFINITY, f64::min);
    let mut table = Table::indented(2);
    table.header(&["Device", "Buffer", "   Median", "Spread", " GFLOP/s", "   GB/s", ""]);
    for timing in &case.timings {
        table.row([
            cell(&timing.device),
            cell(&timing.buffer_type),
            cell(format_args!("{:>9.2?}", Duration::from_secs_f64(timing.median_seconds))),
            cell(format_args!("{:>5.1}%", 100.0 * timing.spread)),
            cell(format_args!("{:>8.1}", timing.gflops)),
            cell(format_args!("{:>7.1}", timing.gigabytes_per_second)),
            bar(fastest / timing.median_seconds),
        ]);
    }
    case.unsupported.iter().for_each(|device| table.row([cell(device), styled("unsupported", DIM)]));
    format!("{}\n{table}\n", heading(&format!("{}({})", case.op, case.parameters)))
}

fn summary(ranking: &[DeviceSpeed], loaded: &Report) -> String {
    let mut table = Table::indented(2);
    table.header(&["Device", "Score", "Speed", ""]);
    for DeviceSpeed { device, score, relative_speed } in ranking {
        let score = score.map_or("-".into(), |score| score.to_string());
        table.row([cell(device), cell(score), cell(format_args!("{relative_speed:.2}")), bar(*relative_speed)]);
    }
    format!("{}\n{table}{}", heading("Overall"), advice(ranking, loaded).unwrap_or_default())
}

/// Suggests `--prefer` if the CPU variant with the best score is clearly not the fastest. Other devices are left out,
/// since scores rank only the variants of one family.
fn advice(ranking: &[DeviceSpeed], loaded: &Report) -> Option<String> {
    let variants = ranking.iter().filter_map(|speed| {
        let plugin = plugin_of(loaded, loaded.devices.iter().find(|listed| listed.label == speed.device)?)?;
        plugin.name().is_cpu().then_some((speed, plugin.variant.as_ref()?))
    });
    let variants: Vec<_> = variants.collect();
    let ((fastest, variant), (chosen, _)) = (variants.first()?, variants.iter().rev().max_by_key(|(it, _)| it.score)?);
    let lead = fastest.relative_speed / chosen.relative_speed;
    let (fastest, chosen, variant) = (escape(&fastest.device), escape(&chosen.device), escape(variant));
    (lead >= CLEAR_LEAD).then(|| {
        let finding = format!("{chosen} has the best score, but {fastest} is {lead:.2} times as fast here");
        format!("\n\n{WARNING}{finding}: --prefer {variant} takes it.{WARNING:#}")
    })
}
