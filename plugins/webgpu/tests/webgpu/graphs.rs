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
