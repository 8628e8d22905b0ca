//! `ggml-host check`

use super::load_args::LoadArgs;
use super::output::Output;
use super::selection::{Selection, progress_bar};
use super::table::{Table, cell};
use super::{Outcome, Status};
use crate::LoadOptions;
use crate::check::subjects::plugin_of;
use crate::check::{Check, Progress, Report, remote};
use crate::loader::options::parse_timeout;
use crate::os::file_name;
use crate::text::escape;
use indicatif::ProgressBar;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// Without a terminal, a line of progress follows after this many cases or this much time.
const CASES_PER_LINE: u64 = 1000;
const TIME_PER_LINE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Args {
    /// List the devices that can be tested, every CPU variant among them
    #[arg(long, conflicts_with_all = ["junit", "device"])]
    list: bool,
    #[command(flatten)]
    selection: Selection,
    /// Go deeper: more sizes and types, and every thread count from 1 to 64
    #[arg(long)]
    full: bool,
    /// Also fail for the known faults of upstream's backends
    #[arg(long)]
    strict: bool,
    /// The seed for the random inputs
    #[arg(long, value_name = "NUMBER", default_value_t = Check::DEFAULT_SEED)]
    seed: u64,
    /// How long one case may take before it counts as a hang [default: 120]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| parse_timeout("--case-timeout", text))]
    case_timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Also write JUnit XML to this file
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    load: LoadArgs,
}

pub fn run(args: &Args) -> Outcome {
    let check = configure(args)?;
    check.serve_if_child();
    let mut output = Output::claim()?;
    if args.list {
        return list(args.load.options()?, args.json, &mut output);
    }
    if let Some(file) = &args.junit {
        // Tried before the run, so that a bad path does not waste it.
        File::options().append(true).create(true).open(file).map_err(cannot_write(file))?;
    }
    let (report, printed) = run_with_progress(&check, (!args.json).then_some(&mut output))?;
    if let Some(file) = &args.junit {
        std::fs::write(file, report.to_junit()).map_err(cannot_write(file))?;
    }
    printed?;
    print_summary(&report, args.json, &mut output)?;
    Ok(if report.passed() { Status::Success } else { Status::Failed })
}

fn configure(args: &Args) -> crate::Result<Check> {
    let timeout = args.case_timeout.unwrap_or(Check::DEFAULT_TIMEOUT);
    let mut check =
        Check::new(args.load.options()?).full(args.full).strict(args.strict).seed(args.seed).timeout(timeout);
    (check.choice, check.filter) = (args.selection.choice(), args.selection.filter());
    Ok(check)
}

fn cannot_write(file: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot write {}: {error}", file.display())
}

/// Runs the check behind a progress bar, and prints each device's result to `output`, if there is one. A failure to
/// print does not stop the check: it is returned beside the report.
fn run_with_progress(check: &Check, mut output: Option<&mut Output>) -> crate::Result<(Report, io::Result<()>)> {
    let (mut bar, mut printed, mut last_line) = (ProgressBar::hidden(), Ok(()), Instant::now());
    let report = check.run_with(&mut |progress| match progress {
        Progress::Starting { device, cases } => {
            bar = progress_bar(escape(device), cases);
            last_line = print_if_hidden(&bar);
        }
        Progress::Running { op, failed } => {
            bar.set_message(if failed == 0 { op.into() } else { format!("{op}, {failed} failed") });
            bar.inc(1);
            if bar.position() % CASES_PER_LINE == 0 || last_line.elapsed() >= TIME_PER_LINE {
                last_line = print_if_hidden(&bar);
            }
        }
        Progress::Finished(result) => {
            bar.finish_and_clear();
            if let Some(output) = output.as_mut().filter(|_| printed.is_ok()) {
                printed = output.line(result.to_string().trim_end());
            }
        }
    })?;
    Ok((report, printed))
}

/// Where the bar cannot be drawn, as in a CI log, prints its state as a line. Returns the time.
fn print_if_hidden(bar: &ProgressBar) -> Instant {
    if bar.is_hidden() {
        let (device, done, all) = (bar.prefix(), bar.position(), bar.length().unwrap_or(0));
        let line = format!("checking {device}: {done}/{all} {}", bar.message());
        let _ = writeln!(io::stderr(), "{}", line.trim_end());
    }
    Instant::now()
}

fn print_summary(report: &Report, json: bool, output: &mut Output) -> io::Result<()> {
    if json {
        output.line(report.to_json())?;
    } else if let devices @ 2.. = report.devices.len() {
        let passed = report.devices.iter().filter(|device| device.passed()).count();
        output.line(format_args!("\n{passed} of {devices} devices passed."))?;
    }
    Ok(())
}

fn list(options: LoadOptions, json: bool, output: &mut Output) -> Outcome {
    let (_, loaded) = remote::load(&options.all_variants(true))?;
    let mut table = Table::default();
    table.header(&["Device", "Type", "Score", "Plugin", "Extra buffer types"]);
    for listed in &loaded.devices {
        let score = plugin_of(&loaded, listed).and_then(|plugin| plugin.score);
        let extras = listed.device.extra_buffer_types()?;
        table.row([
            cell(&listed.label),
            cell(listed.device_type),
            cell(score.map_or("-".into(), |score| score.to_string())),
            cell(listed.plugin.as_deref().map(file_name).unwrap_or_default()),
            cell(Vec::from_iter(extras.iter().map(|extra| extra.name())).join(", ")),
        ]);
    }
    output.line(if json { loaded.to_json() } else { table.to_string() })?;
    Ok(if loaded.devices.is_empty() { Status::Failed } else { Status::Success })
}
