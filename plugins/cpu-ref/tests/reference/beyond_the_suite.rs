//! Cases that upstream's `test-backend-ops` lacks, checked against each release's stock CPU backend.

use crate::ggml::{Ggml, Tensor, assert_close};
use ggml_plugin_sdk::Type;
use ggml_testkit::in_each_release;

const MAX: i32 = 0;
const MEAN: i32 = 1;

fn assert_agree(ggml: &Ggml, cases: &[(&str, Tensor)]) {
    let stock = ggml.stock();
    for &(name, node) in cases {
        assert_close(name, &ggml.compute(node), &ggml.compute_on(&stock, node));
    }
}

#[test]
fn windows_and_relative_positions_agree_with_the_stock_cpu() {
    in_each_release(|release| {
        let ggml = Ggml::new(release);
        let table = node!(ggml.cast(ggml.random(&[5, 7]), Type::F16.0));
        let [across, down] = [(); 2].map(|()| ggml.random(&[3, 4, 2, 5]));
        let cases = [
            ("WIN_PART", node!(ggml.win_part(ggml.random(&[3, 10, 7]), 4))),
            ("WIN_UNPART", node!(ggml.win_unpart(ggml.random(&[3, 4, 4, 6]), 10, 7, 4))),
            ("GET_REL_POS", node!(ggml.cast(node!(ggml.get_rel_pos(table, 4, 4)), Type::F32.0))),
            ("ADD_REL_POS", node!(ggml.add_rel_pos(ggml.random(&[9, 8, 5]), across, down))),
        ];
        assert_agree(&ggml, &cases);
    });
}

#[test]
fn the_gradients_of_patches_and_pools_agree_with_the_stock_cpu() {
    in_each_release(|release| {
        let ggml = Ggml::new(release);
        let patches_back = |kernel: &[i64], image: [i64; 4], is_2d: bool| {
            let (kernel, x) = (ggml.random(kernel), ggml.random(&image));
            let patches = node!(ggml.im2col(kernel, x, 2, 1, 1, 2, 1, 2, is_2d, Type::F32.0));
            let gradient = ggml.random(&unsafe { (*patches).ne });
            node!(ggml.im2col_back(gradient, kernel, image.as_ptr(), 2, 1, 1, 2, 1, 2, is_2d))
        };
        let pool_back = |op: i32| {
            // STEP leaves only 0 and 1, so the maximum of a window has ties.
            let x = node!(ggml.step(ggml.random(&[9, 7, 2, 2])));
            let pooled = node!(ggml.pool_2d(x, op, 3, 2, 2, 1, 1f32, 1f32));
            node!(ggml.pool_2d_back(ggml.random(&unsafe { (*pooled).ne }), x, op, 3, 2, 2, 1, 1f32, 1f32))
        };
        let cases = [
            ("IM2COL_BACK in two dimensions", patches_back(&[3, 2, 4, 1], [9, 8, 4, 2], true)),
            ("IM2COL_BACK in one", patches_back(&[3, 4, 1], [9, 4, 2, 1], false)),
            ("POOL_2D_BACK of maxima", pool_back(MAX)),
            ("POOL_2D_BACK of means", pool_back(MEAN)),
        ];
        assert_agree(&ggml, &cases);
    });
}

#[test]
fn operations_that_ggml_1_dropped_agree_with_the_stock_cpu() {
    ggml_testkit::in_releases(&ggml_testkit::RELEASES[..5], |release| {
        let ggml = Ggml::new(release);
        let x = ggml.random(&[7, 4, 2]);
        let cases = [
            ("ADD1", node!(ggml.add1(x, ggml.floats(&[0.25])))),
            ("DIAG_MASK_INF", node!(ggml.diag_mask_inf(x, 2))),
            ("DIAG_MASK_ZERO", node!(ggml.diag_mask_zero(x, 1))),
        ];
        assert_agree(&ggml, &cases);
    });
}

#[test]
fn adamw_updates_its_moments_as_the_stock_cpu_does() {
    in_each_release(|release| {
        let ggml = Ggml::new(release);
        let two_steps = |backend| {
            let [weights, first, second] =
                [[0.5, -2.0, 0.0], [0.1, 0.0, -0.3], [0.2, 0.0, 0.4]].map(|v| ggml.floats(&v));
            unsafe { ggml.function::<unsafe extern "C" fn(Tensor)>(c"ggml_set_param")(weights) };
            let settings = ggml.floats(&[0.1, 0.9, 0.99, 1e-8, 0.01, 10.0, 100.0]);
            let step = node!(ggml.opt_step_adamw(weights, ggml.floats(&[1.0, -0.5, 0.25]), first, second, settings));
            ggml.compute_on::<f32>(backend, step);
            [ggml.compute_on::<f32>(backend, step), ggml.read(first), ggml.read(second)].concat()
        };
        let stock = ggml.stock();
        assert_close("weights and moments", &two_steps(&ggml.reference), &two_steps(&stock));
    });
}

#[test]
fn values_halfway_between_two_q8_0_steps_round_as_on_the_stock_cpu() {
    in_each_release(|release| {
        let ggml = Ggml::new(release);
        // Block `b` has the maximum `b`, and its other values lie halfway between two quantization steps.
        let value = |block: i16, i: i16| f32::from(block) * if i == 0 { 1.0 } else { f32::from(16 * i - 257) / 254.0 };
        let values: Vec<_> = (0..64).flat_map(|block| (0..32).map(move |i| value(block, i))).collect();
        let encoded = node!(ggml.cast(ggml.floats(&values), Type::Q8_0.0));
        assert_eq!(ggml.compute::<u8>(encoded), ggml.compute_on::<u8>(&ggml.stock(), encoded));
    });
}
