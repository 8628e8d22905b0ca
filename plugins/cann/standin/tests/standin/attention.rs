//! The attention operator, and the tensor lists that it takes.

use crate::acl::*;
use crate::session::*;

#[rustfmt::skip]
fn attention([q, k, v]: [P; 3], pse_shift: P, [heads, kv_heads]: [i64; 2], out: P) -> Prepared {
    let [k, v] = [k, v].map(|tensor| aclCreateTensorList(&tensor, 1));
    FusedInferAttentionScoreV2(
        q, k, v, pse_shift, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
        heads, 0.5, 0, 0, c"BSND".as_ptr(), kv_heads, 0, 0, 0, 0, false, 0, 0, out, 0,
    )
}

/// Rows of 16 elements, each filled with one of `values`.
fn rows(values: &[f32]) -> Vec<f32> {
    values.iter().flat_map(|&value| [value; 16]).collect()
}

#[test]
fn the_bias_is_added_after_the_scale_and_a_hidden_row_is_nan() {
    let _session = Session::start(&[]);
    let [q, k, v] = [([1, 1, 3, 16], &[1.; 3][..]), ([1, 2, 1, 16], &[0., 1.]), ([1, 2, 1, 16], &[2., 4.])]
        .map(|(shape, values)| tensor(F16, &shape, &rows(values)).id);
    // The scaled scores of every head are 0 and 8.
    let hidden = f32::NEG_INFINITY;
    let (bias, out) = (tensor(F16, &[1, 3, 1, 2], &[8., 0., 0., hidden, hidden, hidden]), blank(F16, &[1, 1, 3, 16]));
    let results = attention([q, k, v], bias.id, [3, 1], out.id).result(&out);
    assert_eq!(results[..32], rows(&[3., 2.]));
    assert!(results[32..].iter().all(|value| value.is_nan()));
}

#[test]
fn attention_has_its_limits() {
    let session = Session::start(&[]);
    let attend = |kind, size, heads, pse_shift| {
        let [q, k, v, out] = [heads, 1, 1, heads].map(|heads| blank(kind, &[1, 2, heads, size]).id);
        attention([q, k, v], pse_shift, [heads, 1], out)
    };
    ok(attend(F16, 512, 64, 0).status);
    session.declined(attend(F32, 16, 1, 0), "f16 or bf16");
    session.declined(attend(F16, 40, 1, 0), "D is 40");
    session.declined(attend(F16, 528, 1, 0), "D is 528");
    session.declined(attend(F16, 16, 65, 0), "65 heads");
    let one_head = blank(F16, &[1, 1, 2, 2]);
    session.declined(attend(F16, 16, 2, one_head.id), "pseShift has shape");
    session.declined(attend(F16, 16, 2, one_head.view(&[1, 2, 2, 2], &[4, 0, 2, 1], 0)), "contiguous");
}

#[test]
fn a_list_owns_its_tensors() {
    let session = Session::start(&[]);
    let x = blank(F16, &[1]).id;
    ok(aclDestroyTensorList(aclCreateTensorList(&x, 1)));
    assert_eq!((count("live/tensors"), count("live/tensor_lists")), (0, 0));
    session.refused(aclDestroyTensor(x), 161002, "handle");
}
