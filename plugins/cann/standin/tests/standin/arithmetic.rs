//! The numerical results of all operators except the matmuls.

use crate::acl::*;
use crate::session::*;

#[track_caller]
fn assert_close(actual: Vec<f32>, expected: &[f32]) {
    assert_eq!(actual.len(), expected.len());
    assert!(actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-6), "{actual:?} is not {expected:?}");
}

fn one_to_six() -> Tensor {
    tensor(F32, &[2, 3], &[1., 2., 3., 4., 5., 6.])
}

#[test]
fn add_and_multiply_broadcast_and_mix_types() {
    let _session = Session::start(&[]);
    let (a, out) = (one_to_six(), blank(F32, &[2, 3]));
    let (row, column) = (tensor(F16, &[3], &[10., 20., 30.]).id, tensor(F32, &[2, 1], &[2., -1.]).id);
    assert_eq!(Add(a.id, row, scalar(0.5), out.id).result(&out), [6., 12., 18., 9., 15., 21.]);
    assert_eq!(Mul(column, row, out.id).result(&out), [20., 40., 60., -10., -20., -30.]);
    assert_eq!(Muls(a.id, scalar(3.), out.id).result(&out), [3., 6., 9., 12., 15., 18.]);
    assert_eq!(InplaceAdd(a.id, column, scalar(1.)).result(&a), [3., 4., 5., 3., 4., 5.]);
    assert_eq!(InplaceMul(a.id, column).result(&a), [6., 8., 10., -3., -4., -5.]);
    assert_eq!(InplaceMuls(a.view(&[2], &[3], 1), scalar(0.5)).result(&a), [6., 4., 10., -3., -2., -5.]);
}

#[test]
fn a_sum_is_rounded_to_the_promoted_type() {
    let _session = Session::start(&[]);
    let (large, out) = (tensor(F16, &[1], &[2048.]).id, blank(F32, &[1]));
    assert_eq!(Add(large, tensor(F16, &[1], &[1.]).id, scalar(1.), out.id).result(&out), [2048.]);
    assert_eq!(Add(large, tensor(F32, &[1], &[1.]).id, scalar(1.), out.id).result(&out), [2049.]);
}

#[test]
fn casts_round_and_copies_follow_strides() {
    let _session = Session::start(&[]);
    let source = tensor(F32, &[3], &[2049., 259., -1.75]);
    for (kind, expected) in [(F16, [2048., 259., -1.75]), (BF16, [2048., 260., -1.75]), (I32, [2049., 259., -1.])] {
        let out = blank(kind, &[3]);
        assert_eq!(Cast(source.id, kind, out.id).result(&out), expected);
    }
    let out = blank(F16, &[3, 2]);
    assert_eq!(InplaceCopy(out.view(&[2, 3], &[1, 2], 0), one_to_six().id).result(&out), [1., 4., 2., 5., 3., 6.]);
    assert_eq!(InplaceCopy(out.id, one_to_six().view(&[2], &[1], 1)).result(&out), [2., 3., 2., 3., 2., 3.]);
}

#[test]
fn softmax_normalizes_the_given_dimension() {
    let _session = Session::start(&[]);
    let (x, out) = (tensor(F32, &[2, 2], &[0., 3f32.ln(), 0., f32::NEG_INFINITY]), blank(F32, &[2, 2]));
    assert_close(Softmax(x.id, -1, out.id).result(&out), &[0.25, 0.75, 1., 0.]);
    assert_close(Softmax(x.id, 0, out.id).result(&out), &[0.5, 1., 0.5, 0.]);
}

#[test]
fn swiglu_gates_the_second_half_with_the_silu_of_the_first() {
    let _session = Session::start(&[]);
    let (x, all, half) = (tensor(F32, &[2, 2], &[1., 2., -1., 0.]), blank(F32, &[2, 2]), blank(F32, &[2, 1]));
    assert_close(Silu(x.id, all.id).result(&all), &[0.7310586, 1.7615942, -0.2689414, 0.]);
    let x = x.view(&[1, 2, 2], &[4, 2, 1], 0);
    assert_close(SwiGlu(x, -1, half.view(&[1, 2, 1], &[2, 1, 1], 0)).result(&half), &[1.4621172, 0.]);
    assert_close(SwiGlu(x, 1, half.view(&[1, 1, 2], &[2, 2, 1], 0)).result(&half), &[-0.7310586, 0.]);
}

#[test]
fn gelu_is_exact_in_mode_0_and_uses_tanh_in_mode_1() {
    let _session = Session::start(&[]);
    let (x, out) = (tensor(F32, &[1], &[1.]), blank(F32, &[1]));
    assert_close(GeluV2(x.id, 0, out.id).result(&out), &[0.8413447]);
    assert_close(GeluV2(x.id, 1, out.id).result(&out), &[0.841192]);
}

#[test]
fn a_comparison_gives_a_mask_that_broadcasts_in_a_fill() {
    let _session = Session::start(&[]);
    let (x, mask) = (one_to_six(), blank(BOOL, &[2, 1]));
    LtScalar(tensor(F32, &[2, 1], &[0., -1.]).id, scalar(0.), mask.id).run();
    assert_eq!(InplaceMaskedFillScalar(x.id, mask.id, scalar(9.)).result(&x), [1., 2., 3., 9., 9., 9.]);
}

#[test]
fn reductions_and_sorting_follow_their_dimensions() {
    let _session = Session::start(&[]);
    let (x, row, one, all) = (one_to_six().id, blank(F32, &[1, 3]), blank(F32, &[]), blank(F32, &[2, 3]));
    assert_eq!(ReduceSum(x, int_array(&[0]), true, F32, row.id).result(&row), [5., 7., 9.]);
    assert_eq!(Amax(x, int_array(&[-1, 0]), false, one.id).result(&one), [6.]);
    assert_eq!(Cumsum(x, 0, F32, all.id).result(&all), [1., 2., 3., 5., 7., 9.]);
    let (x, order) = (tensor(F32, &[3], &[2., 3., 1.]).id, blank(I64, &[3]));
    assert_eq!([false, true].map(|down| Argsort(x, 0, down, order.id).result(&order)), [[2., 0., 1.], [1., 0., 2.]]);
}

#[test]
fn layer_norm_centers_and_the_fused_norm_gives_its_sum() {
    let _session = Session::start(&[]);
    let (x, y, sum) = (tensor(F32, &[1, 2], &[1., 3.]).id, blank(F32, &[1, 2]), blank(F32, &[1, 2]));
    assert_close(LayerNorm(x, int_array(&[2]), 0, 0, 3., y.id, 0, 0).result(&y), &[-0.5, 0.5]);
    let (other, gamma) = (tensor(F32, &[1, 2], &[0., 2.]).id, tensor(F32, &[2], &[1., 2.]).id);
    assert_close(AddRmsNorm(x, other, gamma, 3., y.id, blank(F32, &[1, 1]).id, sum.id).result(&y), &[0.25, 2.5]);
    assert_eq!(sum.values(), [1., 5.]);
}

#[test]
fn rms_norm_gives_the_rows_and_their_factors() {
    let _session = Session::start(&[]);
    let (x, gamma) = (tensor(F32, &[2, 2], &[1., 1., 1., 5.]), tensor(F32, &[2], &[1., 2.]));
    let (y, rstd) = (blank(F32, &[2, 2]), blank(F32, &[2, 1]));
    assert_close(RmsNorm(x.id, gamma.id, 3., y.id, rstd.id).result(&y), &[0.5, 1., 0.25, 2.5]);
    assert_close(rstd.values(), &[0.5, 0.25]);
}

#[test]
fn rope_rotates_halves_in_mode_0_and_pairs_in_mode_1() {
    let _session = Session::start(&[]);
    let (x, out) = (tensor(F32, &[1, 1, 2, 4], &[1., 2., 3., 4., 5., 6., 7., 8.]), blank(F32, &[1, 1, 2, 4]));
    let (cos, sin) = (tensor(F32, &[1, 1, 1, 4], &[100., 0., 0., 0.]), tensor(F32, &[1, 1, 1, 4], &[1., 1., 1., 10.]));
    let rope = |mode| RotaryPositionEmbedding(x.id, cos.id, sin.id, mode, out.id).result(&out);
    assert_eq!(rope(0), [97., -4., 1., 20., 493., -8., 5., 60.]);
    assert_eq!(rope(1), [98., 1., -4., 30., 494., 5., -8., 70.]);
}

#[test]
fn index_operations_gather_and_scatter_slices() {
    let _session = Session::start(&[]);
    let (x, columns, rows) = (one_to_six(), blank(F32, &[2, 2]), blank(F32, &[2, 2, 3]));
    let index = tensor(I64, &[2], &[2., 0.]).id;
    assert_eq!(IndexSelect(x.id, 1, index, columns.id).result(&columns), [3., 1., 6., 4.]);
    let grid = tensor(I32, &[2, 2], &[1., 0., 0., 0.]).id;
    assert_eq!(GatherV2(x.id, 0, grid, rows.id).result(&rows), [4., 5., 6., 1., 2., 3., 1., 2., 3., 1., 2., 3.]);
    assert_eq!(Gather(x.id, 1, grid, columns.id).result(&columns), [2., 1., 4., 4.]);
    let source = tensor(F32, &[2, 2], &[7., 8., 9., 10.]).id;
    assert_eq!(InplaceIndexCopy(x.id, 1, index, source).result(&x), [8., 2., 7., 10., 5., 9.]);
}

#[test]
fn an_index_out_of_range_faults_at_the_wait() {
    let session = Session::start(&[]);
    ok(IndexSelect(one_to_six().id, 0, tensor(I32, &[1], &[2.]).id, blank(F32, &[1, 3]).id).queue(0));
    session.refused(aclrtSynchronizeStream(0), 507035, "bounds");
}
