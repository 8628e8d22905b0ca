//! Fusion leaves the same memory as computing node by node.

use crate::rig::{NEWEST, Rig, with_rig};
use ggml_device_testkit::assert_fusion_is_invisible;
use ggml_plugin_sdk::Type;
use ggml_testkit::{RELEASES, in_releases};

#[test]
fn random_graphs_leave_the_same_memory_fused_as_node_by_node() {
    in_releases(&[RELEASES[0], NEWEST], |release| {
        let rig = Rig::new(release);
        let backend = unsafe { ggml_host::Backend::from_raw(rig.core, rig.cpu.reg) }.unwrap();
        assert_fusion_is_invisible(&backend.devices().unwrap()[0], 0..300);
        assert!(rig.cpu.counter("fused_nodes") > 1000, "{}", rig.cpu.counter("fused_nodes"));
    });
}

#[test]
fn a_result_that_is_not_flagged_as_an_output_is_written_all_the_same() {
    with_rig(|rig| {
        let (ones, bias) = (rig.tensor(Type::F32, &[64, 64], &[1f32; 64 * 64]), rig.random(Type::F32, &[64]));
        let [matmul, normalized] = [node!(rig.mul_mat(ones, ones)), node!(rig.rms_norm(ones, 0f32))];
        rig.compute(node!(rig.add(node!(rig.add(matmul, bias)), node!(rig.mul(normalized, bias)))));
        assert_eq!((rig.read(matmul), rig.read(normalized)), (vec![64.0; 64 * 64], vec![1.0; 64 * 64]));
    });
}

#[test]
fn the_stock_switch_turns_fusion_off() {
    let settings = ["0", "1"];
    ggml_testkit::in_child(&settings, |index| {
        unsafe { std::env::set_var("GGML_CPU_DISABLE_FUSION", settings[index]) };
        let rig = &Rig::new(NEWEST);
        let (weights, input) = (rig.random(Type::Q8_0, &[64, 64]), rig.random(Type::F32, &[64, 3]));
        rig.compute(node!(rig.add_inplace(node!(rig.mul_mat(weights, input)), input)));
        assert_eq!(rig.cpu.counter("fused_nodes"), u64::from(settings[index] == "0"));
    });
}
