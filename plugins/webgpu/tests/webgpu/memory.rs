//! Tests buffers: transfers, repacked weights, tensors larger than one binding, and running out of memory.

use crate::rig::with_plugin;
use ggml_device_testkit::{Job, assert_close, assert_ranges_read_back, bytes_of, noise, stream_on};
use ggml_host::{Context, Error, Graph, Type};

#[test]
fn any_range_of_a_tensor_or_its_view_reads_back_as_written() {
    with_plugin(&[""], |rig| {
        assert_ranges_read_back(&rig.gpu(), &[Type::Q4_0, Type::Q6_K, Type::MXFP4, Type::F16], &[256, 2048], 96);
        assert!(rig.counter("tensors_restored") > 20);
        assert_eq!(rig.counter("allocated_bytes"), 0);
    });
}

#[test]
fn a_plan_follows_weights_that_stop_being_repacked() {
    with_plugin(&[""], |rig| {
        let stream = stream_on(&rig.gpu());
        let job =
            Job::new(&rig.gpu(), |c| c.mul_mat(&c.tensor(Type::Q4_0, &[256, 12])?, &c.tensor(Type::F32, &[256])?));
        let repacked = job.run(&stream);
        assert_eq!((rig.counter("tensors_repacked"), rig.counter("tensors_restored")), (1, 0));
        job.leaves[0].write_bytes(3, &bytes_of(&job.leaves[0])[3..5]).unwrap();
        assert_close(&job.run(&stream), &repacked, 1e-12);
        assert_eq!(rig.counter("tensors_restored"), 1);
    });
}

#[test]
fn a_tensor_larger_than_one_binding_is_read_and_written_across_the_seam() {
    // The software adapter's bindings are limited to 128 MiB, so the first ends inside row 8160 of 8200.
    const SHAPE: [usize; 2] = [4112, 8200];
    const CHOSEN: [usize; 5] = [0, 8159, 8160, 8161, 8199];
    with_plugin(&[""], |rig| {
        let context = Context::new(rig.core);
        let table = context.tensor(Type::F32, &SHAPE).unwrap();
        let rows = context.tensor(Type::F32, &[SHAPE[0], CHOSEN.len()]).unwrap();
        let [indices, x] =
            [(Type::I32, CHOSEN.len()), (Type::F32, SHAPE[0])].map(|(ty, len)| context.tensor(ty, &[len]).unwrap());
        let filled = context.set_rows(&table, &rows, &indices).unwrap();
        let (fetched, matmul) = (context.get_rows(&filled, &indices).unwrap(), context.mul_mat(&filled, &x).unwrap());
        context.allocate(&rig.gpu().buffer_type().unwrap()).unwrap()[0].clear(0).unwrap();
        let (values, factors) = (noise(rows.elements(), 1), noise(SHAPE[0], 2));
        rows.write(&values).unwrap();
        x.write(&factors).unwrap();
        indices.write(&CHOSEN.map(|row| row as i32)).unwrap();

        stream_on(&rig.gpu()).compute(&Graph::new(&[&fetched, &matmul]).unwrap()).unwrap();
        assert_eq!(fetched.read_f32().unwrap(), values);
        let mut expected = vec![0.0; SHAPE[1]];
        for (row, values) in CHOSEN.into_iter().zip(values.chunks(SHAPE[0])) {
            expected[row] = values.iter().zip(&factors).map(|(a, b)| a * b).sum();
        }
        assert_close(&matmul.read_f32().unwrap(), &expected, 1e-10);
    });
}

#[test]
fn a_buffer_that_does_not_fit_is_refused_and_the_device_goes_on() {
    with_plugin(&[""], |rig| {
        for size in [5 << 30, usize::MAX / 2] {
            assert!(matches!(rig.gpu().buffer_type().unwrap().allocate(size), Err(Error::OutOfMemory { .. })));
            assert!(rig.last_error().unwrap().contains("where one buffer holds at most"));
        }
        rig.compare(1e-12, |context| context.scale(&context.tensor(Type::F32, &[8])?, 2.0, 1.0));
    });
}

#[test]
fn memory_that_runs_out_is_a_status_and_freeing_some_ends_that() {
    with_plugin(&[""], |rig| {
        let software = rig.backend.devices().unwrap().pop().unwrap().buffer_type().unwrap();
        drop(software.allocate(1).unwrap());
        // The software adapter allocates from the process's memory, so limiting the address space limits its memory.
        let pages: u64 =
            std::fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
        let limit = libc::rlimit { rlim_cur: pages * 4096 + (1 << 30), rlim_max: libc::RLIM_INFINITY };
        // SAFETY: `limit` is a valid `rlimit` that outlives the call. This child process runs no other test.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
        let first = software.allocate(600 << 20).unwrap();
        assert!(matches!(software.allocate(600 << 20), Err(Error::OutOfMemory { .. })));
        assert!(rig.last_error().unwrap().contains("the GPU has no room for 629145600 bytes"));
        drop(first);
        software.allocate(600 << 20).unwrap();
    });
}
