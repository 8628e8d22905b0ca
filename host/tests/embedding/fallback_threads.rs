//! The fallback backend's default thread count.

use crate::{NEWEST, device_of};
use ggml_host::{Context, Graph, Stream, Type};
use ggml_testkit::{in_releases, plugin};

/// Uses a CPU affinity mask, because a test cannot set a cgroup quota. `available_parallelism` honours both.
#[test]
fn a_process_with_one_processor_gets_no_more_threads() {
    // This release is built with OpenMP, whose threads outlive a graph and so can be counted afterwards.
    in_releases(&[NEWEST], |release| {
        let (cpu, example) = (device_of(release, &release.avx2_plugin()), device_of(release, &plugin("example-rust")));
        // SAFETY: an all-zero `cpu_set_t` is a valid empty set, and the call changes only this thread's affinity.
        unsafe {
            let mut one: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut one);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&one), &one), 0);
        }
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let (before, stream) = (threads(), Stream::with_fallback(&example, &cpu, &["MUL_MAT"]).unwrap());
        let context = Context::new(cpu.core());
        let matrix = context.tensor(Type::F32, &[64, 64]).unwrap();
        let product = context.mul_mat(&matrix, &matrix).unwrap();
        context.allocate(&stream.device().buffer_type().unwrap()).unwrap();
        matrix.write(&[1.0_f32; 4096]).unwrap();
        stream.compute(&Graph::new(&[&product]).unwrap()).unwrap();
        assert_eq!((product.read::<f32>().unwrap()[0], threads()), (64.0, before));
    });
}
