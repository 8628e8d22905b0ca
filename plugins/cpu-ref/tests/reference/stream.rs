//! Threads, the abort callback and the node counter.

use crate::ggml::{Ggml, NEWEST, NONE};
use ggml_plugin_sdk::abi::procs;
use ggml_plugin_sdk::abi::sys::GGML_STATUS_ABORTED;
use ggml_testkit::in_releases;
use std::ffi::c_void;

#[test]
fn results_are_the_same_bits_with_any_number_of_threads() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        // Each node is large enough to use several threads, and no size divides evenly into tasks.
        let random = |shape: &[i64]| ggml.random(shape);
        let (x, cache, per_head) = (random(&[96, 9, 211]), random(&[96, 77, 3]), random(&[1, 9, 211]));
        let (keys, decay) = (node!(ggml.l2_norm(x, 0f32)), node!(ggml.neg(node!(ggml.abs(per_head)))));
        let nodes = [
            node!(ggml.mul_mat(random(&[160, 333]), random(&[160, 37, 2]))),
            node!(ggml.flash_attn_ext(random(&[96, 45, 6]), cache, cache, NONE, 0.1f32, 0f32, 0f32)),
            node!(ggml.soft_max(node!(ggml.gelu(x)))),
            node!(ggml.rope(x, ggml.indices(&(0..211).collect::<Vec<_>>()), 64, 0)),
            node!(ggml.gated_delta_net(keys, keys, x, decay, node!(ggml.abs(per_head)), random(&[96, 96, 9]), 3i64)),
            node!(ggml.conv_2d_direct(random(&[3, 3, 7, 11]), random(&[53, 41, 7, 2]), 1, 1, 1, 1, 1, 1)),
            node!(ggml.conv_transpose_2d_p0(random(&[3, 3, 11, 7]), random(&[53, 41, 7]), 2)),
        ];
        let results = |threads| {
            ggml.reference.set_threads(threads);
            nodes.map(|node| ggml.compute::<u32>(node))
        };
        let alone = results(1);
        assert!(alone.iter().flatten().all(|&bits| f32::from_bits(bits).is_finite()));
        for threads in [2, 3, 26, 64] {
            assert!(results(threads) == alone, "with {threads} threads");
        }
    });
}

#[test]
fn the_abort_callback_stops_a_graph_between_nodes_and_only_computed_ones_count() {
    /// An abort callback that counts down, and aborts at zero.
    ///
    /// # Safety
    /// `calls_left` must point to an `i32` that nothing else accesses during the call.
    unsafe extern "C" fn stops_at_zero(calls_left: *mut c_void) -> bool {
        let calls_left = unsafe { &mut *calls_left.cast::<i32>() };
        *calls_left -= 1;
        *calls_left == 0
    }
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let (reference, x, mut calls_left) = (&ggml.reference, ggml.floats(&[1.0]), 3);
        let doubled_five_times = (0..5).fold(x, |x, _| node!(ggml.scale_inplace(x, 2f32)));
        let set_callback = unsafe { procs::SET_ABORT_CALLBACK.lookup(reference.reg) }.unwrap();
        unsafe { set_callback(reference.stream, Some(stops_at_zero), (&raw mut calls_left).cast()) };
        assert_eq!(ggml.try_compute(reference, doubled_five_times), GGML_STATUS_ABORTED);
        assert_eq!((ggml.read::<f32>(x), reference.diagnostics().counter("nodes")), (vec![4.0], Some(2)));

        assert_eq!(ggml.compute::<f32>(doubled_five_times), [128.0]);
        assert_eq!(reference.diagnostics().counter("nodes"), Some(7));
    });
}
