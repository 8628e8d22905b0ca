//! Indices out of range fail the graph, and nodes that are not understood are declined.

use crate::ggml::{Ggml, NEWEST, NONE, Tensor};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::abi::sys::GGML_STATUS_FAILED;
use ggml_testkit::{Release, in_releases};

/// One node for each operation that takes indices. `index` is valid in `0..3`.
fn indexed_nodes(ggml: &Ggml, index: i32) -> [(&'static str, Tensor); 6] {
    let (ids, random) = (ggml.indices(&[index]), |shape: &[i64]| ggml.random(shape));
    let [x, dt, a, b] = [&[4, 2][..], &[2], &[1, 2], &[8]].map(random);
    [
        ("GET_ROWS", node!(ggml.get_rows(random(&[4, 3]), ids))),
        ("SET_ROWS", node!(ggml.set_rows(random(&[4, 3]), random(&[4]), ids))),
        ("GET_ROWS_BACK", node!(ggml.get_rows_back(random(&[4]), ids, random(&[4, 3])))),
        ("ADD_ID", node!(ggml.add_id(random(&[4]), random(&[4, 3]), ids))),
        ("MUL_MAT_ID", node!(ggml.mul_mat_id(random(&[4, 2, 3]), random(&[4]), ids))),
        ("SSM_SCAN", node!(ggml.ssm_scan(random(&[8, 4, 2, 3]), x, dt, a, b, b, ids, 1i64))),
    ]
}

#[test]
fn an_index_out_of_range_fails_its_graph_and_no_later_one() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let assert_fails = |name: &str, node, index: i32| {
            assert_eq!(ggml.try_compute(&ggml.reference, node), GGML_STATUS_FAILED, "{name}");
            let error = ggml.reference.diagnostics().last_error.unwrap();
            assert!(error.contains(&format!("index {index} is outside 0..3, in {name} ")), "{error}");
        };
        for index in [3, -2, i32::MAX, i32::MIN] {
            indexed_nodes(&ggml, index).into_iter().for_each(|(name, node)| assert_fails(name, node, index));
        }
        let (cache, mask) = (ggml.random(&[4, 3]), ggml.tensor(Type::F16, &[1], &[0u16]));
        let attend = |row| {
            node!(ggml.flash_attn_ext_rows(
                ggml.random(&[4]),
                cache,
                cache,
                mask,
                ggml.indices(&[row]),
                1f32,
                0f32,
                0f32
            ))
        };
        assert_fails("FLASH_ATTN_EXT", attend(3), 3);

        assert_eq!(ggml.compute::<f32>(attend(2)), ggml.read::<f32>(cache)[8..]);
        for (name, node) in indexed_nodes(&ggml, 2) {
            assert!(ggml.compute::<f32>(node).iter().all(|value| value.is_finite()), "{name}");
        }
    });
}

#[test]
fn set_rows_with_one_bad_index_writes_no_row() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let cache = ggml.tensor(Type::F32, &[2, 2], &[7f32; 4]);
        let node = node!(ggml.set_rows(cache, ggml.random(&[2, 2]), ggml.indices(&[0, 2])));
        assert_eq!(ggml.try_compute(&ggml.reference, node), GGML_STATUS_FAILED);
        assert_eq!(ggml.read::<f32>(cache), [7.0; 4]);
    });
}

#[test]
fn a_node_with_an_unknown_parameter_or_source_or_a_wrong_shape_is_declined() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let random = |shape: &[i64]| ggml.random(shape);
        let (square, per_token, per_head) = (random(&[4, 4]), random(&[4, 2, 3]), random(&[1, 2, 3]));
        let (kernel, image, state) = (random(&[3, 3, 2, 2]), random(&[6, 5, 2]), random(&[4, 4, 2]));
        let mut nodes = indexed_nodes(&ggml, 0).to_vec();
        nodes.extend([
            ("ACC", node!(ggml.acc(square, random(&[2, 2]), 16usize, 64usize, 64usize, 40usize))),
            ("CONV_2D", node!(ggml.conv_2d_direct(kernel, image, 1, 1, 0, 0, 1, 1))),
            ("CONV_TRANSPOSE_2D", node!(ggml.conv_transpose_2d_p0(kernel, image, 2))),
            ("DSV4_HC_PRE", node!(ggml.dsv4_hc_pre(per_token, random(&[2, 3])))),
            (
                "GATED_DELTA_NET",
                node!(ggml.gated_delta_net(per_token, per_token, per_token, per_head, per_head, state, 2i64)),
            ),
            ("OUT_PROD", node!(ggml.out_prod(square, square))),
            ("PAD_REFLECT_1D", node!(ggml.pad_reflect_1d(square, 1, 2))),
            ("SOLVE_TRI", node!(ggml.solve_tri(square, square, true, true, false))),
            ("TOP_K_MASK", node!(ggml.top_k_mask(random(&[4]), ggml.indices(&[1]), NONE, NONE, NONE))),
            ("WIN_PART", node!(ggml.win_part(image, 2))),
        ]);
        for (name, node) in nodes {
            let is_supported_with = |change: &dyn Fn(Tensor)| unsafe {
                let saved = ((*node).op_params, (*node).src, (*node).ne);
                change(node);
                let supported = ggml.reference.supports(node);
                ((*node).op_params, (*node).src, (*node).ne) = saved;
                supported
            };
            assert!(is_supported_with(&|_| {}), "{name}");
            assert!(!is_supported_with(&|node| unsafe { (*node).op_params[14] = 1 }), "{name}");
            assert!(!is_supported_with(&|node| unsafe { (*node).src[9] = square }), "{name}");
            assert!(!is_supported_with(&|node| unsafe { (*node).src[0] = NONE }), "{name}");
            assert!(!is_supported_with(&|node| unsafe { (*node).ne[0] += 1 }), "{name}");
        }
    });
}

#[test]
fn a_part_that_would_end_outside_its_tensor_is_declined() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let at = |offset: usize| node!(ggml.set_1d(ggml.random(&[8]), ggml.random(&[3]), offset));
        assert_eq!([20, 24, 18].map(|offset| ggml.reference.supports(at(offset))), [true, false, false]);
    });
}

/// None of the tested releases builds this form of the node, so the test imitates its documented shapes.
#[test]
fn delta_net_snapshots_that_a_larger_state_asks_for_are_declined() {
    in_releases(&[Release("0.9.7")], |release| {
        let ggml = Ggml::new(release);
        let (x, per_head) = (ggml.random(&[4, 2, 3]), ggml.random(&[1, 2, 3]));
        let node = node!(ggml.gated_delta_net(x, x, x, per_head, per_head, ggml.random(&[32])));
        assert!(ggml.reference.supports(node));
        unsafe {
            (*node).src[5] = ggml.random(&[32, 2]);
            (*node).ne[1] += 4;
        }
        assert!(!ggml.reference.supports(node));
    });
}
