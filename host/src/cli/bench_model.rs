//! `ggml-host bench --model`

use super::bench::{Subject, bar, give_up};
use super::output::{BAD, DIM, Output, WARNING, heading};
use super::selection::progress_bar;
use super::table::{Table, cell, styled};
use super::{Outcome, Status};
use crate::app::bench::estimate::{BestThreads, Estimate, estimate};
use crate::app::bench::replica::{PROMPT_TOKENS, Speed};
use crate::app::model::{Model, ModelReport};
use crate::check::subjects::is_reference;
use crate::loader::report::{SCHEMA_VERSION, to_json};
use crate::text::escape;
use crate::{Core, CoreReport, DeviceReport, DeviceType, Error, Report, Result};
use serde::Serialize;
use std::path::Path;
use std::time::{Duration, Instant};

/// The time for all devices together.
const TIME: Duration = Duration::from_secs(27);

pub struct Request<'a> {
    pub model: &'a Path,
    pub core: &'static Core,
    pub loaded: &'a Report,
    pub subjects: &'a [Subject<'a>],
    pub threads: Option<usize>,
    pub json: bool,
}

#[derive(Serialize)]
struct Results<'a> {
    schema_version: u32,
    core: &'a Option<CoreReport>,
    model: ModelReport,
    prompt_tokens: usize,
    devices: Vec<Measured>,
    warnings: Vec<String>,
}

#[derive(Serialize)]
struct Measured {
    device: String,
    #[serde(flatten)]
    estimate: Option<Estimate>,
    /// Why there is no estimate.
    error: Option<String>,
}

pub fn run(request: &Request<'_>, output: &mut Output) -> Outcome {
    let model = Model::read(request.model, request.core)?;
    let listed = Vec::from_iter(request.subjects.iter().map(|subject| subject.listed.clone()));
    let report = model.report(request.core, &listed)?;
    if let Some(refusal) = report.refusal {
        return Err(refusal.into());
    }
    let results = Results {
        schema_version: SCHEMA_VERSION,
        core: &request.loaded.core,
        prompt_tokens: PROMPT_TOKENS,
        devices: measure_all(&model, request),
        warnings: warnings(&model, &report),
        model: report,
    };
    output.line(if request.json { to_json(&results) } else { describe(&results) })?;
    Ok(if results.devices.iter().any(|device| device.error.is_some()) { Status::Failed } else { Status::Success })
}

fn measure_all(model: &Model, request: &Request<'_>) -> Vec<Measured> {
    let (bar, start, mut devices) = (progress_bar("bench".into(), TIME.as_secs() as usize), Instant::now(), Vec::new());
    let progress = || bar.set_position(start.elapsed().min(TIME).as_secs());
    for (done, Subject { listed, deadline }) in request.subjects.iter().enumerate() {
        bar.set_message(escape(&listed.label));
        let time = TIME.saturating_sub(start.elapsed()) / (request.subjects.len() - done) as u32;
        let measure = || estimate(model, &with_cpu(listed, request.loaded)?, request.threads, time, &progress);
        let outcome = deadline.watch(give_up, measure);
        let error = outcome.as_ref().err().map(Error::to_string);
        devices.push(Measured { device: listed.label.clone(), estimate: outcome.ok(), error });
    }
    bar.finish_and_clear();
    devices
}

/// The device, and the best CPU for whatever it cannot compute.
fn with_cpu(listed: &DeviceReport, loaded: &Report) -> Result<Vec<crate::Device>> {
    if listed.device_type == DeviceType::Cpu {
        return Ok(vec![listed.device.clone()]);
    }
    let cpu = loaded.devices.iter().filter(|it| it.device_type == DeviceType::Cpu).min_by_key(|it| is_reference(it));
    let cpu = cpu.ok_or_else(|| Error::invalid("bench", "a model also needs a CPU device; add --plugin cpu"))?;
    Ok(vec![listed.device.clone(), cpu.device.clone()])
}

fn warnings(model: &Model, report: &ModelReport) -> Vec<String> {
    let mut warnings = Vec::from_iter(model.caveat().map(String::from));
    for device in &report.devices {
        if device.fits == Some(false) {
            warnings
                .push(format!("the model does not fit the memory of {}, so it will be slower there", device.device));
        }
        if device.share < 1.0 {
            let share = (100.0 * (1.0 - device.share)).ceil();
            warnings.push(format!("{} cannot multiply {share}% of the weights, which ran on the CPU", device.device));
        }
    }
    warnings
}

fn describe(results: &Results<'_>) -> String {
    let rows = Vec::from_iter(results.devices.iter().flat_map(rows_of));
    let size = bytesize::ByteSize(results.model.bytes).display().iec();
    let mut sections = vec![format!("{} ({size}), in estimated tokens/s", escape(&results.model.path))];
    sections.extend((!rows.is_empty()).then(|| speed_tables(&rows)));
    let mut lines = Vec::from_iter(results.devices.iter().filter_map(conclusion));
    lines.extend(results.warnings.iter().map(|warning| format!("{WARNING}warning:{WARNING:#} {}", escape(warning))));
    sections.extend((!lines.is_empty()).then(|| lines.join("\n")));
    sections.join("\n\n")
}

fn rows_of(Measured { device, estimate, .. }: &Measured) -> Vec<Row> {
    let Some(Estimate { by_threads, best_threads, .. }) = estimate else { return Vec::new() };
    let detail = |count| best_threads.map(|_| threads(count)).unwrap_or_default();
    by_threads.iter().map(|it| Row { name: device.clone(), detail: detail(it.threads), speed: it.speed }).collect()
}

/// A device's error, or its best thread counts if several were tried.
fn conclusion(Measured { device, estimate, error }: &Measured) -> Option<String> {
    let device = escape(device);
    if let Some(error) = error {
        return Some(format!("{BAD}{device} was not measured:{BAD:#} {}", escape(error)));
    }
    let BestThreads { prompt, generation } = estimate.as_ref().filter(|it| it.by_threads.len() > 1)?.best_threads?;
    Some(match prompt == generation {
        true => format!("{device} is fastest with {} (llama.cpp: -t {prompt}).", threads(prompt)),
        false => format!(
            "{device} generates fastest with {}, and reads prompts fastest with {prompt} \
             (llama.cpp: -t {generation} -tb {prompt}).",
            threads(generation)
        ),
    })
}

pub fn threads(count: usize) -> String {
    format!("{count} thread{}", if count == 1 { "" } else { "s" })
}

/// One bar in each of the two tables.
pub struct Row {
    pub name: String,
    pub detail: String,
    pub speed: Speed,
}

/// The prompt and generation speeds, with bars.
pub fn speed_tables(rows: &[Row]) -> String {
    let table = |title: &str, part: fn(&Speed) -> f64| {
        let (fastest, mut table) = (rows.iter().map(|row| part(&row.speed)).fold(0.0, f64::max), Table::indented(2));
        for Row { name, detail, speed } in rows {
            let figure = cell(format_args!("{:>8.1}", part(speed)));
            table.row([cell(name), styled(detail, DIM), figure, bar(part(speed) / fastest)]);
        }
        format!("{}\n{table}", heading(title))
    };
    let prompt = table(&format!("Prompt of {PROMPT_TOKENS} tokens"), |speed| speed.prompt);
    format!("{prompt}\n\n{}", table("Generation", |speed| speed.generation))
}
