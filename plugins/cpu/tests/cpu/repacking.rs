//! The repack buffer type, whose interleaved layout must stay invisible to applications.

use crate::matmul::REPACKED;
use crate::rig::{GROUP, Rig, Tensor, with_rig};
use ggml_plugin_sdk::Type;
use ggml_testkit::in_each_layout;

fn get(rig: &Rig, tensor: Tensor, offset: usize, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    unsafe { (rig.core.api().ggml_backend_tensor_get)(tensor, bytes.as_mut_ptr().cast(), offset, len) };
    bytes
}

#[test]
fn any_part_reads_back_as_it_was_written_in_each_layout() {
    in_each_layout(|release| {
        let (rig, mut rng) = (Rig::new(release), fastrand::Rng::with_seed(2));
        let api = rig.core.api();
        // The last two cases are not interleaved: one has a partial row group, and the other an unsupported type.
        let interleaved = REPACKED.into_iter().zip([2 * GROUP, 3 * GROUP, GROUP, GROUP]);
        for (ty, rows) in interleaved.chain([(Type::Q4_0, 9), (Type::Q8_0, GROUP)]) {
            let mut expected = vec![0; rig.info(ty).row_bytes(512 * rows * 2)];
            rng.fill(&mut expected);
            let tensor = rig.repacked(ty, &[512, rows, 2], &expected);
            let mut part = || {
                let start = rng.usize(..expected.len());
                (start, rng.usize(1..=expected.len() - start), rng.u8(..))
            };
            let parts: Vec<_> = (0..60).map(|_| part()).collect();
            for (round, (start, len, byte)) in parts.into_iter().enumerate() {
                let bytes = &mut expected[start..][..len];
                assert!(get(&rig, tensor, start, len) == bytes, "{ty}: {len} bytes at {start}");
                if round % 3 == 0 {
                    bytes.fill(byte);
                    unsafe { (api.ggml_backend_tensor_memset)(tensor, byte, start, len) };
                } else {
                    rng.fill(bytes);
                    unsafe { (api.ggml_backend_tensor_set)(tensor, bytes.as_ptr().cast(), start, len) };
                }
            }
            assert!(get(&rig, tensor, 0, expected.len()) == expected, "{ty}");
        }
    });
}

#[test]
fn only_matmuls_that_read_whole_groups_of_rows_are_supported_there() {
    with_rig(|rig| {
        let repacked = |ty, rows| rig.repacked(ty, &[256, rows], &rig.encode(ty, &rig.values(256 * rows)));
        let (input, index) = (rig.random(Type::F32, &[256]), rig.tensor(Type::I32, &[1], &[0]));
        for ty in REPACKED {
            assert!(rig.cpu.supports(node!(rig.mul_mat(repacked(ty, 16), input))));
            assert!(rig.cpu.supports(node!(
                rig.mul_mat(repacked(ty, 16), node!(rig.view_2d(input, 256i64, 0i64, 1024i64, 0i64)))
            )));
            assert!(!rig.cpu.supports(node!(rig.mul_mat(repacked(ty, 12), input))));
            assert!(!rig.cpu.supports(node!(rig.get_rows(repacked(ty, 16), index))));
        }
        assert!(!rig.cpu.supports(node!(rig.mul_mat(repacked(Type::Q2_K, 16), input))));
    });
}
