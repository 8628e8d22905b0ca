//! Proving that a plugin fits the core: its streams and buffers have the core's layout, and it computes known answers.

use super::cases::{self, Built, CASES, Case};
use super::release::{self, Numbering};
use super::{Event, Stage, Survey, Tell, failed, guard, slots};
use crate::loader::refusal::{Refusal, Remedy};
use crate::{Backend, Context, Device, Error, Graph, Result, Stream, Verdict};
use ggml_plugin_abi::DeviceType;

/// Devices may multiply in half precision. A wrong operation or parameter is off by far more.
const TOLERANCE: f32 = 0.02;

/// Fit is a property of the plugin, so the first device that opens stands for all.
pub fn run(backend: &Backend, survey: &mut Survey, tell: Tell) -> Result<(), Refusal> {
    tell(Event::Stage(Stage::Stream));
    let failed = |error| failed(&Stage::Stream, error);
    let devices = backend.devices().map_err(failed)?;
    for device in &devices {
        if !check_stream(device, survey)? {
            continue;
        }
        check_buffer(device, survey)?;
        // The SDK's plugins adapt to the core. But one for the CPU hands work to a C plugin beside it.
        if !survey.rust_sdk || device.device_type() == DeviceType::Cpu {
            let stream = device.stream().map_err(failed)?;
            stream.set_threads(1).map_err(failed)?;
            compute_cases(&stream, tell)?;
            tell(Event::Stage(Stage::CleanUp));
        }
        return Ok(());
    }
    // A plugin that claims nothing is never asked to compute, so it has nothing to prove.
    for device in &devices {
        for case in &CASES {
            if build(device, case).map_err(failed)?.is_some() {
                let reason = "none of its devices can open a stream: init_backend returned NULL";
                return Err(Refusal::broken(reason, Remedy::CheckDriver));
            }
        }
    }
    Ok(())
}

/// Whether the device opens a stream.
fn check_stream(device: &Device, survey: &mut Survey) -> Result<bool, Refusal> {
    let (core, api) = (device.core(), device.core().api());
    // SAFETY: a checked device. The stream is freed only once its slots are known to be in their places.
    guard(Stage::Stream, || unsafe {
        let stream = (api.ggml_backend_dev_init)(device.as_raw(), std::ptr::null());
        if !stream.is_null() {
            survey.optional_slots.push(slots::stream(core.layout(), stream, device.as_raw())?);
            (api.ggml_backend_free)(stream);
        }
        Ok(!stream.is_null())
    })?
}

fn check_buffer(device: &Device, survey: &mut Survey) -> Result<(), Refusal> {
    let (core, api) = (device.core(), device.core().api());
    // SAFETY: a checked device and buffer type. The buffer is freed only once its slots are known to be sound.
    guard(Stage::Stream, || unsafe {
        let buffer = (api.ggml_backend_buft_alloc_buffer)((api.ggml_backend_dev_buffer_type)(device.as_raw()), 1024);
        if !buffer.is_null() {
            survey.optional_slots.push(slots::buffer(core.layout(), buffer)?);
            (api.ggml_backend_buffer_free)(buffer);
        }
        Ok(())
    })?
}

fn compute_cases(stream: &Stream, tell: Tell) -> Result<(), Refusal> {
    let core = stream.device().core();
    let numbering: Numbering = cases::numbering(&Context::new(core)).map_err(|error| failed(&Stage::Stream, error))?;
    let mut has_passed = false;
    for case in &CASES {
        // A plugin that fails its very first operation shows no sign of being sound in another release.
        let suspect = release::by_failure(core.layout(), numbering, case.drift).filter(|_| has_passed);
        let stage = Stage::Proof { operation: case.name.into(), suspect };
        tell(Event::Stage(stage.clone()));
        match compute(stream, case) {
            Ok(Outcome::NotClaimed) => {}
            Ok(Outcome::Right) => {
                has_passed = true;
                tell(Event::Proved(case.name.into()));
            }
            Ok(Outcome::Wrong { index, got, expected }) => {
                let name = case.name;
                let reason = format!("it computes {name} wrongly: element {index} is {got}, not {expected}");
                return Err(Refusal::malformed(reason).at(&stage));
            }
            Err(error) => return Err(failed(&stage, error).at(&stage)),
        }
    }
    Ok(())
}

enum Outcome {
    NotClaimed,
    Right,
    Wrong { index: usize, got: f32, expected: f32 },
}

/// `None` when the core lacks the operation, or the device does not claim it.
fn build(device: &Device, case: &Case) -> Result<Option<(Context, Built)>> {
    let context = Context::new(device.core());
    match case.build(&context) {
        Ok(built) => Ok(device.supports(&built.result)?.then_some((context, built))),
        Err(Error::Unsupported { .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

fn compute(stream: &Stream, case: &Case) -> Result<Outcome> {
    let Some((context, built)) = build(stream.device(), case)? else { return Ok(Outcome::NotClaimed) };
    let _buffers = context.allocate(&stream.device().buffer_type()?)?;
    built.write_inputs()?;
    stream.compute(&Graph::new(&[&built.result])?)?;
    let got = built.result.read_f32()?;
    let is_close = |got: f32, expected: f32| (got - expected).abs() <= TOLERANCE * expected.abs().max(1.0);
    let mut pairs = got.into_iter().zip(built.expected).enumerate();
    Ok(match pairs.find(|&(_, (got, expected))| !is_close(got, expected)) {
        Some((index, (got, expected))) => Outcome::Wrong { index, got, expected },
        None => Outcome::Right,
    })
}

impl Refusal {
    /// A failure at an operation that drifted between releases, after others passed, shows another release.
    pub(in crate::loader) fn at(self, stage: &Stage) -> Self {
        match stage {
            Stage::Proof { suspect: Some(release), .. } if self.verdict != Verdict::TimedOut => {
                Self::foreign(format!("it is likely from another release, {release}, or has a bug: {}", self.reason))
            }
            _ => self,
        }
    }
}
