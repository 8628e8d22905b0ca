//! Failure injection: makes each ACL call fail in turn, and each kernel fault in turn.

use crate::rig::{CAPTURE, Rig, in_fork, on_stand_in};
use crate::samples::{add_then_norm, attention, experts};
use ggml_device_testkit::{Job, assert_close};
use ggml_host::{Context, Device, Result, Rope, RopeMode, SoftMax, Stream, Tensor, Type};
use std::error::Error;

/// A graph that needs quantized weights, constants, RoPE tables and workspaces.
fn first_layer(context: &Context) -> Result<Tensor> {
    let x = context.rms_norm(&context.tensor(Type::F32, &[64, 2])?, 1e-5)?;
    let x = context.reshape(&context.mul_mat(&context.tensor(Type::Q4_0, &[64, 16])?, &x)?, &[16, 1, 2])?;
    context.rope(&x, &context.tensor(Type::I32, &[2])?, Rope::new(RopeMode::Neox, 16))
}

fn second_layer(context: &Context) -> Result<Tensor> {
    context.soft_max(&context.tensor(Type::F32, &[16, 1, 2])?, SoftMax::new(0.1, None))
}

/// Runs a two-layer model across two devices and returns its output. This covers direct launch, capture, replay, every
/// kind of copy, an event and pinned memory.
fn run_model([first, second]: [&Device; 2]) -> Result<Vec<f32>, Box<dyn Error>> {
    let _pinned = first.host_buffer_type()?.map(|pinned| pinned.allocate(64)).transpose()?;
    let (early, late) = (Job::try_new(first, first_layer)?, Job::try_new(second, second_layer)?);
    let (early_stream, late_stream, side_stream) = (first.stream()?, second.stream()?, second.stream()?);
    let event = second.caps().events.then(|| second.event()).transpose()?;
    let context = Context::new(second.core());
    let result = context.tensor(Type::F32, &late.output.shape())?;
    context.allocate(&second.buffer_type()?)?[0].clear(0)?;
    for _ in 0..3 {
        early_stream.compute_async(&early.graph)?;
        early_stream.copy_async(&early.output, &late_stream, &late.leaves[0])?;
        late_stream.compute_async(&late.graph)?;
    }
    late_stream.copy_async(&late.output, &side_stream, &result)?;
    if let Some(event) = &event {
        side_stream.record(event)?;
        late_stream.wait(event)?;
        event.synchronize()?;
    }
    let bytes = late_stream.read_async(&result, 0, result.bytes())?.wait()?;
    read(&early, &early_stream)?;
    read(&late, &late_stream)?;
    Ok(bytemuck::pod_collect_to_vec(&bytes))
}

/// Runs attention, a fused norm, and experts for a batch and for one token. Between them they create every kind of
/// aclnn object, and make the host read and write the device in the middle of a graph.
fn run_moe_layer([device, _]: [&Device; 2]) -> Result<Vec<f32>, Box<dyn Error>> {
    let job = Job::try_new(device, |c| {
        let x = add_then_norm(c, &c.reshape(&attention(c)?, &[32, 1, 3])?)?;
        experts(c, Type::F16, &c.reshape(&experts(c, Type::Q8_0, &x)?, &[192])?)
    })?;
    read(&job, &device.stream()?)
}

/// Some ggml calls return no status. Their failures surface in the next graph, or as a read that is all NaN.
fn read(job: &Job, stream: &Stream) -> Result<Vec<f32>, Box<dyn Error>> {
    let values = job.try_run(stream)?;
    if values.iter().all(|value| value.to_bits() == u32::MAX) { Err("a read failed".into()) } else { Ok(values) }
}

type Model = fn([&Device; 2]) -> Result<Vec<f32>, Box<dyn Error>>;
const MODELS: [Model; 2] = [run_model, run_moe_layer];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// The run made too few calls or kernel launches to reach the injected failure.
    NotReached,
    Reported,
    Recovered,
}

/// Runs `model` with the stand-in's `control` (`FAIL` or `FAULT`) set to 1, `1 + step` and so on, until the failure
/// is no longer reached. Returns the outcomes, and asserts that every successful run is numerically right.
///
/// Each run is in a forked child, because a failed device stays failed for the life of its process.
fn sweep(rig: &Rig, model: Model, control: &str, suffix: &str, step: usize, check: impl Fn()) -> Vec<Outcome> {
    let expected = model([&rig.cpu; 2]).unwrap();
    let attempt = |turn: usize| {
        rig.set(control, &format!("{turn}{suffix}"));
        let devices = rig.backend().and_then(|backend| backend.devices()).map_err(Box::from);
        let result = devices.and_then(|devices| model([&devices[0], &devices[1]]));
        result.iter().for_each(|actual| assert_close(actual, &expected, 5e-4));
        check();
        match (rig.count("injected_failures") + rig.count("injected_faults"), result) {
            (0, result) => result.map(|_| Outcome::NotReached).unwrap(),
            (_, Ok(_)) => Outcome::Recovered,
            (_, Err(_)) => Outcome::Reported,
        }
    };
    let outcome = |turn| {
        let number = in_fork(|| attempt(turn) as u8).unwrap_or_else(|| panic!("with {control}={turn}{suffix}"));
        [Outcome::NotReached, Outcome::Reported, Outcome::Recovered][usize::from(number)]
    };
    let outcomes: Vec<_> = (1..).step_by(step).map(outcome).take_while(|&seen| seen != Outcome::NotReached).collect();
    let reported = outcomes.iter().filter(|&&outcome| outcome == Outcome::Reported).count();
    println!("{control}=n{suffix} with {}: {} runs, {reported} reported an error", rig.setting, outcomes.len());
    outcomes
}

#[test]
fn failing_each_call_in_turn_leaks_nothing_and_breaks_no_rule() {
    on_stand_in(&[CAPTURE, "ACL_STANDIN_VMM=off ACL_STANDIN_PEER=off"], |rig| {
        let outcomes = sweep(rig, run_model, "FAIL", "", 1, || rig.assert_clean());
        assert!(
            outcomes.len() > 250 && outcomes.contains(&Outcome::Reported) && outcomes.contains(&Outcome::Recovered)
        );
    });
}

#[test]
fn failing_each_call_of_attention_and_experts_leaks_nothing_and_breaks_no_rule() {
    on_stand_in(&[""], |rig| {
        let outcomes = sweep(rig, run_moe_layer, "FAIL", "", 1, || rig.assert_clean());
        assert!(outcomes.len() > 250 && outcomes.contains(&Outcome::Reported));
    });
}

#[test]
fn a_runtime_that_fails_for_good_crashes_nothing() {
    on_stand_in(&[CAPTURE], |rig| {
        MODELS.into_iter().for_each(|model| assert!(sweep(rig, model, "FAIL", "+", 5, || {}).len() > 50));
    });
}

#[test]
fn a_fault_in_any_kernel_is_reported() {
    on_stand_in(&[CAPTURE], |rig| {
        for model in MODELS {
            let outcomes = sweep(rig, model, "FAULT", "", 1, || rig.assert_clean());
            assert!(outcomes.len() > 20 && outcomes.iter().all(|&seen| seen == Outcome::Reported), "{outcomes:?}");
        }
    });
}

#[test]
fn a_vendor_error_becomes_a_status_with_the_vendors_text_and_the_device_goes_on() {
    on_stand_in(&[""], |rig| {
        let (stream, job) = (rig.npu(0).stream().unwrap(), Job::new(&rig.npu(0), second_layer));
        // SAFETY: `stream` and `job` own the backend instance and the graph, and both outlive the closure.
        let compute = || unsafe { (rig.core.api().ggml_backend_graph_compute)(stream.as_raw(), job.graph.as_raw()) };
        rig.set("FAIL", "aclrtMallocPhysical:1+");
        assert_eq!(compute(), ggml_plugin_sdk::abi::sys::GGML_STATUS_ALLOC_FAILED);
        rig.set("FAIL", "aclnnSoftmaxGetWorkspaceSize:1");
        assert_eq!(compute(), ggml_plugin_sdk::abi::sys::GGML_STATUS_FAILED);
        let error = rig.last_error().unwrap();
        let words = ["aclnnSoftmaxGetWorkspaceSize returned 561000: ", "injected", "in SOFT_MAX"];
        assert!(words.iter().all(|words| error.contains(words)), "{error}");
        assert_close(&[job.run(&stream).iter().sum()], &[2.0], 1e-10);
    });
}

#[test]
fn a_fault_that_surfaces_in_a_free_fails_the_next_read_and_graph() {
    on_stand_in(&[""], |rig| {
        let (stream, job) = (rig.npu(0).stream().unwrap(), Job::new(&rig.npu(0), second_layer));
        let unrelated = rig.npu(0).buffer_type().unwrap().allocate(64).unwrap();
        (0..2).for_each(|_| drop(job.run(&stream)));
        rig.set("FAULT", "1");
        stream.compute_async(&job.graph).unwrap();
        drop(unrelated);
        assert!(job.output.read::<f32>().unwrap().iter().all(|value| value.is_nan()), "the last result is stale");
        assert!(stream.compute(&job.graph).is_err() && rig.last_error().unwrap().contains("507015"));
    });
}
