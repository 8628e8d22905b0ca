//! Tests the weight types that only hold weights, on random bytes. Unlike quantized noise, those reach every codebook
//! entry, sign and scale.

use crate::rig::{Rig, TIERS, with_plugin};
use ggml_device_testkit::{assert_close, noise, stream_on};
use ggml_host::{Context, Graph, Tensor, Type};

#[rustfmt::skip]
const TYPES: [Type; 12] = [
    Type::Q1_0, Type::Q2_0, Type::NVFP4, Type::TQ1_0, Type::TQ2_0, Type::IQ1_S, Type::IQ1_M, Type::IQ2_XXS,
    Type::IQ2_XS, Type::IQ2_S, Type::IQ3_XXS, Type::IQ3_S,
];
const ROWS: usize = 128;

/// Fills the weights with random blocks whose values are finite, and returns those values as the core decodes them.
fn randomize(weights: &Tensor) -> Vec<f32> {
    let info = weights.type_info();
    let (mut bytes, mut values) = (Vec::new(), Vec::new());
    for seed in 0.. {
        let block: Vec<_> = noise(info.block_bytes(), seed).iter().map(|value| (128.0 * value + 128.0) as u8).collect();
        let mut decoded = vec![0.0; info.block_len()];
        info.decode(&block, &mut decoded);
        if decoded.iter().all(|value| value.is_finite()) {
            bytes.extend(block);
            values.extend(decoded);
        }
        if bytes.len() == weights.bytes() {
            break;
        }
    }
    weights.write_bytes(0, &bytes).unwrap();
    values
}

fn check_rows(rig: &Rig, ty: Type, width: usize) {
    let c = Context::new(rig.core);
    let (weights, indices) = (c.tensor(ty, &[width, ROWS]).unwrap(), c.tensor(Type::I32, &[ROWS]).unwrap());
    let rows = c.get_rows(&weights, &indices).unwrap();
    c.allocate(&rig.gpu().buffer_type().unwrap()).unwrap();
    let expected = randomize(&weights);
    indices.write(&Vec::from_iter(0..ROWS as i32)).unwrap();
    stream_on(&rig.gpu()).compute(&Graph::new(&[&rows]).unwrap()).unwrap();
    // The scales differ by orders of magnitude, so each element is compared, not the error of the whole.
    let is_wrong =
        |(actual, expected): &(f32, f32)| actual.is_nan() || (actual - expected).abs() > 1e-5 * expected.abs();
    assert_eq!(rows.read_f32().unwrap().into_iter().zip(expected).find(is_wrong), None, "{ty} in rows of {width}");
}

#[test]
fn every_weight_decodes_as_in_the_core_whether_repacked_or_not() {
    with_plugin(&[""], |rig| {
        for ty in TYPES {
            [256, 2048].into_iter().for_each(|width| check_rows(rig, ty, width));
        }
        assert!(rig.counter("tensors_repacked") >= TYPES.len() as u64 - 1);
    });
}

#[test]
fn matvecs_of_different_codebooks_share_a_dispatch() {
    with_plugin(&TIERS, |rig| {
        let c = Context::new(rig.core);
        let weights = [Type::IQ2_XS, Type::IQ1_M].map(|ty| c.tensor(ty, &[512, 6]).unwrap());
        let x = c.tensor(Type::F32, &[512]).unwrap();
        let results = weights.each_ref().map(|weights| c.mul_mat(weights, &x).unwrap());
        c.allocate(&rig.gpu().buffer_type().unwrap()).unwrap();
        let (values, factors) = (weights.each_ref().map(randomize), noise(512, 0));
        x.write(&factors).unwrap();
        stream_on(&rig.gpu()).compute(&Graph::new(&results.each_ref()).unwrap()).unwrap();
        for (result, values) in results.iter().zip(values) {
            let dots = values.chunks(512).map(|row| row.iter().zip(&factors).map(|(a, b)| a * b).sum());
            assert_close(&result.read_f32().unwrap(), &dots.collect::<Vec<_>>(), 5e-4);
        }
        assert_eq!(rig.counter("dispatches"), 1);
    });
}
