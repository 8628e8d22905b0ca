//! Results that are known exactly: in every type, with any strides, and where F32 sums would lose precision.

use crate::ggml::{Ggml, NEWEST, NONE, Tensor};
use ggml_plugin_sdk::half::f16;
use ggml_plugin_sdk::{Type, TypeInfo};
use ggml_testkit::in_releases;

#[test]
fn sums_keep_what_f32_would_cancel() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let (x, ones) = (ggml.floats(&[1e9, 1.0, -1e9, 2.0]), ggml.floats(&[1.0; 4]));
        let as_column = |row| node!(ggml.reshape_2d(row, 1i64, 4i64));
        let sums = [
            node!(ggml.sum(x)),
            node!(ggml.sum_rows(x)),
            node!(ggml.mul_mat(x, ones)),
            node!(ggml.out_prod(as_column(x), as_column(ones))),
            node!(ggml.conv_2d_direct(ones, x, 1, 1, 0, 0, 1, 1)),
            node!(ggml.ssm_conv(x, ones)),
            node!(ggml.repeat_back(x, ggml.floats(&[0.0]))),
        ];
        assert_eq!(sums.map(|sum| ggml.compute::<f32>(sum)[0]), [3.0; 7]);
        assert_eq!(ggml.compute::<f32>(node!(ggml.cumsum(x)))[3], 3.0);
    });
}

#[test]
fn wide_types_keep_the_bits_that_f32_lacks() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let large = ggml.indices(&[i32::MAX - 2, 16_777_217]);
        assert_eq!(ggml.compute::<i32>(node!(ggml.add(large, ggml.indices(&[1])))), [i32::MAX - 1, 16_777_218]);
        assert_eq!(ggml.compute::<i32>(node!(ggml.roll(large, 1, 0, 0, 0))), [16_777_217, i32::MAX - 2]);
        let third = ggml.tensor(Type::F64, &[1], &[1.0f64 / 3.0]);
        assert_eq!(ggml.compute::<f64>(node!(ggml.sqr(third))), [(1.0f64 / 3.0).powi(2)]);
        let widest = ggml.tensor(Type::I64, &[1], &[i64::MAX - 1]);
        assert_eq!(ggml.compute::<i64>(node!(ggml.concat(widest, widest, 0))), [i64::MAX - 1; 2]);
    });
}

#[test]
fn any_operation_reads_each_type_that_the_core_can_decode() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let infos = Type::KNOWN.iter().map(|&ty| unsafe { TypeInfo::new(ggml.core, ty) });
        let infos: Vec<_> = infos.filter(|info| info.can_decode() && info.can_encode()).collect();
        assert!(infos.len() > 20, "{infos:?}");
        for info in infos {
            let (mut blocks, mut decoded) = (vec![0u32; info.row_bytes(1024) / 4], vec![0.0; 1024]);
            info.encode(&ggml.read(ggml.random(&[1024])), bytemuck::cast_slice_mut(&mut blocks));
            info.decode(bytemuck::cast_slice(&blocks), &mut decoded);
            let (x, other) = (ggml.random(&[256, 4]), ggml.random(&[256, 4]));
            let results = |operand: Tensor| {
                let nodes = [
                    node!(ggml.div(x, node!(ggml.exp(node!(ggml.add(other, operand)))))),
                    node!(ggml.mul_mat(x, operand)),
                    node!(ggml.mul_mat(operand, x)),
                    node!(ggml.flash_attn_ext(x, operand, operand, NONE, 0.1f32, 0f32, 0f32)),
                    node!(ggml.pool_1d(operand, 1, 3, 2, 1)),
                ];
                nodes.map(|node| ggml.compute::<u32>(node))
            };
            let encoded = ggml.tensor(info.ty(), &[256, 4], &blocks);
            assert!(results(encoded) == results(ggml.tensor(Type::F32, &[256, 4], &decoded)), "{info:?}");
        }
    });
}

#[test]
fn a_transposed_source_gives_what_its_contiguous_copy_gives() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let (other, positions) = (ggml.random(&[8, 6, 3]), ggml.indices(&[5, 0, 900]));
        let nodes = |x: Tensor| {
            [
                node!(ggml.sub(other, x)),
                node!(ggml.sin(x)),
                node!(ggml.rms_norm(x, 1e-5f32)),
                node!(ggml.group_norm(x, 2, 1e-5f32)),
                node!(ggml.mul_mat(other, x)),
                node!(ggml.flash_attn_ext(x, x, x, NONE, 1f32, 0f32, 0f32)),
                node!(ggml.rope(x, positions, 8, 2)),
                node!(ggml.argsort(x, 1)),
                node!(ggml.cumsum(x)),
                node!(ggml.concat(x, other, 0)),
                node!(ggml.pad(x, 1, 2, 0, 0)),
                node!(ggml.pool_2d(x, 0, 2, 2, 1, 1, 0f32, 0f32)),
                node!(ggml.conv_2d_direct(x, x, 1, 1, 1, 1, 1, 1)),
                node!(ggml.silu_back(x, other)),
            ]
        };
        let transposed = node!(ggml.permute(ggml.random(&[3, 8, 6]), 2, 0, 1, 3));
        for (number, (strided, plain)) in
            nodes(transposed).into_iter().zip(nodes(node!(ggml.cont(transposed)))).enumerate()
        {
            assert_eq!(ggml.compute::<u32>(strided), ggml.compute::<u32>(plain), "node {number}");
        }
    });
}

#[test]
fn a_result_on_top_of_a_source_is_computed_from_the_old_values() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let x = ggml.tensor(Type::F32, &[2, 2], &[1f32, 2.0, 3.0, 4.0]);
        assert_eq!(ggml.compute::<f32>(node!(ggml.add_inplace(x, node!(ggml.transpose(x))))), [2.0, 5.0, 5.0, 8.0]);
    });
}

#[test]
fn attention_never_reads_what_is_masked_and_gives_zeros_when_all_is() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let cache = ggml.tensor(Type::F32, &[2, 2], &[3f32, 4.0, f32::NAN, f32::INFINITY]);
        let mask =
            ggml.tensor(Type::F16, &[2, 2], &[f16::ZERO, f16::NEG_INFINITY, f16::NEG_INFINITY, f16::NEG_INFINITY]);
        let attention = node!(ggml.flash_attn_ext(ggml.random(&[2, 2]), cache, cache, mask, 1f32, 0f32, 0f32));
        assert_eq!(ggml.compute::<f32>(attention), [3.0, 4.0, 0.0, 0.0]);
    });
}

#[test]
fn equal_elements_sort_in_their_order_and_the_last_is_the_largest() {
    in_releases(&[NEWEST], |release| {
        let ggml = Ggml::new(release);
        let x = ggml.floats(&[1.0, 0.0, 1.0, -0.0, -1.0]);
        assert_eq!(ggml.compute::<i32>(node!(ggml.argsort(x, 0))), [4, 1, 3, 0, 2]);
        assert_eq!(ggml.compute::<i32>(node!(ggml.argsort(x, 1))), [0, 2, 1, 3, 4]);
        assert_eq!(ggml.compute::<i32>(node!(ggml.top_k(x, 3))), [0, 2, 1]);
        assert_eq!(ggml.compute::<i32>(node!(ggml.argmax(x))), [2]);
    });
}
