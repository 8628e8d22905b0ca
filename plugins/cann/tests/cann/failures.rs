//! Failure injection: makes each ACL call fail in turn, and each kernel fault in turn.

use crate::rig::{POOLS, Rig, on_stand_in};
use ggml_device_testkit::{Job, assert_close};
use ggml_host::{Context, Device, Result, Rope, RopeMode, SoftMax, Tensor, Type};
use std::error::Error;
use std::panic::{AssertUnwindSafe, catch_unwind};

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
    // Some ggml calls return no status. Their failures surface in the next graph, or as a read that is all NaN.
    for (job, stream) in [(&early, &early_stream), (&late, &late_stream)] {
        if job.try_run(stream)?.iter().all(|value| value.to_bits() == u32::MAX) {
            return Err("a read failed".into());
        }
    }
    Ok(bytemuck::pod_collect_to_vec(&bytes))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// The run made too few calls or kernel launches to reach the injected failure.
    NotReached = 10,
    Reported = 11,
    Recovered = 12,
}

/// Runs `attempt` in a forked child, where the plugin has not started yet, because a failed device stays failed for the
/// life of its process. `None` if the child panicked or crashed.
fn in_fork(attempt: impl FnOnce() -> Outcome) -> Option<Outcome> {
    // SAFETY: the only other thread is the test runner's, which is waiting for this one and holds no lock, so the child
    // cannot deadlock. The child leaves through `_exit` and never returns into the test runner.
    let status = unsafe {
        let (child, mut status) = (libc::fork(), 0);
        if child == 0 {
            libc::_exit(catch_unwind(AssertUnwindSafe(attempt)).map_or(1, |outcome| outcome as i32));
        }
        assert_eq!(libc::waitpid(child, &mut status, 0), child);
        status
    };
    let outcomes = [Outcome::NotReached, Outcome::Reported, Outcome::Recovered];
    outcomes.into_iter().find(|&outcome| libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == outcome as i32)
}

/// Runs the model with the stand-in's `control` (`FAIL` or `FAULT`) set to 1, `1 + step` and so on, until the failure
/// is no longer reached. Returns the outcomes, and asserts that every successful run is numerically right.
fn sweep(rig: &Rig, control: &str, suffix: &str, step: usize, check: impl Fn()) -> Vec<Outcome> {
    let expected = run_model([&rig.cpu; 2]).unwrap();
    let attempt = |turn: usize| {
        rig.set(control, &format!("{turn}{suffix}"));
        let devices = rig.backend().and_then(|backend| backend.devices()).map_err(Box::from);
        let result = devices.and_then(|devices| run_model([&devices[0], &devices[1]]));
        result.iter().for_each(|actual| assert_close(actual, &expected, 5e-4));
        check();
        match (rig.count("injected_failures") + rig.count("injected_faults"), result) {
            (0, result) => result.map(|_| Outcome::NotReached).unwrap(),
            (_, Ok(_)) => Outcome::Recovered,
            (_, Err(_)) => Outcome::Reported,
        }
    };
    let outcome = |turn| in_fork(|| attempt(turn)).unwrap_or_else(|| panic!("with {control}={turn}{suffix}"));
    let outcomes: Vec<_> = (1..).step_by(step).map(outcome).take_while(|&seen| seen != Outcome::NotReached).collect();
    let reported = outcomes.iter().filter(|&&outcome| outcome == Outcome::Reported).count();
    println!("{control}=n{suffix} with {}: {} runs, {reported} reported an error", rig.setting, outcomes.len());
    outcomes
}

#[test]
fn failing_each_call_in_turn_leaks_nothing_and_breaks_no_rule() {
    on_stand_in(&[POOLS[0], "ACL_STANDIN_VMM=off ACL_STANDIN_PEER=off"], |rig| {
        let outcomes = sweep(rig, "FAIL", "", 1, || rig.assert_clean());
        assert!(
            outcomes.len() > 250 && outcomes.contains(&Outcome::Reported) && outcomes.contains(&Outcome::Recovered)
        );
    });
}

#[test]
fn a_runtime_that_fails_for_good_crashes_nothing() {
    on_stand_in(&[""], |rig| assert!(sweep(rig, "FAIL", "+", 5, || {}).len() > 50));
}

#[test]
fn a_fault_in_any_kernel_is_reported() {
    on_stand_in(&[""], |rig| {
        let outcomes = sweep(rig, "FAULT", "", 1, || rig.assert_clean());
        assert!(outcomes.len() > 20 && outcomes.iter().all(|&outcome| outcome == Outcome::Reported), "{outcomes:?}");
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
