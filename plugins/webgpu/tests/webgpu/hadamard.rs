//! Tests the Hadamard transforms around a quantized KV cache. The CPU backend multiplies by the real matrix, with no hint.

use crate::rig::{Rig, TIERS, with_plugin};
use ggml_device_testkit::{Job, stream_on};
use ggml_host::{Context, Graph, Result, Scheduler, Tensor, Type};

/// Cuts a tensor into rows of the given width, multiplies them by a Hadamard matrix, and restores the tensor's shape.
type Rotate<'r> = &'r dyn Fn(&Tensor, usize) -> Result<Tensor>;

fn matrix(width: usize) -> Vec<f32> {
    let sign =
        |index: usize| if ((index / width) & (index % width)).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 };
    Vec::from_iter((0..width * width).map(|index| sign(index) / (width as f32).sqrt()))
}

#[track_caller]
fn dispatches_for(rig: &Rig, tolerance: f64, build: impl Fn(&Context, Rotate<'_>) -> Result<Tensor>) -> u64 {
    rig.count_dispatches(tolerance, |device| {
        let matrices = std::cell::RefCell::new(Vec::new());
        let job = Job::with_reused_memory(device, |c| {
            build(c, &|x, width| {
                let (matrix, rows) = (c.tensor(Type::F32, &[width; 2])?, c.reshape(x, &[width, x.elements() / width])?);
                matrices.borrow_mut().push(matrix.clone());
                let multiply = if device == &rig.cpu { Context::mul_mat } else { Context::mul_mat_hadamard };
                c.reshape(&multiply(c, &matrix, &rows)?, &x.shape())
            })
        });
        // The GPU keeps a matrix of noise for the widths that have a fast transform, so that a general matmul fails.
        let is_read = |tensor: &&Tensor| device == &rig.cpu || !(8..=1024).contains(&tensor.shape()[0]);
        matrices.take().iter().filter(is_read).for_each(|tensor| tensor.write(&matrix(tensor.shape()[0])).unwrap());
        job
    })
}

#[test]
fn every_width_gives_the_matmuls_result() {
    with_plugin(&TIERS, |rig| {
        for width in (2..=11).map(|power| 1 << power) {
            dispatches_for(rig, 1e-11, |c, rotate| c.cont(&rotate(&c.tensor(Type::F32, &[width, 19])?, width)?));
        }
    });
}

#[test]
fn a_transform_waits_for_the_one_whose_result_it_reads() {
    with_plugin(&[""], |rig| {
        let twice =
            |c: &Context, rotate: Rotate<'_>| c.cont(&rotate(&rotate(&c.tensor(Type::F32, &[64, 40])?, 64)?, 256)?);
        assert_eq!(dispatches_for(rig, 1e-11, twice), 3);
    });
}

/// A scheduler lets the plugin reorder the graph.
#[test]
fn a_transform_is_not_delayed_past_a_write_to_its_input() {
    with_plugin(&[""], |rig| {
        let run = || -> Result<Vec<f32>> {
            let (c, gpu) = (Context::new(rig.core), rig.gpu());
            let (weights, input) = (c.tensor(Type::F32, &[16, 16])?, c.tensor(Type::F32, &[16])?);
            c.allocate(&gpu.buffer_type()?)?;
            weights.write(&matrix(16))?;
            input.write(&[1.0_f32; 16])?;
            let x = c.scale(&input, 2.0, 0.0)?;
            let rotated = c.mul_mat_hadamard(&weights, &x)?;
            let sum = c.add(&rotated, &c.in_place().scale(&x, 0.0, 0.0)?)?;
            let scheduler = Scheduler::new(&[stream_on(&gpu), stream_on(&rig.cpu)], &Graph::new(&[&sum])?)?;
            assert_eq!(scheduler.split_count(), 1);
            assert_eq!(scheduler.device_of(&rotated), Some(&gpu));
            scheduler.compute()?;
            sum.read_f32()
        };
        assert_eq!(run().unwrap(), [&[8.0][..], &[0.0; 15]].concat());
    });
}

#[test]
fn a_transform_quantizes_its_result_into_the_cache() {
    with_plugin(&TIERS, |rig| {
        for ty in [Type::Q8_0, Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::IQ4_NL] {
            let dispatches = dispatches_for(rig, 1e-7, |c, rotate| {
                let keys = rotate(&c.tensor(Type::F32, &[384, 3])?, 128)?;
                c.cast(&c.set_rows(&c.tensor(ty, &[384, 5])?, &keys, &c.tensor(Type::I64, &[3])?)?, Type::F32)
            });
            // The other is the cast.
            assert_eq!(dispatches, 2, "{ty}");
        }
    });
}
