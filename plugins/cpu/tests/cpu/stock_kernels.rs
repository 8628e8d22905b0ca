//! Single-token matmuls that call the stock plugin's kernels on our threads, checked against the stock plugin itself.

use crate::rig::{Backend, NEWEST, Rig, Tensor, relative_error};
use ggml_plugin_sdk::Type;
use ggml_testkit::{RELEASES, in_releases};

/// The weight types that have no kernel in this plugin.
const TYPES: [Type; 2] = [Type::TQ1_0, Type::TQ2_0];

/// A block of Q1_0 or Q2_0 spans several activation blocks, and F8_E4M3 takes floating-point activations.
const NEWER_TYPES: [Type; 3] = [Type::Q1_0, Type::Q2_0, Type::F8_E4M3];

#[test]
fn stock_kernels_on_our_threads_match_the_stock_plugin_in_each_release() {
    in_releases(&RELEASES, |release| {
        let rig = &Rig::new(release);
        let stock = Backend::stock(rig.core, release);
        let mut matmuls = 0;
        let mut check = |result: Tensor, count: u64, what: &dyn std::fmt::Debug| {
            matmuls += count;
            rig.cpu.set_threads(1 + matmuls as i32 % 3);
            // Only the order of the sums differs.
            let error = relative_error(&rig.compute(result), &rig.compute_on(&stock, result));
            assert!(error < 1e-10, "{what:?}: {error}");
            assert_eq!([rig.cpu.counter("stock_kernel_products"), rig.cpu.counter("handed_over")], [matmuls, 0]);
        };
        for ty in TYPES.into_iter().chain(NEWER_TYPES.into_iter().filter(|_| release == NEWEST)) {
            let block = rig.info(ty).block_len();
            for (depth, rows) in [(block, 1), (1024, 8), (2048 + block, 13), (6144 - block, 17), (256, 530)] {
                let matmul = node!(rig.mul_mat(rig.random(ty, &[depth, rows]), rig.random(Type::F32, &[depth])));
                check(matmul, 1, &(ty, depth, rows));
            }
            let weights = rig.random(ty, &[1280, 9, 3]);
            check(node!(rig.mul_mat(weights, rig.random(Type::F32, &[1280, 1, 6, 2]))), 1, &(ty, "shared"));
            for inputs in [1, 2] {
                let (input, ids) = (rig.random(Type::F32, &[1280, inputs]), rig.tensor(Type::I32, &[2], &[2, 0]));
                check(node!(rig.mul_mat_id(weights, input, ids)), 1, &(ty, "experts", inputs));
            }
        }

        // The same activations in two quantized types, which share one workspace slot.
        if release == NEWEST {
            let (input, shared) = (rig.random(Type::F32, &[512]), rig.cpu.counter("shared_inputs"));
            let types = [Type::TQ1_0, Type::TQ2_0, Type::Q1_0, Type::Q2_0];
            let each = types.map(|ty| node!(rig.mul_mat(rig.random(ty, &[512, 16]), input)));
            check(each.into_iter().reduce(|sum, matmul| node!(rig.add(sum, matmul))).unwrap(), 4, &"one input");
            assert_eq!(rig.cpu.counter("shared_inputs") - shared, 2);
        }
    });
}
