//! Tests that values outside F16's range give finite, correct results. On a GPU with cooperative matrices, these tests
//! cover the matrix tier.

use crate::rig::{Rig, TIERS, with_plugin};
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Attention, Context, Result, Tensor, Type};

#[rustfmt::skip]
const WEIGHTS: [Type; 17] = [
    Type::F32, Type::F16, Type::BF16, Type::F8_E4M3, Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::Q8_0,
    Type::Q2_K, Type::Q3_K, Type::Q4_K, Type::Q5_K, Type::Q6_K, Type::IQ4_NL, Type::IQ4_XS, Type::MXFP4,
];
const WIDTH: usize = 512;
/// For successive columns, the factors for the first 32 activations and for the remaining ones.
const MAGNITUDES: [[f32; 2]; 4] = [[3000.0, 1.0], [1e7, 1.0], [1.0, 1.0], [1e-8, 1e-8]];

/// Compares each row of the result with the CPU backend's. The CPU gets the dequantized values as F32, so it rounds
/// nothing.
///
/// `build` receives the type of the weights or the KV cache. `value` computes each input element from its leaf's
/// number, its index and a noise value.
#[track_caller]
fn assert_right(
    rig: &Rig,
    ty: Type,
    value: impl Fn(usize, usize, f32) -> f32,
    build: impl Fn(&Context, Type) -> Result<Tensor>,
) {
    println!("{ty}");
    let (job, reference) = (Job::new(&rig.gpu(), |c| build(c, ty)), Job::new(&rig.cpu, |c| build(c, Type::F32)));
    for (number, (leaf, decoded)) in job.leaves.iter().zip(&reference.leaves).enumerate() {
        if leaf.ty() == Type::I32 {
            let ids: Vec<_> = (0..leaf.elements() as i32).map(|index| index % 2).collect();
            leaf.write(&ids).and(decoded.write(&ids)).unwrap();
        } else {
            let noise = noise(leaf.elements(), number).into_iter().enumerate();
            leaf.write_f32(&noise.map(|(index, noise)| value(number, index, noise)).collect::<Vec<_>>()).unwrap();
            decoded.write_f32(&leaf.read_f32().unwrap()).unwrap();
        }
    }
    let (actual, expected) = (job.run(&stream_on(&rig.gpu())), reference.run(&stream_on(&rig.cpu)));
    let row = job.output.shape()[0];
    actual.chunks(row).zip(expected.chunks(row)).for_each(|(actual, expected)| assert_close(actual, expected, 1e-4));
}

fn outlying_activations(leaf: usize, index: usize, noise: f32) -> f32 {
    let magnitude = MAGNITUDES[index / WIDTH % MAGNITUDES.len()][usize::from(index % WIDTH >= 32)];
    if leaf == 0 { noise } else { (1.0 + noise / 2.0) * magnitude }
}

fn matmul(rows: usize, columns: usize, batches: usize) -> impl Fn(&Context, Type) -> Result<Tensor> {
    move |c, ty| c.mul_mat(&c.tensor(ty, &[WIDTH, rows])?, &c.tensor(Type::F32, &[WIDTH, columns, batches])?)
}

fn experts(tokens: usize) -> impl Fn(&Context, Type) -> Result<Tensor> {
    move |c, ty| {
        let (weights, x) = (c.tensor(ty, &[WIDTH, 32, 2])?, c.tensor(Type::F32, &[WIDTH, 1, tokens])?);
        c.mul_mat_id(&weights, &x, &c.tensor(Type::I32, &[1, tokens])?)
    }
}

#[test]
fn outlying_activations_are_right_with_every_weight_type() {
    with_plugin(&[""], |rig| {
        for ty in WEIGHTS {
            assert_right(rig, ty, outlying_activations, matmul(32, 1, 4));
            assert_right(rig, ty, outlying_activations, experts(12));
        }
    });
}

#[test]
fn outlying_activations_are_right_on_every_matmul_path() {
    with_plugin(&TIERS, |rig| {
        for (rows, columns) in [(32, 4), (32, 20), (1024, 260)] {
            assert_right(rig, Type::Q4_1, outlying_activations, matmul(rows, columns, 1));
        }
        assert_right(rig, Type::Q4_1, outlying_activations, experts(4));
    });
}

#[test]
fn outlying_weights_are_right() {
    with_plugin(&[""], |rig| {
        let weights = |leaf, index, noise: f32| match leaf {
            0 if index % WIDTH == 300 => 2e5 * noise,
            0 => noise,
            _ => 1.0 + noise / 2.0,
        };
        for ty in [Type::BF16, Type::Q8_0, Type::Q6_K, Type::MXFP4] {
            assert_right(rig, ty, weights, matmul(70, 40, 1));
        }
        assert_right(rig, Type::Q8_0, weights, experts(12));
    });
}

#[test]
fn attention_is_right_with_outlying_queries_keys_and_values() {
    with_plugin(&[""], |rig| {
        for (ty, magnitudes) in [(Type::F16, [1e6, 1.0, 6e4]), (Type::Q8_0, [1e-7, 1e6, 1e6])] {
            let attention = |c: &Context, ty| {
                let q = c.tensor(Type::F32, &[64, 20])?;
                let (k, v) = (c.tensor(ty, &[64, 50])?, c.tensor(ty, &[64, 50])?);
                c.flash_attention(&q, &k, &v, Attention::new(0.5 / (magnitudes[0] * magnitudes[1]), None))
            };
            assert_right(rig, ty, |leaf, _, noise| magnitudes[leaf] * noise, attention);
        }
    });
}
