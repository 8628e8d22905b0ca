//! What upstream's suite does not reach in the small operations: extreme arguments, sizes that leave partial vectors,
//! blocks and tiles, and many threads.

use crate::rig::{Backend, Rig, Tensor, in_each_set, relative_error};
use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::abi::sys::GGML_STATUS_FAILED;
use ggml_plugin_sdk::{Type, entry_points};

fn reference(rig: &Rig) -> Backend {
    Backend::start(rig.core, entry_points::<ReferenceBackend>().init())
}

/// Checks a result against the reference backend, and that it has the same bits on several threads.
#[track_caller]
fn check(rig: &Rig, result: Tensor, max_error: f64) {
    let expected = rig.compute_on(&reference(rig), result);
    let [alone, shared] = [1, 5].map(|threads| {
        rig.cpu.set_threads(threads);
        rig.compute(result)
    });
    let (error, shape) = (relative_error(&alone, &expected), unsafe { (*result).ne });
    assert!(error <= max_error && alone == shared, "{shape:?}: {error}");
    assert_eq!(rig.cpu.counter("handed_over"), 0);
}

/// A random tensor of this shape, whose dimensions lie in memory in a random order.
fn permuted(rig: &Rig, shape: [usize; 4]) -> Tensor {
    let mut order = [0, 1, 2, 3];
    rig.rng.borrow_mut().shuffle(&mut order);
    let [a, b, c, d] = order.map(|dim| dim as i32);
    node!(rig.permute(rig.random(Type::F32, &order.map(|dim| shape[dim])), a, b, c, d))
}

#[test]
fn functions_keep_their_relative_accuracy_from_tiny_to_huge_arguments() {
    in_each_set(|rig| {
        let sizes = (-800..320).map(|step| (step as f32 / 40.0).exp2()).chain([0.0, 88.7, 1e30, f32::INFINITY]);
        let arguments: Vec<_> = sizes.flat_map(|size| [size, -size]).collect();
        let x = rig.tensor(Type::F32, &[arguments.len()], &arguments);
        // The last number is an absolute error that is also allowed. ggml's own GELU cancels to that much below zero.
        for (name, result, slack) in [
            ("tanh", node!(rig.tanh(x)), 0.0),
            ("exp", node!(rig.exp(x)), f32::MIN_POSITIVE),
            ("softplus", node!(rig.softplus(x)), f32::MIN_POSITIVE),
            ("gelu_erf", node!(rig.gelu_erf(x)), 3e-7),
        ] {
            let (ours, expected) = (rig.compute(result), rig.compute_on(&reference(rig), result));
            for ((x, ours), expected) in arguments.iter().zip(ours).zip(expected) {
                // The reference multiplies minus infinity by zero in GELU, whose limit is zero.
                let expected = if expected.is_nan() { 0.0 } else { expected };
                let is_close = ours == expected || ((ours - expected).abs() - slack) / expected.abs() <= 1e-6;
                assert!(is_close, "{name}({x}) is {expected}, not {ours}");
            }
        }
        assert_eq!(rig.cpu.counter("handed_over"), 0);
    });
}

#[test]
fn elements_are_rearranged_exactly_from_any_layout() {
    in_each_set(|rig| {
        for _ in 0..60 {
            let mut shape = [1, 1, 1, 1].map(|_| rig.rng.borrow_mut().usize(1..4));
            let [long, longer, dim] = [(); 3].map(|()| rig.rng.borrow_mut().usize(..4));
            (shape[long], shape[longer]) = (67, 131);
            let (x, mut other) = (permuted(rig, shape), shape);
            other[dim] = 3;
            let [a, b, c, d] = shape.map(|length| length as i64);
            check(rig, node!(rig.cont(x)), 0.0);
            check(rig, node!(rig.cont_2d(x, a * b, c * d)), 0.0);
            check(rig, node!(rig.cast(node!(rig.cast(x, Type::F16.0)), Type::F32.0)), 0.0);
            check(rig, node!(rig.concat(x, permuted(rig, other), dim as i32)), 0.0);
            check(rig, node!(rig.repeat_4d(x, 2 * a, b, c, 2 * d)), 0.0);
            check(rig, node!(rig.pad_ext(x, 1, 2, 0, 1, 1, 0, 0, 0)), 0.0);
        }
    });
}

#[test]
fn long_rows_are_divided_between_threads() {
    in_each_set(|rig| {
        let width = 3 * 7168;
        let (x, indices) = (rig.random(Type::F32, &[width, 2]), rig.tensor(Type::I32, &[2], &[2, 0]));
        for ty in [Type::F32, Type::F16, Type::Q8_0, Type::Q6_K] {
            check(rig, node!(rig.get_rows(rig.random(ty, &[width, 3]), indices)), 0.0);
        }
        for period in [1, 7, width / 3, width] {
            check(rig, node!(rig.mul(x, rig.random(Type::F32, &[period]))), 0.0);
        }
        check(rig, node!(rig.neg(x)), 0.0);
        check(rig, node!(rig.fill(x, 3f32)), 0.0);
        check(rig, node!(rig.reglu_swapped(x)), 0.0);
    });
}

#[test]
fn the_convolution_handles_partial_tiles() {
    in_each_set(|rig| {
        for [taps, channels, tokens] in [[4, 200, 1], [3, 77, 1], [4, 131, 70], [9, 19, 130], [2, 3, 5]] {
            let x = rig.random(Type::F32, &[tokens + taps - 1, channels, 2]);
            check(rig, node!(rig.ssm_conv(x, rig.random(Type::F32, &[taps, channels]))), 1e-13);
        }
    });
}

#[test]
fn the_delta_rule_handles_partial_blocks_shared_heads_and_snapshots() {
    in_each_set(|rig| {
        for [width, gates, tokens, snapshots] in [[128, 1, 1, 1], [128, 128, 9, 1], [75, 1, 3, 3], [5, 5, 20, 4]] {
            let per_token = |width, heads| rig.random(Type::F32, &[width, heads, tokens, 2]);
            let [q, k] = [(); 2].map(|()| node!(rig.l2_norm(per_token(width, 2), 1e-6f32)));
            let gate = node!(rig.scale_bias(per_token(gates, 4), 0.2f32, -0.2f32));
            let (v, beta, state) = (per_token(width, 4), per_token(1, 4), rig.random(Type::F32, &[width, width, 4, 2]));
            check(rig, node!(rig.gated_delta_net(q, k, v, gate, beta, state, snapshots)), 1e-12);
        }
    });
}

/// SSM_SCAN over two sequences, which start from `ids` of three stored states. It has two groups of heads.
fn scan(rig: &Rig, [len, rates, width, heads, snapshots]: [usize; 5], ids: [i32; 2]) -> Tensor {
    let (random, tokens) = (|shape: &[usize]| rig.random(Type::F32, shape), 6);
    let (states, x) = (random(&[len, width, heads, 3]), random(&[width, heads, tokens, 2]));
    let (dt, a) = (random(&[heads, tokens, 2]), node!(rig.scale_bias(random(&[rates, heads]), 1f32, -1f32)));
    let [b, c] = [(); 2].map(|()| random(&[len, 2, tokens, 2]));
    node!(rig.ssm_scan(states, x, dt, a, b, c, rig.tensor(Type::I32, &[2], &ids), snapshots))
}

#[test]
fn the_scan_handles_both_kinds_of_mamba_and_refuses_a_state_that_does_not_exist() {
    in_each_set(|rig| {
        for sizes in [[16, 16, 1, 150, 1], [19, 1, 1, 6, 1], [128, 1, 70, 4, 3], [21, 21, 3, 2, 1]] {
            check(rig, scan(rig, sizes, [2, 0]), 1e-12);
        }
        assert_eq!(rig.try_compute(&rig.cpu, scan(rig, [16, 1, 4, 2, 1], [0, 3])), GGML_STATUS_FAILED);
        let error = format!("{:?}", rig.cpu.diagnostics().last_error);
        assert!(error.contains("asked for state 3, and there are 3"), "{error}");
    });
}
