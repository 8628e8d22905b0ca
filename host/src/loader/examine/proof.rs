//! Proving each device of a plugin: its streams and buffers have the core's layout, and it computes known answers.

use super::cases::{self, Built, CASES, Case};
use super::quantized::Coverage;
use super::release::{self, Numbering};
use super::slots::{self, OptionalSlots};
use super::{Event, Observer, Stage, Survey, failed, for_each_device, guard};
use crate::verdict::{Refusal, Remedy};
use crate::{Backend, Context, Device, Error, Graph, Result, Stream, Verdict};
use ggml_plugin_abi::sys::{GGML_LOG_LEVEL_DEBUG, ggml_log_level};
use ggml_plugin_abi::{Core, DeviceType, c_text};
use std::ffi::{c_char, c_void};
use std::io::Write;

/// The relative error allowed. It leaves room for F16 arithmetic; a wrong operation or parameter is off by far more.
const TOLERANCE: f32 = 0.02;

const OR_A_BUG: &str = ", or has a bug: ";

pub fn run(backend: &Backend, survey: &mut Survey, notify: Observer) -> Result<(), Refusal> {
    for_each_device(backend, notify, |device, notify| prove_device(device, survey, notify))
}

/// Quantizes the weights for the proof ahead of time, which needs no plugin.
pub fn prepare(core: &'static Core) {
    // A failure shows again in the proof.
    let _ = Coverage::Full.weights(core);
}

fn prove_device(device: &Device, survey: &mut Survey, notify: Observer) -> Result<(), Refusal> {
    notify(Event::Stage(Stage::Stream));
    let failed = |error| failed(&Stage::Stream, error);
    if !check_stream(device, survey)? {
        // A device that claims nothing is never asked to compute, so it has nothing to prove.
        return match claims_a_case(device).map_err(failed)? {
            true => Err(Refusal::broken("it cannot open a stream: init_backend returned NULL", Remedy::CheckDriver)),
            false => Ok(()),
        };
    }
    check_buffer(device, survey)?;
    let stream = device.stream().map_err(failed)?;
    stream.set_threads(1).map_err(failed)?;
    // An SDK plugin adapts to the core's numbering, so one case is enough to see that its device works. A CPU device
    // gets every case regardless, since our CPU plugin hands some operations to a stock C plugin.
    let (cases, coverage) = match device.device_type() {
        DeviceType::Cpu => (&CASES[..], Coverage::Full),
        _ if survey.rust_sdk => (&CASES[..1], Coverage::OneKernel),
        _ => (&CASES[..], Coverage::Common),
    };
    compute_cases(&stream, cases, notify)?;
    compute_quantized(&stream, coverage, notify)?;
    notify(Event::Stage(Stage::CleanUp));
    Ok(())
}

fn claims_a_case(device: &Device) -> Result<bool> {
    CASES.iter().try_fold(false, |claims, case| Ok(claims || build(device, case)?.is_some()))
}

/// Records a vtable's optional slots, unless an earlier device has supplied that kind of vtable.
fn note_slots(survey: &mut Survey, slots: OptionalSlots) {
    if survey.optional_slots.iter().all(|known| known.level != slots.level) {
        survey.optional_slots.push(slots);
    }
}

/// Opens a stream and checks its vtable. Returns `false` if the device opens none.
fn check_stream(device: &Device, survey: &mut Survey) -> Result<bool, Refusal> {
    let (core, api) = (device.core(), device.core().api());
    // SAFETY: the device has passed `check_device`, so it has `init_backend`. The stream is freed only after its slots
    // were found in the core's layout.
    guard(Stage::Stream, || unsafe {
        let stream = (api.ggml_backend_dev_init)(device.as_raw(), std::ptr::null());
        if !stream.is_null() {
            note_slots(survey, slots::stream(core.layout(), stream, device.as_raw())?);
            (api.ggml_backend_free)(stream);
        }
        Ok(!stream.is_null())
    })?
}

fn check_buffer(device: &Device, survey: &mut Survey) -> Result<(), Refusal> {
    let (core, api) = (device.core(), device.core().api());
    // SAFETY: the survey has found the device's buffer type non-NULL, with its required slots. The buffer is freed only
    // after its own slots have passed the check.
    guard(Stage::Stream, || unsafe {
        let buffer = (api.ggml_backend_buft_alloc_buffer)((api.ggml_backend_dev_buffer_type)(device.as_raw()), 1024);
        if !buffer.is_null() {
            note_slots(survey, slots::buffer(core.layout(), buffer)?);
            (api.ggml_backend_buffer_free)(buffer);
        }
        Ok(())
    })?
}

fn compute_cases(stream: &Stream, cases: &[Case], notify: Observer) -> Result<(), Refusal> {
    let core = stream.device().core();
    let numbering: Numbering = cases::numbering(&Context::new(core)).map_err(|error| failed(&Stage::Stream, error))?;
    let mut has_passed = false;
    for case in cases {
        // Another release is suspected only once some operation has passed. Otherwise the plugin may be simply broken.
        let suspect = release::by_failure(core.layout(), numbering, case.drift).filter(|_| has_passed);
        let stage = Stage::Proof { operation: case.name.into(), suspect };
        notify(Event::Stage(stage.clone()));
        if let Some((got, expected)) = compute(stream, case).map_err(|error| failed(&stage, error).at(&stage))? {
            compare(case.name, &got, &expected).map_err(|refusal| refusal.at(&stage))?;
            has_passed = true;
            notify(Event::Proved(case.name.into()));
        }
    }
    Ok(())
}

/// Checks the quantized matmuls, with the weights in the device's default buffer type and in each repacking one.
fn compute_quantized(stream: &Stream, coverage: Coverage, notify: Observer) -> Result<(), Refusal> {
    let device = stream.device();
    let unprepared = |error| failed(&Stage::Stream, error);
    notify(Event::Stage(Stage::Stream));
    let mut buffer_types = vec![device.buffer_type().map_err(unprepared)?];
    buffer_types.extend(device.extra_buffer_types().map_err(unprepared)?);
    silence_debug_log(device.core());
    for weights in coverage.weights(device.core()).map_err(unprepared)? {
        for matmul in buffer_types.iter().flat_map(|buffer_type| weights.matmuls(coverage, buffer_type)) {
            let stage = Stage::Proof { operation: matmul.to_string(), suspect: None };
            notify(Event::Stage(stage.clone()));
            if let Some(got) = matmul.compute(stream).map_err(|error| failed(&stage, error))? {
                compare(&matmul.to_string(), &got, matmul.expected())?;
                notify(Event::Proved(matmul.kind()));
            }
        }
    }
    Ok(())
}

/// Drops the core's debug messages. Repacking logs every tensor, which would bury what a plugin says about a fault.
fn silence_debug_log(core: &Core) {
    type Callback = unsafe extern "C" fn(ggml_log_level, *const c_char, *mut c_void);

    /// # Safety
    /// `text` must be NULL or a C string.
    unsafe extern "C" fn print(level: ggml_log_level, text: *const c_char, _: *mut c_void) {
        if level != GGML_LOG_LEVEL_DEBUG {
            // SAFETY: the core passes NULL or a C string.
            let _ = std::io::stderr().write_all(unsafe { c_text(text) }.to_bytes());
        }
    }

    // SAFETY: `ggml_log_set` has this signature in every release. Only a probe computes proofs, so no application's
    // callback is replaced.
    unsafe {
        let set = core.module().function::<unsafe extern "C" fn(Callback, *mut c_void)>(c"ggml_log_set");
        set.into_iter().for_each(|set| set(print, std::ptr::null_mut()));
    }
}

fn compare(operation: &str, got: &[f32], expected: &[f32]) -> Result<(), Refusal> {
    let is_close = |got: f32, expected: f32| (got - expected).abs() <= TOLERANCE * expected.abs().max(1.0);
    match got.iter().zip(expected).enumerate().find(|&(_, (&got, &expected))| !is_close(got, expected)) {
        Some((index, (got, expected))) => Err(Refusal::malformed(format!(
            "it computes {operation} wrongly: element {index} is {got}, not {expected}"
        ))),
        None => Ok(()),
    }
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

/// Computes a case, and returns the result and the known answer. `None` if the core or the device lacks the operation.
fn compute(stream: &Stream, case: &Case) -> Result<Option<(Vec<f32>, Vec<f32>)>> {
    let Some((context, built)) = build(stream.device(), case)? else { return Ok(None) };
    let _buffers = context.allocate(&stream.device().buffer_type()?)?;
    built.write_inputs()?;
    stream.compute(&Graph::new(&[&built.result])?)?;
    Ok(Some((built.result.read_f32()?, built.expected)))
}

impl Refusal {
    /// Blames a failure on a release mismatch, if `stage` is an operation whose number or meaning differs between
    /// releases and it names a suspect.
    pub(in crate::loader) fn at(self, stage: &Stage) -> Self {
        match stage {
            Stage::Proof { suspect: Some(release), .. } if self.verdict != Verdict::TimedOut => {
                Self::foreign(format!("it is likely from another release, {release}{OR_A_BUG}{}", self.reason))
            }
            _ => self,
        }
    }

    /// Takes back what [`at`](Self::at) added to the reason, once another device has shown that the plugin fits.
    pub(in crate::loader) fn without_suspected_release(self) -> Self {
        match self.reason.split_once(OR_A_BUG) {
            Some((_, reason)) => Self::broken(reason, Remedy::CheckDriver),
            None => self,
        }
    }
}
