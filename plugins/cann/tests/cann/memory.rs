//! Buffers: transfers, repacking of quantized tensors, copies between devices, and the workspace pools.

use crate::rig::{POOLS, on_stand_in, tensor_on};
use ggml_device_testkit::{Job, assert_close, assert_ranges_read_back, bytes_of, pattern, stream_on};
use ggml_host::{Context, Error, Type};

const TYPES: [Type; 4] = [Type::Q4_0, Type::Q8_0, Type::F16, Type::Q4_1];

#[test]
fn any_range_of_a_tensor_or_its_view_reads_back_as_written() {
    on_stand_in(&[""], |rig| assert_ranges_read_back(&rig.npu(0), &TYPES, &[32, 64, 96], 256));
}

#[test]
fn a_tensor_larger_than_one_staging_piece_survives_the_trip() {
    on_stand_in(&[""], |rig| {
        let tensor = tensor_on(&rig.npu(0), Type::Q4_0, &[4096, 1100]);
        let data = pattern(tensor.bytes(), 1);
        tensor.write_bytes(0, &data).unwrap();
        assert!(bytes_of(&tensor) == data);
        assert_eq!(rig.count("calls/aclrtMemcpy"), 8, "two planes of two pieces, in each direction");
    });
}

#[test]
fn a_cleared_buffer_reads_as_its_value_in_every_type() {
    on_stand_in(&[""], |rig| {
        let context = Context::new(rig.core);
        let tensors = TYPES.map(|ty| context.tensor(ty, &[64, 3]).unwrap());
        let buffers = context.allocate(&rig.npu(0).buffer_type().unwrap()).unwrap();
        for value in [0, 0x5a] {
            buffers[0].clear(value).unwrap();
            tensors.iter().for_each(|tensor| assert_eq!(bytes_of(tensor), vec![value; tensor.bytes()], "{tensor}"));
        }
    });
}

#[test]
fn tensors_and_views_are_copied_within_and_between_devices() {
    on_stand_in(&["ACL_STANDIN_PEER=on", "ACL_STANDIN_PEER=off", "ACL_STANDIN_CHIP=310P"], |rig| {
        for (ty, (from, to)) in TYPES.into_iter().flat_map(|ty| [(0, 0), (0, 1), (1, 0)].map(|route| (ty, route))) {
            let context = Context::new(rig.core);
            let whole = context.tensor(ty, &[64, 5]).unwrap();
            let row = whole.strides()[1];
            let rows = context.view(&whole, &[64, 2], &[row], 2 * row).unwrap();
            context.allocate(&rig.npu(from).buffer_type().unwrap()).unwrap();
            let data = pattern(whole.bytes(), from);
            whole.write_bytes(0, &data).unwrap();
            for (source, expected) in [(&whole, &data[..]), (&rows, &data[2 * row..4 * row])] {
                let target = tensor_on(&rig.npu(to), ty, &source.shape());
                source.copy_to(&target).unwrap();
                assert_eq!(bytes_of(&target), expected, "{source} from {from} to {to}");
            }
        }
        let direct = (rig.counter("peer_copies"), rig.count("calls/aclrtDeviceEnablePeerAccess"));
        assert_eq!(direct, if rig.setting.ends_with("on") { (16, 2) } else { (0, 0) });
    });
}

#[test]
fn host_buffers_are_pinned_unless_that_is_switched_off() {
    on_stand_in(&["", "GGML_CANN_NO_PINNED=Yes"], |rig| {
        let pinned = rig.npu(1).host_buffer_type().unwrap();
        assert_eq!(pinned.is_some(), rig.setting.is_empty());
        let buffer = pinned.map(|pinned| pinned.allocate(100).unwrap());
        assert!(buffer.iter().all(|buffer| buffer.buffer_type().is_host()));
        assert_eq!(rig.count("live/host_memory"), u64::from(buffer.is_some()));
    });
}

#[test]
fn a_buffer_that_does_not_fit_is_refused_and_the_device_goes_on() {
    on_stand_in(&["ACL_STANDIN_MEMORY=16M"], |rig| {
        for size in [17 << 20, usize::MAX / 2] {
            assert!(matches!(rig.npu(0).buffer_type().unwrap().allocate(size), Err(Error::OutOfMemory { .. })));
            assert!(rig.last_error().unwrap().contains("out of memory: aclrtMalloc returned 207001"));
        }
        rig.compare(1e-12, |context| context.scale(&context.tensor(Type::F32, &[8])?, 2.0, 1.0));
    });
}

#[test]
fn the_pool_is_virtual_where_the_device_allows_and_the_user_does_not_object() {
    on_stand_in(
        &[POOLS[0], POOLS[1], "GGML_CANN_MEM_POOL=PRIO", "GGML_CANN_MEM_POOL=vmm ACL_STANDIN_VMM=off"],
        |rig| {
            rig.compare(1e-10, |context| context.rms_norm(&context.tensor(Type::F32, &[64, 3])?, 1e-5));
            let used = (rig.counter("virtual_bytes") > 0, rig.counter("best_fit_bytes") > 0);
            assert_eq!(used, (rig.setting == POOLS[0], rig.setting != POOLS[0]));
        },
    );
}

#[test]
fn a_full_device_gets_its_idle_workspaces_back_and_no_recording_outlives_them() {
    on_stand_in(&["GGML_CANN_ACL_GRAPH=on ACL_STANDIN_MEMORY=8M ACL_STANDIN_VMM=off"], |rig| {
        let (npu, stream) = (rig.npu(0), stream_on(&rig.npu(0)));
        // Each in-place norm needs a temporary as large as its tensor, and the device cannot hold both temporaries.
        let [small, large] = [384, 640].map(|rows| {
            Job::new(&npu, |context| context.in_place().rms_norm(&context.tensor(Type::F32, &[1024, rows])?, 0.0))
        });
        small.run(&stream);
        let expected = small.run(&stream);
        assert_eq!(rig.count("live/graphs"), 1);
        large.run(&stream);
        assert_eq!(rig.count("live/graphs"), 0);
        assert_close(&small.run(&stream), &expected, 1e-10);
    });
}
