//! Fusion, overlapping operands, plans and threads.

use crate::rig::{TIERS, with_plugin};
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Context, Glu, Result, Rope, RopeMode, Tensor, Type};

const WIDTH: usize = 256;
/// The suite's bound for products, in which the CPU rounds its input to bytes.
const PRODUCT: f64 = 5e-4;

fn normalized(c: &Context, x: &Tensor) -> Result<Tensor> {
    c.mul(&c.rms_norm(x, 1e-5)?, &c.tensor(Type::F32, &[WIDTH])?)
}

fn project(c: &Context, ty: Type, x: &Tensor) -> Result<Tensor> {
    c.mul_mat(&c.tensor(ty, &[WIDTH, WIDTH])?, x)
}

#[test]
fn a_feed_forward_layer_is_two_dispatches() {
    with_plugin(&TIERS, |rig| {
        rig.compare(PRODUCT, |c| {
            let x = c.tensor(Type::F32, &[WIDTH])?;
            let input = normalized(c, &x)?;
            let gated = c.glu(Glu::Swiglu, &project(c, Type::Q4_K, &input)?, &project(c, Type::Q4_K, &input)?)?;
            c.add(&project(c, Type::Q6_K, &gated)?, &x)
        });
        assert_eq!((rig.counter("dispatches"), rig.counter("fused_nodes")), (2, 5));
    });
}

#[test]
fn keys_reach_their_cache_in_one_dispatch() {
    with_plugin(&TIERS, |rig| {
        for (mode, tokens) in [(RopeMode::Normal, 1), (RopeMode::Neox, 3)] {
            rig.compare(PRODUCT, |c| {
                let keys = project(c, Type::Q8_0, &normalized(c, &c.tensor(Type::F32, &[WIDTH, tokens])?)?)?;
                let biased = c.reshape(&c.add(&keys, &c.tensor(Type::F32, &[WIDTH])?)?, &[64, 4, tokens])?;
                let turned = c.rope(&biased, &c.tensor(Type::I32, &[tokens])?, Rope::new(mode, 64))?;
                let (cache, slots) = (c.tensor(Type::F16, &[WIDTH, 4])?, c.tensor(Type::I64, &[tokens])?);
                c.set_rows(&cache, &c.reshape(&turned, &[WIDTH, tokens])?, &slots)
            });
        }
        assert_eq!(rig.counter("dispatches"), 2);
    });
}

#[test]
fn heads_are_normalized_turned_and_cached_in_one_dispatch() {
    with_plugin(&[""], |rig| {
        rig.compare(1e-7, |c| {
            let heads = normalized(c, &c.tensor(Type::F32, &[WIDTH, 2, 11])?)?;
            let turned = c.rope(&heads, &c.tensor(Type::I32, &[11])?, Rope::new(RopeMode::Neox, 96))?;
            let (cache, slots) = (c.tensor(Type::F16, &[2 * WIDTH, 12])?, c.tensor(Type::I64, &[11])?);
            c.set_rows(&cache, &c.reshape(&turned, &[2 * WIDTH, 11])?, &slots)
        });
        assert_eq!(rig.counter("dispatches"), 1);
    });
}

#[test]
fn the_experts_of_a_mixture_are_weighted_and_added_in_one_dispatch() {
    with_plugin(&[""], |rig| {
        let mixture = |c: &Context, order: [usize; 3]| {
            let weighted = c.mul(&c.tensor(Type::F32, &[100, 3, 5])?, &c.tensor(Type::F32, &[1, 3, 5])?)?;
            let [_, expert, token, _] = weighted.strides();
            let [first, second, third] = order.map(|index| c.view(&weighted, &[100, 5], &[token], index * expert));
            c.add(&c.add(&c.add(&first?, &second?)?, &third?)?, &c.tensor(Type::F32, &[100, 5])?)
        };
        rig.compare(1e-12, |c| mixture(c, [0, 1, 2]));
        assert_eq!(rig.counter("dispatches"), 1);
        rig.compare(1e-12, |c| mixture(c, [0, 1, 1]));
        assert_eq!(rig.counter("dispatches"), 1 + 4);
    });
}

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
