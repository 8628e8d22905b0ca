//! Checks each matmul kernel against a naive matmul of the weights as ggml dequantizes them.

use crate::rig::{GROUP, Rig, Tensor, in_each_set, relative_error, with_rig};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::abi::sys::GGML_STATUS_FAILED;
use ggml_plugin_sdk::half::bf16;

#[rustfmt::skip]
const QUANTIZED: [Type; 21] = [
    Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::Q8_0, Type::Q2_K, Type::Q3_K, Type::Q4_K, Type::Q5_K, Type::Q6_K,
    Type::IQ4_NL, Type::IQ4_XS, Type::MXFP4, Type::NVFP4,
    Type::IQ1_S, Type::IQ1_M, Type::IQ2_XXS, Type::IQ2_XS, Type::IQ2_S, Type::IQ3_XXS, Type::IQ3_S,
];
/// The types that have no kernel of their own.
const DECODED: [Type; 5] = [Type::TQ1_0, Type::TQ2_0, Type::Q1_0, Type::Q2_0, Type::F8_E4M3];
const FLOATS: [Type; 3] = [Type::F32, Type::F16, Type::BF16];
pub const REPACKED: [Type; 4] = [Type::Q4_0, Type::Q4_K, Type::IQ4_NL, Type::MXFP4];

/// Each kernel, as its weight type and whether the weights are repacked.
fn kernels() -> impl Iterator<Item = (Type, bool)> {
    QUANTIZED.into_iter().chain(FLOATS).map(|ty| (ty, false)).chain(REPACKED.map(|ty| (ty, true)))
}

fn place(rig: &Rig, (ty, repacked): (Type, bool), shape: &[usize], bytes: &[u8]) -> Tensor {
    if repacked { rig.repacked(ty, shape, bytes) } else { rig.tensor(ty, shape, bytes) }
}

/// Activations that quantize to 8 bits without error, so that a quantized matmul can be checked as tightly as F32.
///
/// Each block has its own step, and one value of ±127 steps whose three neighbours in the same word are zero.
/// For BF16 weights they are also rounded to BF16, which some CPUs multiply in.
fn exact_activations(rig: &Rig, ty: Type, depth: usize, count: usize) -> Vec<f32> {
    let (mut values, mut rng) = (vec![0.0; depth * count], rig.rng.borrow_mut());
    for run in values.chunks_mut(depth).flat_map(|row| row.chunks_mut(32)) {
        let (step, largest) = (rng.f32() / 100.0 + 0.001, rng.usize(..run.len()));
        for (_, value) in run.iter_mut().enumerate().filter(|(index, _)| index / 4 != largest / 4) {
            *value = step * f32::from(rng.i8(-60..=60));
        }
        run[largest] = step * if rng.bool() { 127.0 } else { -127.0 };
    }
    if ty == Type::BF16 {
        values.iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32());
    }
    values
}

/// Checks one dot product. The tolerance is `share` times the sum of the magnitudes of its terms.
#[track_caller]
fn check_dot(actual: f32, weights: &[f32], input: &[f32], share: f64, what: impl std::fmt::Debug) {
    let (mut expected, mut size) = (0.0, 0.0);
    for index in 0..weights.len() {
        let term = weights[index] as f64 * input[index] as f64;
        (expected, size) = (expected + term, size + term.abs());
    }
    assert!((f64::from(actual) - expected).abs() <= share * size, "{what:?}: {actual}, not {expected}");
}

#[track_caller]
fn check_matmul(rig: &Rig, kernel: (Type, bool), bytes: &[u8], depth: usize, inputs: &[f32], share: f64) {
    let weights = rig.decode(kernel.0, bytes);
    let (rows, count) = (weights.len() / depth, inputs.len() / depth);
    let input = rig.tensor(Type::F32, &[depth, count], inputs);
    let results = rig.compute(node!(rig.mul_mat(place(rig, kernel, &[depth, rows], bytes), input)));
    for (index, &actual) in results.iter().enumerate() {
        let (row, input) = (index % rows, index / rows);
        let what = (kernel, [depth, rows, count], [row, input]);
        check_dot(actual, &weights[row * depth..][..depth], &inputs[input * depth..][..depth], share, what);
    }
}

#[test]
fn every_kernel_agrees_with_a_naive_matmul_at_the_edges_of_its_tiles() {
    in_each_set(|rig| {
        let (mut matmuls, lanes) = (0, rig.lanes());
        for kernel @ (ty, repacked) in kernels() {
            let depths = match rig.info(ty).block_len() {
                1 => [1, 7, 33, 256, 601],
                32 => [32, 96, 512, 544, 1120],
                64 => [64, 192, 512, 576, 1088],
                _ => [256, 256, 512, 768, 1280],
            };
            // Token counts on both sides of the switch from streaming to tiling, for quantized and float weights.
            let counts = (1..=18).chain(48..=55);
            let few = counts.map(|count| ([1, 7, 8, 9, 17, 24, 41][count % 7], depths[count % 5], count));
            let many = [(67, depths[4], 57), (280, depths[0], 3), (1030, depths[0], 50), (9, depths[1], 530)];
            // Those sizes test the loops that all formats share.
            let many = many.into_iter().take(if depths[0] < 256 || ty == Type::Q4_K { 4 } else { 2 });
            // An odd number of row groups, since repacked groups are read in pairs for one token.
            let paired = (7 * lanes, depths[4], 1);
            for (rows, depth, count) in few.chain(many).chain([paired]) {
                let rows = if repacked { usize::next_multiple_of(rows, lanes) } else { rows };
                let bytes = rig.weights(ty, rows * depth);
                rig.cpu.set_threads(1 + matmuls % 3);
                check_matmul(rig, kernel, &bytes, depth, &exact_activations(rig, ty, depth, count), 4e-6);
                matmuls += 1;
            }
        }
        assert_eq!([rig.cpu.counter("mul_mat"), rig.cpu.counter("handed_over")], [matmuls as u64, 0]);
        assert_eq!(rig.cpu.counter("repacked_products"), 4 * 31);
    });
}

#[test]
fn a_prompt_in_any_other_type_is_decoded_by_the_core_and_stays_on_our_threads() {
    in_each_set(|rig| {
        rig.cpu.set_threads(2);
        for ty in DECODED {
            for (rows, depth) in [(3, 256), (70, 768)] {
                let inputs = exact_activations(rig, ty, depth, 131);
                check_matmul(rig, (ty, false), &rig.weights(ty, rows * depth), depth, &inputs, 4e-6);
            }
        }
        assert_eq!([rig.cpu.counter("decoded_products"), rig.cpu.counter("handed_over")], [10, 0]);
    });
}

#[test]
fn every_prefetch_strategy_gives_the_same_bits_and_stays_in_the_matrix() {
    in_each_set(|rig| {
        let counters = ["fetched_near", "fetched_unaided", "fetched_chunks", "fetch_trials"];
        let counts = || counters.map(|name| rig.cpu.counter(name));
        for kernel @ (ty, repacked) in kernels().chain([(Type::TQ2_0, false)]) {
            // Use whole row groups: a partial group is copied first, so no kernel would read up to the guard page.
            let (depth, rows) = (if FLOATS.contains(&ty) { 1033 } else { 3072 }, 272);
            let bytes = rig.weights(ty, rows * depth);
            let whole = place(rig, kernel, &[depth, rows], &bytes);
            let mut cases = vec![(whole, 1, 1), (whole, 2, 7)];
            if !repacked {
                unsafe { (*whole).data = before_a_guard_page(&bytes) };
                let stride = bytes.len() / rows;
                cases.push((node!(rig.view_2d(whole, depth, 133i64, 2 * stride, stride)), 1, 2));
            }
            for (weights, threads, count) in cases {
                // The stock plugin's kernel is called for one token only.
                // Types with a codebook are streamed for one token only, too.
                let has_codebook = ["IQ1", "IQ2", "IQ3"].iter().any(|start| ty.to_string().starts_with(start));
                let count = if ty == Type::TQ2_0 || has_codebook { 1 } else { count };
                rig.cpu.set_threads(threads);
                let matmul = node!(rig.mul_mat(weights, rig.random(Type::F32, &[depth, count])));
                let (first, before) = (rig.compute(matmul), counts());
                // Three graphs time one strategy each, and a fourth records the last timing.
                (0..4).for_each(|_| assert_eq!(rig.compute(matmul), first, "{kernel:?}"));
                let [near, unaided, chunks, timed] = std::array::from_fn(|index| counts()[index] - before[index]);
                assert!(near > 0 && unaided > 0 && chunks > 0 && timed == 3, "{kernel:?}: {before:?}, {:?}", counts());
            }
        }
    });
}

/// Copies `bytes` to just before a guard page, so that reading past their end faults.
fn before_a_guard_page(bytes: &[u8]) -> *mut std::ffi::c_void {
    const GUARD: usize = 1 << 20;
    let len = bytes.len().next_multiple_of(GUARD);
    let pages = Box::leak(Box::new(memmap2::MmapMut::map_anon(len + GUARD).unwrap()));
    pages[len - bytes.len()..len].copy_from_slice(bytes);
    assert_eq!(unsafe { libc::mprotect(pages[len..].as_mut_ptr().cast(), GUARD, libc::PROT_NONE) }, 0);
    pages[len - bytes.len()..].as_mut_ptr().cast()
}

#[test]
fn the_largest_weights_times_the_largest_activations_do_not_overflow() {
    in_each_set(|rig| {
        for kernel @ (ty, _) in kernels().filter(|(ty, _)| QUANTIZED.contains(ty)) {
            let block_bytes = rig.info(ty).block_bytes();
            // Each row repeats one pair of bytes, except that its scales are moderate: F16 ones are 1 and 1/4.
            let (scales_at, scales): (_, &[u8]) = match ty {
                Type::Q4_1 | Type::Q5_1 | Type::Q4_K | Type::Q5_K => (0, &[0x00, 0x3C, 0x00, 0x34]),
                Type::Q2_K => (block_bytes - 4, &[0x00, 0x3C, 0x00, 0x34]),
                Type::Q3_K | Type::Q6_K => (block_bytes - 2, &[0x00, 0x3C]),
                Type::IQ1_M => (block_bytes - 1, &[0x3F]),
                Type::MXFP4 => (0, &[127]),
                Type::NVFP4 => (0, &[]),
                _ => (0, &[0x00, 0x3C]),
            };
            let pairs = [0x0000u16, 0xFFFF, 0x7F7F, 0x8080, 0x8181, 0x7F80, 0x807F, 0x00FF];
            let pairs = pairs.into_iter().chain([0x7777, 0x9999, 0xF7F7, 0xFF00, 0x5555, 0xAAAA, 0x0F0F, 0xF0F0]);
            let byte = |pair: u16, at: usize| {
                *scales.get((at % block_bytes).wrapping_sub(scales_at)).unwrap_or(&pair.to_le_bytes()[at % 2])
            };
            let row = |pair| (0..rig.info(ty).row_bytes(256)).map(move |at| byte(pair, at));
            let bytes: Vec<_> = pairs.flat_map(row).collect();
            // Every pattern of -1, 0 and 1 over four adjacent activations.
            let inputs = (0..81).flat_map(|signs| (0..256).map(move |at| (signs / 3i32.pow(at % 4) % 3 - 1) as f32));
            let inputs: Vec<_> = inputs.collect();
            for batch in [1, 3, 81].into_iter().flat_map(|count| inputs.chunks(256 * count)) {
                check_matmul(rig, kernel, &bytes, 256, batch, 0.01);
            }
        }
    });
}

#[test]
fn a_block_of_large_activations_gives_finite_and_right_results_in_every_type() {
    in_each_set(|rig| {
        for kernel @ (ty, _) in kernels().chain(DECODED.map(|ty| (ty, false))) {
            let bytes = rig.weights(ty, 512 * 32);
            // Token counts for both the streaming and the tiled kernels.
            for tokens in [1, 3, 20] {
                let mut inputs = rig.values(512 * tokens);
                // The sum of the first 32 activations exceeds 65504, the largest F16.
                inputs
                    .chunks_mut(512)
                    .flat_map(|row| &mut row[..32])
                    .for_each(|value| *value = 3000.0 + 1500.0 * *value);
                check_matmul(rig, kernel, &bytes, 512, &inputs, 0.01);
            }
        }
    });
}

#[test]
fn quantizing_activations_costs_about_what_8_bits_must() {
    in_each_set(|rig| {
        // Sums of three uniform values are nearly normally distributed.
        let inputs: Vec<f32> = rig.values(3 * 1024 * 16).chunks(3).map(|terms| terms.iter().sum()).collect();
        let input = rig.tensor(Type::F32, &[1024, 16], &inputs);
        for ty in QUANTIZED {
            let mut rounded = inputs.clone();
            for run in rounded.chunks_mut(32) {
                let step = run.iter().fold(0f32, |largest, value| largest.max(value.abs())) / 127.0;
                run.iter_mut().for_each(|value| *value = (*value / step).round() * step);
            }
            let bytes = rig.weights(ty, 1024 * 512);
            let exact = rig.tensor(Type::F32, &[1024, 512], &rig.decode(ty, &bytes));
            let results =
                [rig.tensor(ty, &[1024, 512], &bytes), exact].map(|weights| node!(rig.mul_mat(weights, input)));
            let error = relative_error(&rig.compute(results[0]), &rig.compute(results[1]));
            let ratio = error / relative_error(&rounded, &inputs);
            // In 16-bit sums, the guard against overflow with 8-bit weights costs half a bit on these activations.
            let is_guarded = matches!(ty, Type::Q8_0 | Type::IQ4_NL | Type::IQ4_XS)
                && ["avx2", "avx512"].contains(&&*rig.instruction_set());
            assert!(
                ratio < if is_guarded { 2.2 } else { 1.2 },
                "{ty}: {ratio} times the squared error of plain rounding"
            );
        }
    });
}

#[test]
fn zeros_and_tiny_activations_give_zeros_and_a_nan_is_not_lost() {
    in_each_set(|rig| {
        for kernel @ (ty, _) in kernels() {
            let weights = place(rig, kernel, &[256, GROUP], &rig.weights(ty, 256 * GROUP));
            let mut inputs = [[0.0; 256], [1e-42; 256], [1.0; 256], [1.0; 256], [1.0; 256]];
            (inputs[2][3], inputs[3][252], inputs[4][77]) = (f32::NAN, f32::NAN, f32::INFINITY);
            let results = rig.compute(node!(rig.mul_mat(weights, rig.tensor(Type::F32, &[256, 5], &inputs))));
            assert!(results[..2 * GROUP].iter().all(|result| result.abs() < 1e-37), "{kernel:?}: {results:?}");
            assert!(results[2 * GROUP..].iter().all(|result| !result.is_finite()), "{kernel:?}: {results:?}");
        }
    });
}

#[test]
fn each_token_is_routed_to_the_experts_that_its_ids_name() {
    in_each_set(|rig| {
        let (depth, rows, experts, used) = (256, GROUP, 5, 3);
        rig.cpu.set_threads(3);
        for kernel @ (ty, _) in kernels() {
            let bytes = rig.weights(ty, depth * rows * experts);
            let (weights, placed) = (rig.decode(ty, &bytes), place(rig, kernel, &[depth, rows, experts], &bytes));
            for (tokens, inputs_each) in [(1, 1), (1, used), (2, 1), (60, 1), (130, used)] {
                let ids: Vec<_> = (0..used * tokens).map(|_| rig.rng.borrow_mut().i32(-1..experts as i32)).collect();
                let inputs = exact_activations(rig, ty, depth, inputs_each * tokens);
                let input = rig.tensor(Type::F32, &[depth, inputs_each, tokens], &inputs);
                let matmul = node!(rig.mul_mat_id(placed, input, rig.tensor(Type::I32, &[used, tokens], &ids)));
                for (index, actual) in rig.compute(matmul).into_iter().enumerate() {
                    let (row, choice) = (index % rows, index / rows);
                    let input = &inputs[(choice / used * inputs_each + choice % inputs_each) * depth..][..depth];
                    // An id of -1 names no expert, and gives 0.
                    let weights = usize::try_from(ids[choice])
                        .map_or(&[][..], |expert| &weights[(expert * rows + row) * depth..][..depth]);
                    check_dot(actual, weights, input, 4e-6, (kernel, tokens, index));
                }
            }
        }
        assert_eq!([rig.cpu.counter("mul_mat_id"), rig.cpu.counter("handed_over")], [5 * kernels().count() as u64, 0]);
    });
}

#[test]
fn an_id_or_an_index_out_of_range_fails_the_graph_and_is_named() {
    with_rig(|rig| {
        let (table, input) = (rig.random(Type::Q8_0, &[32, 8, 2]), rig.random(Type::F32, &[32]));
        let ids = |ids: &[i32]| rig.tensor(Type::I32, &[ids.len()], ids);
        let nodes = [
            (node!(rig.mul_mat_id(table, input, ids(&[0, 2]))), "expert 2, and there are 2"),
            (node!(rig.mul_mat_id(table, input, ids(&[-7]))), "expert -7, and there are 2"),
            (node!(rig.get_rows(rig.random(Type::Q4_0, &[32, 8]), ids(&[8]))), "row 8, and there are 8"),
        ];
        for (node, message) in nodes {
            assert_eq!(rig.try_compute(&rig.cpu, node), GGML_STATUS_FAILED);
            let error = rig.cpu.diagnostics().last_error.unwrap();
            assert!(error.contains(message), "{error}");
        }
    });
}
