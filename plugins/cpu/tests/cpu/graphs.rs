//! Whole graphs: fusion, thread counts, and nodes that go to the fallback backend.

use crate::rig::{Backend, NEWEST, Rig, Tensor, in_each_set, relative_error, with_rig};
use ggml_backend_cpu::CpuBackend;
use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::{Type, entry_points};
use ggml_testkit::{App, in_releases};

/// A llama-style layer with 4 heads of 64, which attends to 700 earlier tokens.
fn layer(rig: &Rig, tokens: usize, gate: Type) -> Tensor {
    let matmul = |ty, rows, input: Tensor| {
        let depth = unsafe { (*input).ne[0] } as usize;
        let values: Vec<_> = rig.values(depth * rows).iter().map(|value| value / 8.0).collect();
        node!(rig.mul_mat(rig.tensor(ty, &[depth, rows], &rig.encode(ty, &values)), input))
    };
    // Imitate ggml's allocator, which reuses the memory of a result that has only one reader.
    let norm = |x: Tensor| node!(rig.mul_inplace(node!(rig.rms_norm(x, 1e-5f32)), rig.random(Type::F32, &[256])));
    let positions = rig.tensor(Type::I32, &[tokens], &Vec::from_iter(700..700 + tokens as i32));

    let x = rig.random(Type::F32, &[256, tokens]);
    let q = node!(rig.reshape_3d(matmul(Type::Q4_0, 256, norm(x)), 64i64, 4i64, tokens));
    let q = node!(rig.permute(node!(rig.rope(q, positions, 64, 0)), 0, 2, 1, 3));
    let [k, v] = [(); 2].map(|()| rig.random(Type::F16, &[64, 700, 2]));
    let attended = node!(rig.flash_attn_ext(q, k, v, rig.random(Type::F16, &[700, tokens]), 0.5f32, 0f32, 0f32));
    let x = node!(rig.add_inplace(matmul(Type::Q8_0, 256, node!(rig.reshape_2d(attended, 256i64, tokens))), x));
    let normed = norm(x);
    let [gate, up] = [(); 2].map(|()| matmul(gate, 256, normed));
    let down = matmul(Type::Q6_K, 256, node!(rig.swiglu_split(gate, up)));
    let result = node!(rig.scale(node!(rig.add_inplace(down, x)), 1f32));
    let result = node!(rig.scale(rig.reusing(gate, result), 1f32));
    rig.reusing(up, result)
}

/// The stock plugin quantizes activations too, so its error against the reference backend sets the tolerance.
#[track_caller]
fn check_against_reference(rig: &Rig, layer: Tensor, actual: &[f32]) {
    let reference = Backend::start(rig.core, entry_points::<ReferenceBackend>().init());
    let [expected, stock] =
        [reference, Backend::stock(rig.core, NEWEST)].map(|backend| rig.compute_on(&backend, layer));
    let (ours, stock) = (relative_error(actual, &expected), relative_error(&stock, &expected));
    assert!(ours < 1.5 * stock && stock < 1e-3, "{ours}, where stock has {stock}");
}

#[test]
fn a_fused_layer_agrees_with_the_reference_and_gives_the_same_bits_on_any_number_of_threads() {
    in_each_set(|rig| {
        for tokens in [1, 5, 37] {
            let (layer, fused) = (layer(rig, tokens, Type::Q4_K), rig.cpu.counter("fused_nodes"));
            rig.cpu.set_threads(1);
            let alone = rig.compute(layer);
            // Two norm MULs, two residual ADDs, and the up matmul with its GLU.
            assert_eq!(rig.cpu.counter("fused_nodes") - fused, 6);
            check_against_reference(rig, layer, &alone);
            for threads in [2, 3, 7, 16, 64] {
                rig.cpu.set_threads(threads);
                assert!(rig.compute(layer) == alone, "{tokens} tokens on {threads} threads");
            }
        }
        assert_eq!(rig.cpu.counter("handed_over"), 0);
    });
}

#[test]
fn activations_are_quantized_once_unless_they_change() {
    with_rig(|rig| {
        let (weights, input) = (rig.random(Type::Q4_0, &[64, 8]), rig.random(Type::F32, &[64, 3]));
        let matmul = |input: Tensor| node!(rig.mul_mat(weights, input));
        let once = rig.compute(matmul(input));
        let twice = node!(rig.add(matmul(input), matmul(input)));
        let four_times = rig.compute(node!(rig.add(twice, matmul(node!(rig.scale_inplace(input, 2f32))))));
        assert_eq!(four_times, once.iter().map(|value| 4.0 * value).collect::<Vec<_>>());
        assert_eq!(rig.cpu.counter("shared_inputs"), 1);
    });
}

#[test]
fn a_graph_with_a_foreign_node_runs_on_the_stock_plugins_threads_alone() {
    with_rig(|rig| {
        let layer = layer(rig, 20, Type::TQ2_0);
        rig.cpu.set_threads(3);
        check_against_reference(rig, layer, &rig.compute(layer));
        assert_eq!([rig.cpu.counter("handed_over"), rig.cpu.counter("borrowed_runs")], [2, 2]);
        for thread in std::fs::read_dir("/proc/self/task").unwrap() {
            let name = std::fs::read_to_string(thread.unwrap().path().join("comm")).unwrap_or_default();
            assert!(!name.starts_with("ggml-cpu-"), "a second pool has started");
        }
    });
}

#[test]
fn one_token_of_a_foreign_type_is_fused_and_stays_on_our_threads() {
    with_rig(|rig| {
        let layer = layer(rig, 1, Type::TQ2_0);
        let alone = rig.compute(layer);
        check_against_reference(rig, layer, &alone);
        let counters = ["stock_kernel_products", "fused_nodes", "handed_over", "borrowed_runs"];
        assert_eq!(counters.map(|name| rig.cpu.counter(name)), [2, 6, 0, 0]);
        rig.cpu.set_threads(5);
        assert!(rig.compute(layer) == alone);
    });
}

#[test]
fn linked_in_and_with_no_stock_plugin_it_hands_over_to_the_reference() {
    in_releases(&[NEWEST], |release| {
        let app = App::new(release, &[]);
        app.keep_cpu_plugins(&[]);
        let rig = &Rig::with_core(&app.path().join("libggml-base.so"));
        let linked = Backend::start(rig.core, entry_points::<CpuBackend>().init());
        let layer = node!(rig.elu(layer(rig, 40, Type::TQ2_0)));
        for backend in [&linked, &rig.cpu] {
            backend.set_threads(2);
            check_against_reference(rig, layer, &rig.compute_on(backend, layer));
            assert_eq!([backend.counter("handed_over"), backend.counter("decoded_products")], [1, 2]);
            assert!(backend.diagnostics().kernels.contains(&("other operations".into(), "CPU-ref".into())));
        }
    });
}

#[test]
fn an_infinite_value_spoils_only_the_queries_that_see_it() {
    in_each_set(|rig| {
        // 700 keys are split between tasks, and 40 are not.
        for keys in [40, 700] {
            let mask: Vec<_> =
                (0..2 * keys).map(|at| if at / keys == at % 2 { 0.0 } else { f32::NEG_INFINITY }).collect();
            let mask = rig.tensor(Type::F16, &[keys, 2], &rig.encode(Type::F16, &mask));
            let (q, [k, v]) = (rig.random(Type::F32, &[64, 2]), [(); 2].map(|()| rig.random(Type::F16, &[64, keys])));
            let attended = node!(rig.flash_attn_ext(q, k, v, mask, 0.125f32, 0f32, 0f32));
            let healthy = rig.compute(attended);
            rig.with_bytes(v, |bytes| bytes[15 * 128..][..2].copy_from_slice(&rig.encode(Type::F16, &[f32::INFINITY])));
            let spoiled = rig.compute(attended);
            assert!(
                relative_error(&spoiled[..64], &healthy[..64]) < 1e-12 && spoiled[64] == f32::INFINITY,
                "{spoiled:?}"
            );
        }
    });
}

#[test]
fn attention_with_large_queries_is_right_with_every_kv_cache_type() {
    in_each_set(|rig| {
        let reference = Backend::start(rig.core, entry_points::<ReferenceBackend>().init());
        for ty in [Type::F16, Type::BF16, Type::Q8_0, Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::IQ4_NL] {
            // The sum of 32 of them is past F16's 65504.
            let q =
                rig.tensor(Type::F32, &[64, 3], &Vec::from_iter(rig.values(64 * 3).iter().map(|x| 3000.0 + 500.0 * x)));
            let [k, v] = [(); 2].map(|()| rig.random(ty, &[64, 40]));
            let attended = node!(rig.flash_attn_ext(q, k, v, std::ptr::null_mut::<()>(), 1e-4f32, 0f32, 0f32));
            let error = relative_error(&rig.compute(attended), &rig.compute_on(&reference, attended));
            assert!(error < 5e-4, "{ty}: {error}");
        }
    });
}
