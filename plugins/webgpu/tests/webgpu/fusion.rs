//! Tests which nodes are fused into one dispatch, and that fusion does not change results.

use crate::rig::{Rig, SOFTWARE, TIERS, with_plugin};
use ggml_device_testkit::{Job, assert_close, assert_fusion_is_invisible, stream_on};
use ggml_host::{Context, Glu, Result, Rope, RopeMode, SoftMax, SortOrder, Tensor, Type};
use ggml_testkit::{App, RELEASES, plugin, run, smollm2};

const WIDTH: usize = 256;
/// The NMSE bound of `test-backend-ops` for matmuls, where the CPU backend quantizes the activations to 8 bits.
const MATMUL_TOLERANCE: f64 = 5e-4;

fn normalized(c: &Context, x: &Tensor) -> Result<Tensor> {
    c.mul(&c.rms_norm(x, 1e-5)?, &c.tensor(Type::F32, &[WIDTH])?)
}

fn project(c: &Context, ty: Type, x: &Tensor) -> Result<Tensor> {
    c.mul_mat(&c.tensor(ty, &[WIDTH, WIDTH])?, x)
}

#[track_caller]
fn dispatches_for(rig: &Rig, tolerance: f64, build: impl Fn(&Context) -> Result<Tensor>) -> u64 {
    rig.count_dispatches(tolerance, |device| Job::with_reused_memory(device, &build))
}

#[test]
fn a_feed_forward_layer_is_two_dispatches() {
    with_plugin(&TIERS, |rig| {
        let dispatches = dispatches_for(rig, MATMUL_TOLERANCE, |c| {
            let x = c.tensor(Type::F32, &[WIDTH])?;
            let input = normalized(c, &x)?;
            let gated = c.glu(Glu::Swiglu, &project(c, Type::Q4_K, &input)?, &project(c, Type::Q4_K, &input)?)?;
            c.add(&project(c, Type::Q6_K, &gated)?, &x)
        });
        assert_eq!((dispatches, rig.counter("fused_nodes")), (2, 5));
    });
}

/// From three tokens on, activations that are not in int8 yet are quantized in a dispatch of their own.
#[test]
fn a_glu_quantizes_its_result_for_the_next_matvec() {
    with_plugin(&["GGML_WEBGPU_TIER=subgroup"], |rig| {
        for (width, rows, tokens, down, expected) in [
            (256, 4352, 1, Type::Q6_K, 2),
            (256, 96, 2, Type::Q4_0, 2),
            (1024, 4384, 3, Type::Q5_1, 3),
            (256, 512, 7, Type::Q4_K, 3),
            // A workgroup has too few of these long rows for a run of 16.
            (2048, 96, 3, Type::Q8_0, 4),
        ] {
            let dispatches = dispatches_for(rig, MATMUL_TOLERANCE, |c| {
                let x = c.rms_norm(&c.tensor(Type::F32, &[width, tokens])?, 1e-5)?;
                let x = c.mul(&x, &c.tensor(Type::F32, &[width])?)?;
                let [gate, up] = [(); 2].map(|()| c.mul_mat(&c.tensor(Type::Q4_K, &[width, rows])?, &x));
                c.mul_mat(&c.tensor(down, &[rows, 9])?, &c.glu(Glu::Swiglu, &gate?, &up?)?)
            });
            assert_eq!(dispatches, expected, "{width} by {rows}, {tokens} tokens");
        }
    });
}

/// The device refuses a shader that needs more workgroup memory than its tier has.
#[test]
fn a_small_batchs_feed_forward_layer_fits_in_the_least_workgroup_memory() {
    with_plugin(&TIERS[1..], |rig| {
        for (width, tokens) in [(256, 8), (1024, 3), (4096, 2)] {
            let dispatches = dispatches_for(rig, MATMUL_TOLERANCE, |c| {
                let x = c.mul(
                    &c.rms_norm(&c.tensor(Type::F32, &[width, tokens])?, 1e-5)?,
                    &c.tensor(Type::F32, &[width])?,
                )?;
                let [gate, up] = [(); 2].map(|()| c.mul_mat(&c.tensor(Type::IQ4_XS, &[width, 9])?, &x));
                c.glu(Glu::Swiglu, &gate?, &up?)
            });
            assert_eq!(dispatches, 1);
        }
    });
}

#[test]
fn a_norm_that_other_nodes_read_too_is_stored_by_its_matmul() {
    with_plugin(&TIERS, |rig| {
        let input = |c: &Context| normalized(c, &c.tensor(Type::F32, &[WIDTH, 2])?);
        let dispatches = dispatches_for(rig, 1e-9, |c| {
            let x = input(c)?;
            c.concat(&project(c, Type::F32, &x)?, &x, 0)
        });
        assert_eq!(dispatches, 2);
        // The matmul's weights are not there yet when it would start.
        let dispatches = dispatches_for(rig, 1e-9, |c| {
            let x = input(c)?;
            c.mul_mat(&x, &x)
        });
        assert_eq!(dispatches, 2);
    });
}

#[test]
fn keys_reach_their_cache_in_one_dispatch() {
    with_plugin(&TIERS, |rig| {
        for (mode, tokens) in [(RopeMode::Normal, 1), (RopeMode::Neox, 2), (RopeMode::Neox, 3)] {
            let dispatches = dispatches_for(rig, MATMUL_TOLERANCE, |c| {
                let keys = project(c, Type::Q8_0, &normalized(c, &c.tensor(Type::F32, &[WIDTH, tokens])?)?)?;
                let biased = c.reshape(&c.add(&keys, &c.tensor(Type::F32, &[WIDTH])?)?, &[64, 4, tokens])?;
                let rotated = c.rope(&biased, &c.tensor(Type::I32, &[tokens])?, Rope::new(mode, 64))?;
                let (cache, slots) = (c.tensor(Type::F16, &[WIDTH, 4])?, c.tensor(Type::I64, &[tokens])?);
                c.set_rows(&cache, &c.reshape(&rotated, &[WIDTH, tokens])?, &slots)
            });
            // With integer dot products, three tokens are first quantized in a dispatch of their own.
            assert_eq!(dispatches, if tokens == 3 && rig.setting == TIERS[0] { 2 } else { 1 });
        }
    });
}

/// Rows of 4,352 are longer than one workgroup of the quantizing kernel, and the two types pair their runs differently.
#[test]
fn a_small_batch_is_normalized_and_quantized_once_for_all_its_matmuls() {
    with_plugin(&[""], |rig| {
        for (width, tokens) in [(256, 3), (4352, 4), (512, 7)] {
            let dispatches = dispatches_for(rig, MATMUL_TOLERANCE, |c| {
                let x = c.scale(&c.tensor(Type::F32, &[width, tokens])?, 3.0, 1.0)?;
                let input = c.mul(&c.rms_norm(&x, 1e-5)?, &c.tensor(Type::F32, &[width])?)?;
                let [first, second] = [Type::Q4_K, Type::Q6_K].map(|ty| c.mul_mat(&c.tensor(ty, &[width, 9])?, &input));
                c.concat(&first?, &second?, 0)
            });
            // SCALE, the norm with the quantization, both matmuls, and CONCAT.
            assert_eq!(dispatches, 4);
        }
    });
}

#[test]
fn norm_rope_and_kv_cache_write_are_one_dispatch() {
    with_plugin(&[""], |rig| {
        let dispatches = dispatches_for(rig, 1e-7, |c| {
            let heads = normalized(c, &c.tensor(Type::F32, &[WIDTH, 2, 11])?)?;
            let rotated = c.rope(&heads, &c.tensor(Type::I32, &[11])?, Rope::new(RopeMode::Neox, 96))?;
            let (cache, slots) = (c.tensor(Type::F16, &[2 * WIDTH, 12])?, c.tensor(Type::I64, &[11])?);
            c.set_rows(&cache, &c.reshape(&rotated, &[2 * WIDTH, 11])?, &slots)
        });
        assert_eq!(dispatches, 1);
    });
}

#[test]
fn moe_expert_outputs_are_weighted_and_summed_in_one_dispatch() {
    with_plugin(&[""], |rig| {
        let moe_sum = |c: &Context, order: [usize; 3]| {
            let weighted = c.mul(&c.tensor(Type::F32, &[100, 3, 5])?, &c.tensor(Type::F32, &[1, 3, 5])?)?;
            let [_, expert, token, _] = weighted.strides();
            let [first, second, third] = order.map(|index| c.view(&weighted, &[100, 5], &[token], index * expert));
            c.add(&c.add(&c.add(&first?, &second?)?, &third?)?, &c.tensor(Type::F32, &[100, 5])?)
        };
        assert_eq!(dispatches_for(rig, 1e-12, |c| moe_sum(c, [0, 1, 2])), 1);
        assert_eq!(dispatches_for(rig, 1e-12, |c| moe_sum(c, [0, 1, 1])), 4);
    });
}

#[test]
fn one_tokens_experts_are_multiplied_weighted_and_summed_in_one_dispatch() {
    with_plugin(&TIERS, |rig| {
        for (ty, width) in [(Type::Q6_K, 512), (Type::MXFP4, 2880)] {
            let dispatches = dispatches_for(rig, MATMUL_TOLERANCE, |c| {
                let (experts, x) = (c.tensor(ty, &[width, 50, 4])?, c.tensor(Type::F32, &[width, 3])?);
                let results = c.mul_mat_id(&experts, &x, &c.tensor(Type::I32, &[3])?)?;
                let weighted = c.mul(&results, &c.tensor(Type::F32, &[1, 3])?)?;
                let [_, expert, token, _] = weighted.strides();
                let [first, second, third] =
                    [0, 1, 2].map(|index| c.view(&weighted, &[50, 1], &[token], index * expert));
                c.add(&c.add(&c.add(&first?, &second?)?, &third?)?, &c.tensor(Type::F32, &[50])?)
            });
            assert_eq!(dispatches, 1, "{ty}");
        }
    });
}

#[test]
fn moe_routing_is_one_dispatch() {
    with_plugin(&TIERS, |rig| {
        const USED: usize = 6;
        for (experts, tokens, soft_max, least_sum) in
            [(32, 1, true, Some(1e-4)), (300, 3, true, Some(0.5)), (8, 4, false, Some(1e-4)), (70, 2, true, None)]
        {
            let dispatches = dispatches_for(rig, 1e-10, |c| {
                let logits = c.tensor(Type::F32, &[experts, tokens])?;
                let scores = if soft_max { c.soft_max(&logits, SoftMax::new(2.0, None))? } else { logits };
                let order = c.argsort(&scores, SortOrder::Descending)?;
                let ids = c.view(&order, &[USED, tokens], &[order.strides()[1]], 0)?;
                let mut weights =
                    c.reshape(&c.get_rows(&c.reshape(&scores, &[1, experts, tokens])?, &ids)?, &[USED, tokens])?;
                if let Some(least) = least_sum {
                    weights = c.div(&weights, &c.clamp(&c.sum_rows(&weights)?, least, f32::INFINITY)?)?;
                }
                c.concat(&weights, &c.scale(&c.cast(&ids, Type::F32)?, 1.0 / experts as f32, 0.0)?, 0)
            });
            // The other three join the weights and the ids for the comparison.
            assert_eq!(dispatches, 4, "{experts} experts");
        }
    });
}

#[test]
fn fused_routing_stores_the_scores_that_are_read_again() {
    with_plugin(&TIERS, |rig| {
        let dispatches = dispatches_for(rig, 1e-10, |c| {
            let scores = c.tensor(Type::F32, &[16, 3])?;
            let order = c.argsort(&scores, SortOrder::Descending)?;
            let ids = c.view(&order, &[4, 3], &[order.strides()[1]], 0)?;
            let best = c.reshape(&c.get_rows(&c.reshape(&scores, &[1, 16, 3])?, &ids)?, &[4, 3])?;
            c.concat(&c.div(&best, &c.clamp(&c.sum_rows(&best)?, 1e-4, f32::INFINITY)?)?, &best, 0)
        });
        assert_eq!(dispatches, 2);
    });
}

/// ggml's allocator gives the second matmul the memory of the first one's residual, which is dead by then.
#[test]
fn a_residual_is_copied_before_another_matmul_of_its_dispatch_overwrites_it() {
    with_plugin(&[""], |rig| {
        let [actual, expected] = [&rig.gpu(), &rig.cpu].map(|device| {
            let job = Job::new(device, |c| {
                let (x, residual) = (c.tensor(Type::F32, &[WIDTH])?, c.tensor(Type::F32, &[WIDTH])?);
                let first = c.in_place().add(&project(c, Type::F32, &x)?, &residual)?;
                let second = project(c, Type::F32, &x)?;
                let shared = device.buffer_type()?.allocate(residual.bytes())?;
                [&residual, &second].into_iter().try_for_each(|tensor| tensor.place(&shared, 0))?;
                c.concat(&first, &second, 0)
            });
            job.run(&stream_on(device))
        });
        assert_close(&actual, &expected, 1e-9);
        // A race need not show in one run, so the copy is counted too: it, the fused matmuls and CONCAT.
        assert_eq!((rig.counter("fused_nodes"), rig.counter("dispatches")), (2, 3));
    });
}

#[test]
fn random_graphs_leave_the_same_memory_fused_as_node_by_node() {
    with_plugin(&[""], |rig| {
        assert_fusion_is_invisible(&rig.gpu(), 0..40);
        assert!(rig.counter("fused_nodes") > 150, "{}", rig.counter("fused_nodes"));
    });
}

#[test]
fn a_result_that_is_not_flagged_as_an_output_is_written_all_the_same() {
    with_plugin(&[""], |rig| {
        let [actual, expected] = [&rig.gpu(), &rig.cpu].map(|device| {
            let job = Job::new(device, |c| {
                c.add(
                    &project(c, Type::F32, &normalized(c, &c.tensor(Type::F32, &[WIDTH])?)?)?,
                    &c.tensor(Type::F32, &[WIDTH])?,
                )
            });
            // The stock CPU backend fuses the norm away unless its result is flagged as an output.
            let results: Vec<_> = job.graph.nodes().collect();
            let graph = if device == &rig.cpu { ggml_host::Graph::new(&results).unwrap() } else { job.graph.clone() };
            stream_on(device).compute(&graph).unwrap();
            Vec::from_iter(results.iter().map(|result| result.read_f32().unwrap()))
        });
        actual.iter().zip(&expected).for_each(|(actual, expected)| assert_close(actual, expected, 1e-9));
    });
}

/// The oldest supported llama.cpp reads the last norm's result without flagging it as an output.
#[test]
fn the_oldest_llama_cpp_gets_the_cpus_embedding() {
    let (release, model) = (RELEASES[0], smollm2("Q8_0"));
    let app = App::new(release, &[]).with_env(SOFTWARE, "1");
    app.compile(release, concat!(env!("CARGO_MANIFEST_DIR"), "/tests/webgpu/embedding.c").as_ref());

    let on_cpu = run(app.command("embedding").arg(&model)).success();
    let on_gpu = run(app.command("embedding").arg(&model).env("GGML_BACKEND_PATH", plugin("webgpu"))).success();
    assert!(on_gpu.counter("fused_nodes") > 300, "{on_gpu}");
    let [actual, expected] =
        [on_gpu, on_cpu].map(|it| Vec::from_iter(it.stdout.lines().map(|line| line.parse().unwrap())));
    assert_close(&actual, &expected, 0.01);
}
