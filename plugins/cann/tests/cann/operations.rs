//! Each chip's operator limits, and cases that `test-backend-ops` does not cover. The stock CPU backend is the
//! reference.

use crate::rig::{CHIPS, on_stand_in};
use crate::samples;
use ggml_device_testkit::{Job, assert_close, assert_fusion_is_invisible, noise, stream_on};
use ggml_host::{Attention, Context, Glu, Result, Rope, RopeMode, SoftMax, Tensor, Type, Unary};

/// Upstream's tolerance for MUL_MAT. With quantized weights, the CPU backend quantizes the activations to 8 bits.
const MATMUL_TOLERANCE: f64 = 5e-4;
const EXACT: f64 = 1e-10;

fn matmul(context: &Context, ty: Type, weights: &[usize], input: &[usize]) -> Result<Tensor> {
    context.mul_mat(&context.tensor(ty, weights)?, &context.tensor(Type::F32, input)?)
}

/// Masked attention, for queries of `[head size, queries, heads]`. The mask is the first leaf.
fn attention(context: &Context, q @ [size, queries, _]: [usize; 3], [kv_heads, keys]: [usize; 2]) -> Result<Tensor> {
    let mask = context.tensor(Type::F16, &[keys, queries])?;
    let [k, v] = [(); 2].map(|()| context.tensor(Type::F16, &[size, keys, kv_heads]));
    context.flash_attention(&context.tensor(Type::F32, &q)?, &k?, &v?, Attention::new(1.0, Some(&mask)))
}

/// Requests F32 precision from a MUL_MAT node. `parameter` indexes `op_params`: 0 for the accumulator, 3 for the
/// activations.
fn in_f32(matmul: Tensor, parameter: usize) -> Tensor {
    // SAFETY: the handle keeps the tensor alive, and no graph that uses it is running.
    unsafe { (*matmul.as_raw()).op_params[parameter] = 10 };
    matmul
}

#[test]
fn each_chip_declines_what_its_limits_exclude() {
    on_stand_in(&CHIPS, |rig| {
        let context = Context::new(rig.core);
        let tensor = |ty, shape: &[usize]| context.tensor(ty, shape).unwrap();
        let of_depth = |ty, depth| matmul(&context, ty, &[depth, 2], &[depth]);
        let (both, neither, only_910b) = (true, false, !rig.is_310p());
        for (node, expected) in [
            (of_depth(Type::F32, 70_000), both),
            (of_depth(Type::F16, 32), both),
            (of_depth(Type::F16, 32).map(|node| in_f32(node, 0)), both),
            (of_depth(Type::F16, 32).map(|node| in_f32(node, 3)), only_910b),
            (of_depth(Type::BF16, 32), only_910b),
            (of_depth(Type::Q4_0, 32), only_910b),
            (of_depth(Type::Q8_0, 65_504), only_910b),
            (of_depth(Type::Q8_0, 65_536), neither),
            (of_depth(Type::Q4_K, 256), neither),
            (context.rms_norm(&tensor(Type::F32, &[8]), 0.0), both),
            (context.rms_norm(&tensor(Type::F32, &[7]), 0.0), only_910b),
            (context.cast(&tensor(Type::F32, &[32]), Type::Q8_0), neither),
            (context.unary(Unary::Gelu, &tensor(Type::F32, &[8])), both),
            (context.unary(Unary::Floor, &tensor(Type::F32, &[8])), only_910b),
            (context.unary(Unary::Round, &tensor(Type::F32, &[8])), neither),
            (attention(&context, [512, 1, 64], [1, 1]), only_910b),
            (attention(&context, [240, 1, 256], [4, 1]), only_910b),
            (attention(&context, [256, 1, 256], [4, 1]), neither),
            (attention(&context, [513, 1, 1], [1, 1]), neither),
            (attention(&context, [16, 1, 257], [257, 1]), neither),
            (attention(&context, [16, 1, 65], [1, 1]), neither),
        ] {
            let node = node.unwrap();
            assert_eq!(rig.npu(0).supports(&node).unwrap(), expected, "{node}");
        }
    });
}

#[test]
fn a_vocabulary_over_65535_takes_several_calls() {
    on_stand_in(&[""], |rig| {
        rig.compare(MATMUL_TOLERANCE, |context| matmul(context, Type::Q8_0, &[64, 151_936], &[64, 2]));
        assert_eq!(rig.count("calls/aclnnWeightQuantBatchMatmulV2"), 3);
        rig.compare(MATMUL_TOLERANCE, |context| matmul(context, Type::Q4_0, &[32, 65_536], &[32]));
    });
}

#[test]
fn a_matmul_on_a_view_of_quantized_weights_uses_the_right_scales() {
    on_stand_in(&[""], |rig| {
        for (ty, width) in [(Type::Q4_0, 96), (Type::Q4_0, 32), (Type::Q8_0, 96), (Type::Q8_0, 64)] {
            rig.compare(MATMUL_TOLERANCE, |context| {
                let weights = context.tensor(ty, &[96, 9])?;
                let [block, row, ..] = weights.strides();
                let part = context.view(&weights, &[width, 5], &[row], 3 * row + (96 - width) / 32 * block)?;
                context.mul_mat(&part, &context.tensor(Type::F32, &[width, 7])?)
            });
        }
    });
}

#[test]
fn a_matmul_with_f32_precision_does_not_overflow_f16() {
    on_stand_in(&[""], |rig| {
        for ty in [Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0] {
            rig.compare(MATMUL_TOLERANCE, |context| {
                let input = context.scale(&context.tensor(Type::F32, &[256, 4])?, 50_000.0, 0.0)?;
                Ok(in_f32(context.mul_mat(&context.tensor(ty, &[256, 16])?, &input)?, 0))
            });
        }
    });
}

#[test]
fn a_quantized_matmul_is_right_far_outside_the_range_of_f16() {
    on_stand_in(&[""], |rig| {
        for ty in [Type::Q8_0, Type::Q4_0] {
            let dense = |c: &Context| matmul(c, ty, &[256, 16], &[256, 4]);
            let one_token = |c: &Context| {
                let (weights, input) = (c.tensor(ty, &[256, 16, 2])?, c.tensor(Type::F32, &[256])?);
                c.mul_mat_id(&weights, &input, &c.tensor(Type::I32, &[2])?)
            };
            for build in [&dense as &dyn Fn(&Context) -> Result<Tensor>, &one_token] {
                // The CPU backend keeps the activations' scales in F16, so it is the reference only at ordinary sizes.
                let expected = Job::new(&rig.cpu, build).run(&stream_on(&rig.cpu));
                let (job, stream) = (Job::new(&rig.npu(0), build), stream_on(&rig.npu(0)));
                let input = &job.leaves[1];
                for factor in [1e-20, 3e4, 1e6, 1e30] {
                    let scaled: Vec<_> = noise(input.elements(), 1).iter().map(|value| value * factor).collect();
                    input.write(&scaled).unwrap();
                    let actual: Vec<_> = job.run(&stream).iter().map(|value| value / factor).collect();
                    assert_close(&actual, &expected, MATMUL_TOLERANCE);
                }
            }
        }
    });
}

#[test]
fn a_query_whose_keys_are_all_masked_gives_zeros() {
    on_stand_in(&[""], |rig| {
        let job = Job::new(&rig.npu(0), |context| attention(context, [16, 3, 2], [1, 2]));
        let hidden = f32::NEG_INFINITY;
        job.leaves[0].write_f32(&[0.0, hidden, hidden, hidden, hidden, -65_504.0]).unwrap();
        let results = job.run(&stream_on(&rig.npu(0)));
        let values = job.leaves[2].read_f32().unwrap();
        let (first, second) = values.split_at(16);
        assert_eq!(results, [first, first, &[0.0; 16], &[0.0; 16], second, second].concat());
    });
}

#[test]
#[ignore = "it computes attention over 67 million pairs of a query and a key"]
fn attention_with_a_large_mask_takes_several_calls() {
    on_stand_in(&[""], |rig| {
        rig.compare(MATMUL_TOLERANCE, |context| attention(context, [16, 1025, 256], [4, 256]));
        assert_eq!(rig.count("calls/aclnnFusedInferAttentionScoreV2"), 2);
    });
}

#[test]
fn an_add_and_its_norm_are_one_call_unless_that_is_switched_off() {
    on_stand_in(&[CHIPS[0], CHIPS[1], "GGML_CANN_OPERATOR_FUSION=off"], |rig| {
        rig.compare(EXACT, |c| samples::add_then_norm(c, &c.tensor(Type::F32, &[64, 3])?));
        let calls = ["AddRmsNorm", "Add", "RmsNorm"].map(|name| rig.count(&format!("calls/aclnn{name}")));
        assert_eq!(calls, if rig.setting.ends_with("off") { [0, 1, 1] } else { [1, 0, 0] });
    });
}

#[test]
fn fusion_changes_no_memory() {
    on_stand_in(&[""], |rig| {
        assert_fusion_is_invisible(&rig.npu(0), 0..40);
        assert!(rig.count("calls/aclnnAddRmsNorm") > 20);
    });
}

#[test]
fn rope_is_right_on_both_sides_of_the_operators_limits() {
    on_stand_in(&CHIPS, |rig| {
        use RopeMode::{Neox, Normal};
        let inside = [(Neox, [894, 1, 2, 1]), (Neox, [4, 999, 2, 2]), (Normal, [4, 333, 2, 3])];
        let outside = [(Neox, [896, 1, 2, 1]), (Neox, [4, 1000, 2, 1]), (Normal, [4, 500, 2, 2])];
        for (mode, shape) in inside.into_iter().chain(outside) {
            rig.compare(EXACT, |context| {
                let (x, positions) = (context.tensor(Type::F32, &shape)?, context.tensor(Type::I32, &[2])?);
                context.rope(&x, &positions, Rope::new(mode, shape[0]))
            });
        }
        assert_eq!(rig.count("calls/aclnnRotaryPositionEmbedding"), if rig.is_310p() { 0 } else { 3 });
    });
}

#[test]
fn operations_work_in_place() {
    on_stand_in(&CHIPS, |rig| {
        rig.compare(EXACT, |context| {
            let (in_place, x) = (context.in_place(), context.tensor(Type::F32, &[16, 2, 3])?);
            let x = in_place.mul(&x, &x)?;
            let x = in_place.add(&x, &context.tensor(Type::F32, &[4, 1, 3])?)?;
            let x = in_place.unary(Unary::Silu, &in_place.rms_norm(&in_place.scale(&x, 0.5, 0.25)?, 1e-6)?)?;
            let x = in_place.rope(&x, &context.tensor(Type::I32, &[3])?, Rope::new(RopeMode::Neox, 8))?;
            let x = in_place.soft_max(&x, SoftMax::new(2.0, Some(&context.tensor(Type::F16, &[16, 2])?)))?;
            context.glu_halves(Glu::Swiglu, &x, true)
        });
    });
}

#[test]
fn only_large_batches_are_worth_copying_weights_for() {
    on_stand_in(&["", "GGML_OP_OFFLOAD_MIN_BATCH=8"], |rig| {
        let (context, least) = (Context::new(rig.core), if rig.setting.is_empty() { 32 } else { 8 });
        let offloads =
            |rows| rig.npu(0).offloads(&matmul(&context, Type::F16, &[32, 4], &[32, rows]).unwrap()).unwrap();
        assert_eq!((offloads(least - 1), offloads(least)), (false, true));
        let offloads_experts = |tokens| {
            let input = context.tensor(Type::F32, &[32, 1, tokens]).unwrap();
            rig.npu(0).offloads(&samples::experts(&context, Type::F16, &input).unwrap()).unwrap()
        };
        assert_eq!((offloads_experts(least - 1), offloads_experts(least)), (false, true));
    });
}
