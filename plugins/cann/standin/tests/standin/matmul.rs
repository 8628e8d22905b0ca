//! The numerical results of the float and quantized matmuls.

use crate::acl::*;
use crate::session::*;

/// Pseudo-random integers from -8 to 7, whose products and sums are exact in f32.
fn integers(count: i64, seed: u32) -> Vec<f32> {
    let next = |state: &u32| Some(state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223));
    std::iter::successors(Some(seed), next)
        .skip(2)
        .take(count as usize)
        .map(|state| (state >> 28) as f32 - 8.)
        .collect()
}

/// The reference matmul, `A * B^T`, where both operands have rows of length `k`.
fn naive(a: &[f32], b: &[f32], k: i64) -> Vec<f32> {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum();
    a.chunks(k as usize).flat_map(|a| b.chunks(k as usize).map(move |b| dot(a, b))).collect()
}

#[test]
fn matmul_matches_the_reference_at_every_tile_edge() {
    let _session = Session::start(&[]);
    for (m, k, n) in [(1, 1, 1), (1, 64, 50), (4, 8, 3), (7, 19, 97), (9, 7, 5), (8, 33, 48)] {
        let (a, b, out) = (integers(m * k, 1), integers(n * k, 2), blank(F32, &[m, n]));
        let transposed = tensor(F16, &[n, k], &b).view(&[k, n], &[1, k], 0);
        assert_eq!(Mm(tensor(F32, &[m, k], &a).id, transposed, out.id, 0).result(&out), naive(&a, &b, k));
    }
}

#[test]
fn batches_broadcast_and_vectors_lose_their_dimension() {
    let _session = Session::start(&[]);
    let (a, b) = (tensor(F32, &[2, 1, 2], &[1., 2., 3., 4.]), tensor(F32, &[1, 2, 2], &[1., 10., 100., 1000.]));
    let out = blank(F32, &[2, 1, 2]);
    assert_eq!(BatchMatMul(a.id, b.id, out.id, 0).result(&out), [201., 2010., 403., 4030.]);
    let (rows, columns) = (a.view(&[2, 1, 1, 2], &[2, 2, 2, 1], 0), b.view(&[2, 2, 1], &[2, 1, 1], 0));
    assert_eq!(
        Matmul(rows, columns, out.view(&[2, 2, 1, 1], &[2, 1, 1, 1], 0), 0).result(&out),
        [21., 2100., 43., 4300.]
    );
    let (vector, pair) = (a.view(&[2], &[1], 0), blank(F32, &[1, 2]));
    assert_eq!(Matmul(vector, b.id, pair.id, 0).result(&pair), [201., 2010.]);
    assert_eq!(Matmul(b.id, vector, pair.id, 0).result(&pair), [21., 2100.]);
}

#[test]
fn the_math_mode_and_the_chip_set_the_precision() {
    let _session = Session::start(&[]);
    let (a, one, out) = (tensor(F32, &[2, 1], &[2049., 131072.]), tensor(F32, &[1, 1], &[1.]), blank(F32, &[2, 1]));
    let product = |math| Mm(a.id, one.id, out.id, math).result(&out);
    assert_eq!(
        [0, 1, 2, 3].map(product),
        [[2049., 131072.], [2048., 131072.], [2048., f32::INFINITY], [2048., 131072.]]
    );
    ok(set("chip", "310p"));
    assert_eq!(product(1), [2048., f32::INFINITY]);
}

#[test]
fn quantized_weights_are_scaled_by_group() {
    let _session = Session::start(&[]);
    let (m, k, n) = (5, 64, 51);
    let (x, quants, scales) = (integers(m * k, 3), integers(n * k, 4), integers(n * 2, 5));
    let weights: Vec<f32> = quants.iter().enumerate().map(|(at, quant)| quant * scales[at / 32]).collect();
    let expected = tensor(F16, &[m, n], &naive(&x, &weights, k)).values();
    let packed = blank(I4, &[n, k]);
    upload(
        packed.data,
        &quants.chunks(2).map(|pair| (pair[0] as i8 & 15 | (pair[1] as i8) << 4) as u8).collect::<Vec<_>>(),
    );
    let (x, scale) = (tensor(F16, &[m, k], &x).id, tensor(F16, &[n, 2], &scales).view(&[2, n], &[1, 2], 0));
    for weight in [tensor(I8, &[n, k], &quants), packed] {
        let (w, y) = (weight.view(&[k, n], &[1, k], 0), blank(F16, &[m, n]));
        assert_eq!(WeightQuantBatchMatmulV2(x, w, scale, 0, 0, 0, 0, 32, y.id).result(&y), expected);
    }
}

#[test]
fn a_quantized_matmul_takes_an_offset_and_a_bias() {
    let _session = Session::start(&[]);
    let (x, w, y) = (tensor(F16, &[1, 2], &[1., 2.]), tensor(I8, &[2, 2], &[1., 2., 3., 4.]), blank(F16, &[1, 2]));
    let [scale, offset, bias] = [[2., 3.], [1., -1.], [100., 200.]].map(|values| tensor(F16, &[1, 2], &values).id);
    assert_eq!(WeightQuantBatchMatmulV2(x.id, w.id, scale, offset, 0, 0, bias, 0, y.id).result(&y), [120., 221.]);
}
