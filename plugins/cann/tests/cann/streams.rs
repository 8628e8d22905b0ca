//! Asynchronous work, events and threads. The stand-in defers all work until a synchronize call needs it, and reports
//! every race, so a missing wait fails these tests.

use crate::rig::{CAPTURE, on_stand_in, tensor_on};
use ggml_device_testkit::{Job, assert_close, noise, stream_on};
use ggml_host::{Context, Device, Type};

const LEN: usize = 64;

fn doubling(device: &Device) -> Job {
    Job::new(device, |context| context.scale(&context.tensor(Type::F32, &[LEN])?, 2.0, 0.0))
}

fn times(factor: f32) -> Vec<f32> {
    noise(LEN, 0).into_iter().map(|value| value * factor).collect()
}

#[test]
fn transfers_with_pinned_memory_are_queued_and_done_when_an_event_is_reached() {
    on_stand_in(&[""], |rig| {
        let (npu, api) = (rig.npu(1), rig.core.api());
        let (stream, event, job) = (npu.stream().unwrap(), npu.event().unwrap(), doubling(&npu));
        event.synchronize().unwrap();
        let pinned = npu.host_buffer_type().unwrap().unwrap().allocate(8 * LEN).unwrap();
        for value in [3.0, 5.0, 7.0] {
            // SAFETY: the pinned buffer holds two arrays of `LEN` floats, the size of each tensor. The host writes the
            // input before enqueuing anything, and reads the output only after the event has completed.
            let result = unsafe {
                let input = (api.ggml_backend_buffer_get_base)(pinned.as_raw()).cast::<[f32; LEN]>();
                input.write([value; LEN]);
                (api.ggml_backend_tensor_set_async)(stream.as_raw(), job.leaves[0].as_raw(), input.cast(), 0, 4 * LEN);
                stream.compute_async(&job.graph).unwrap();
                let output = input.add(1);
                (api.ggml_backend_tensor_get_async)(stream.as_raw(), job.output.as_raw(), output.cast(), 0, 4 * LEN);
                stream.record(&event).unwrap();
                assert!(rig.count("queued") >= 2);
                event.synchronize().unwrap();
                output.read()
            };
            assert_eq!(result, [2.0 * value; LEN]);
        }
    });
}

#[test]
fn a_stream_that_waits_for_an_event_sees_the_other_streams_result() {
    on_stand_in(&[""], |rig| {
        let npu = rig.npu(0);
        let ([first, second], event) = ([(); 2].map(|()| npu.stream().unwrap()), npu.event().unwrap());
        let job = doubling(&npu);
        first.compute_async(&job.graph).unwrap();
        first.record(&event).unwrap();
        second.wait(&event).unwrap();
        let bytes = second.read_async(&job.output, 0, 4 * LEN).unwrap().wait().unwrap();
        assert_eq!(bytes, bytemuck::cast_slice::<f32, u8>(&times(2.0)));
    });
}

#[test]
fn the_host_waits_for_an_event_of_another_device() {
    on_stand_in(&[""], |rig| {
        let ([first, second], event) =
            ([0, 1].map(|index| rig.npu(index).stream().unwrap()), rig.npu(0).event().unwrap());
        let job = doubling(&rig.npu(0));
        first.compute_async(&job.graph).unwrap();
        first.record(&event).unwrap();
        assert_eq!(rig.count("queued"), 1);
        // SAFETY: the backend instance and the event are live during the call.
        unsafe { (rig.core.api().ggml_backend_event_wait)(second.as_raw(), event.as_raw()) };
        assert_eq!(rig.count("queued"), 0);
    });
}

/// Tries to change the indices with a blocking write, and with a copy on another stream. If `ggml_host` did not order
/// either one against the graph, the stand-in would report a race.
#[test]
fn the_host_lets_nothing_change_indices_between_their_check_and_their_use() {
    on_stand_in(&[""], |rig| {
        let npu = rig.npu(0);
        let [reader, writer] = [(); 2].map(|()| npu.stream().unwrap());
        let job = Job::new(&npu, |c| c.get_rows(&c.tensor(Type::F32, &[LEN, 2])?, &c.tensor(Type::I32, &[1])?));
        let (index, first_row) = (&job.leaves[1], noise(LEN, 0));
        reader.compute_async(&job.graph).unwrap();
        index.write(&[9_i32]).unwrap();
        reader.synchronize().unwrap();
        assert_eq!(job.output.read::<f32>().unwrap(), first_row);

        index.write(&[0_i32]).unwrap();
        let bad = tensor_on(&npu, Type::I32, &[1]);
        bad.write(&[9_i32]).unwrap();
        writer.copy_async(&bad, &writer, index).unwrap();
        assert!(reader.compute(&job.graph).unwrap_err().to_string().contains("holds the index 9"));
    });
}

#[test]
fn a_queued_copy_lies_between_the_work_of_both_streams() {
    on_stand_in(&[""], |rig| {
        let source_stream = rig.npu(0).stream().unwrap();
        for target_stream in [source_stream.clone(), rig.npu(0).stream().unwrap(), rig.npu(1).stream().unwrap()] {
            let producer = Job::new(&rig.npu(0), |context| {
                context.in_place().scale(&context.tensor(Type::F32, &[LEN])?, 3.0, 0.0)
            });
            let consumer = doubling(target_stream.device());
            source_stream.compute_async(&producer.graph).unwrap();
            source_stream.copy_async(&producer.output, &target_stream, &consumer.leaves[0]).unwrap();
            source_stream.compute_async(&producer.graph).unwrap();
            source_stream.synchronize().unwrap();
            assert_eq!(consumer.run(&target_stream), times(6.0));
        }
        assert_eq!((rig.count("calls/aclrtMemcpyAsync"), rig.counter("peer_copies")), (2, 1));
    });
}

#[test]
fn blocking_calls_and_frees_wait_for_queued_work() {
    on_stand_in(&[""], |rig| {
        let (npu, api) = (rig.npu(0), rig.core.api());
        let (stream, job) = (npu.stream().unwrap(), doubling(&npu));
        stream.compute_async(&job.graph).unwrap();
        job.leaves[0].write(&[0_f32; LEN]).unwrap();
        assert_eq!(job.output.read::<f32>().unwrap(), times(2.0));

        // Use ggml's C API, because the safe API would keep alive the buffers that queued work uses.
        let pinned = rig.npu(1).host_buffer_type().unwrap().unwrap().allocate(4 * LEN).unwrap();
        // SAFETY: every object is live during the call that takes it, and the pinned buffer has `4 * LEN` bytes. The
        // early drops are sound because the plugin waits for queued work before it frees, which is under test.
        unsafe {
            let memory = (api.ggml_backend_buffer_get_base)(pinned.as_raw());
            (api.ggml_backend_tensor_set_async)(stream.as_raw(), job.leaves[0].as_raw(), memory, 0, 4 * LEN);
            drop(pinned);
            let other = doubling(&npu);
            (api.ggml_backend_graph_compute_async)(stream.as_raw(), other.graph.as_raw());
            assert!(rig.count("queued") > 0);
            drop(other);
        }
        assert_eq!((rig.count("queued"), rig.count("live/host_memory")), (0, 0));
    });
}

#[test]
fn an_operand_on_another_device_is_an_error_that_names_it() {
    on_stand_in(&[""], |rig| {
        let context = Context::new(rig.core);
        let sum = context.add(&tensor_on(&rig.npu(0), Type::F32, &[4]), &tensor_on(&rig.npu(1), Type::F32, &[4]));
        let graph = ggml_host::Graph::new(&[&sum.unwrap()]).unwrap();
        context.allocate(&rig.npu(0).buffer_type().unwrap()).unwrap();
        let stream = rig.npu(0).stream().unwrap();
        // The safe API would refuse this graph before the plugin saw it.
        // SAFETY: `stream` and `graph` own the objects behind both pointers, and outlive the call.
        assert_eq!(unsafe { (rig.core.api().ggml_backend_graph_compute)(stream.as_raw(), graph.as_raw()) }, -1);
        assert!(rig.last_error().unwrap().contains("lies in CANN1, not in CANN0"));
    });
}

#[test]
fn a_thread_switches_devices_only_when_it_has_to() {
    on_stand_in(&[""], |rig| {
        let tensors = [0, 1].map(|index| tensor_on(&rig.npu(index), Type::F32, &[1]));
        let before = rig.count("calls/aclrtSetCurrentContext");
        [1, 1, 0, 0, 0, 1].into_iter().for_each(|index| tensors[index].write(&[1_f32]).unwrap());
        assert_eq!((rig.count("calls/aclrtSetCurrentContext") - before, rig.count("calls/aclrtSetDevice")), (2, 2));
    });
}

#[test]
fn threads_capture_transfer_and_free_side_by_side() {
    on_stand_in(&[CAPTURE], |rig| {
        let work = |npu: Device| {
            let stream = stream_on(&npu);
            for _ in 0..40 {
                let job = doubling(&npu);
                (0..4).for_each(|_| assert_close(&job.run(&stream), &times(2.0), 0.0));
            }
        };
        std::thread::scope(|scope| {
            for npu in [0, 0, 0, 1].map(|index| rig.npu(index)) {
                scope.spawn(move || work(npu));
            }
        });
        assert_eq!(rig.count("calls/aclrtSetDevice"), 2);
        assert!(rig.count("captures") >= 40);
    });
}
