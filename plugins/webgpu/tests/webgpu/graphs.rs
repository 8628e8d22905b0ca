//! Tests overlapping operands, plan reuse and concurrent streams.

use crate::rig::{TIERS, with_plugin};
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Context, Result, Tensor, Type};

const WIDTH: usize = 256;

#[test]
fn a_result_may_overwrite_its_source_at_another_offset() {
    with_plugin(&[""], |rig| {
        const LEN: usize = 5000;
        let job = Job::new(&rig.gpu(), |c| {
            let whole = c.tensor(Type::F32, &[LEN + 3])?;
            c.cpy(&c.view(&whole, &[LEN], &[], 0)?, &c.view(&whole, &[LEN], &[], 12)?)
        });
        assert_eq!(job.run(&stream_on(&rig.gpu())), noise(LEN + 3, 0)[..LEN]);
    });
}

fn doubling(c: &Context) -> Result<Tensor> {
    c.scale(&c.tensor(Type::F32, &[WIDTH])?, 2.0, 0.0)
}

fn check_doubling(job: &Job, stream: &ggml_host::Stream, seed: usize) {
    let input = noise(WIDTH, seed);
    job.leaves[0].write(&input).unwrap();
    assert_close(&job.run(stream), &input.iter().map(|value| 2.0 * value).collect::<Vec<_>>(), 0.0);
}

#[test]
fn a_graph_that_repeats_is_planned_once_and_never_outlives_its_buffer() {
    with_plugin(&TIERS, |rig| {
        let stream = stream_on(&rig.gpu());
        for built in 1..=3 {
            let job = Job::new(&rig.gpu(), doubling);
            (0..5).for_each(|seed| check_doubling(&job, &stream, seed));
            assert_eq!(["plans_built", "plans_reused", "shaders"].map(|name| rig.counter(name)), [built, 4 * built, 1]);
        }
    });
}

#[test]
fn threads_compute_transfer_and_free_side_by_side() {
    with_plugin(&[""], |rig| {
        std::thread::scope(|scope| {
            for (thread, gpu) in (0..4).map(|thread| (thread, rig.gpu())) {
                scope.spawn(move || {
                    let stream = stream_on(&gpu);
                    for round in 0..10 {
                        let job = Job::new(&gpu, doubling);
                        (0..4).for_each(|run| check_doubling(&job, &stream, 100 * thread + 4 * round + run));
                    }
                });
            }
        });
        assert_eq!((rig.counter("dispatches"), rig.counter("allocated_bytes")), (160, 0));
    });
}

/// Each matmul is 12.6 MFLOP, and is cut into four dispatches at the smallest budget.
#[test]
fn a_submission_holds_no_more_work_than_its_budget() {
    const SETTINGS: [&str; 5] = [
        "GGML_WEBGPU_SUBMIT_GFLOP=",
        "GGML_WEBGPU_SUBMIT_GFLOP=-1",
        "GGML_WEBGPU_SUBMIT_GFLOP= 0.03 ",
        "GGML_WEBGPU_SUBMIT_GFLOP=0.01",
        "GGML_WEBGPU_SUBMIT_GFLOP=1e-3",
    ];
    const DISPATCHES_AND_SUBMISSIONS: [[u64; 2]; 5] = [[4, 1], [4, 1], [4, 2], [4, 4], [16, 16]];
    with_plugin(&SETTINGS, |rig| {
        rig.compare(1e-9, |c| {
            let weights = c.tensor(Type::F32, &[WIDTH, WIDTH])?;
            (0..4).try_fold(c.tensor(Type::F32, &[WIDTH, 96])?, |x, _| c.mul_mat(&weights, &x))
        });
        let case = SETTINGS.iter().position(|&setting| setting == rig.setting).unwrap();
        assert_eq!(["dispatches", "submissions"].map(|name| rig.counter(name)), DISPATCHES_AND_SUBMISSIONS[case]);
    });
}

/// Doubling a row twice, or not at all, would show. The portable tier passes parameters in a uniform buffer.
#[test]
fn a_kernel_of_more_workgroups_than_one_row_of_the_grid_runs_each_once() {
    with_plugin(&TIERS, |rig| {
        rig.compare(0.0, |c| c.in_place().scale(&c.tensor(Type::F32, &[1, 65_537 * 128])?, 2.0, 0.0));
        assert_eq!(rig.counter("dispatches"), 1);
    });
}
