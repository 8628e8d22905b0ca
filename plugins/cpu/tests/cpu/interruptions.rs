//! What an application may do to a stream besides computing: abort it, and fork.

use crate::rig::with_rig;
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::abi::procs;
use ggml_plugin_sdk::abi::sys::GGML_STATUS_ABORTED;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

unsafe extern "C" fn stops_at_zero(calls_left: *mut c_void) -> bool {
    let calls_left = unsafe { &mut *calls_left.cast::<i32>() };
    *calls_left -= 1;
    *calls_left == 0
}

#[test]
fn the_abort_callback_stops_a_graph_and_the_next_one_runs() {
    with_rig(|rig| {
        let (x, mut calls_left) = (rig.tensor(Type::F32, &[1], &[1f32]), 4);
        let doubled_five_times = (0..5).fold(x, |x, _| node!(rig.scale_inplace(x, 2f32)));
        let set_callback = unsafe { procs::SET_ABORT_CALLBACK.lookup(rig.cpu.reg) }.unwrap();
        unsafe { set_callback(rig.cpu.stream, Some(stops_at_zero), (&raw mut calls_left).cast()) };
        assert_eq!(rig.try_compute(&rig.cpu, doubled_five_times), GGML_STATUS_ABORTED);
        assert_eq!(rig.read(x), [4.0]);
        assert_eq!(rig.compute(doubled_five_times), [128.0]);
    });
}

#[test]
fn the_abort_callback_is_asked_at_each_node_on_borrowed_threads_too() {
    with_rig(|rig| {
        // Large enough for several threads, and the last node is handed over.
        let (x, mut calls_left) = (rig.random(Type::F32, &[1024, 64]), 90);
        let result = node!(rig.tanh((0..100).fold(x, |x, _| node!(rig.scale_inplace(x, 2f32)))));
        let set_callback = unsafe { procs::SET_ABORT_CALLBACK.lookup(rig.cpu.reg) }.unwrap();
        rig.cpu.set_threads(2);
        unsafe { set_callback(rig.cpu.stream, Some(stops_at_zero), (&raw mut calls_left).cast()) };
        assert_eq!(rig.try_compute(&rig.cpu, result), GGML_STATUS_ABORTED);
        assert_eq!(rig.cpu.counter("borrowed_runs"), 1);
    });
}

#[test]
fn a_forked_child_computes_on_threads_of_its_own_and_frees_the_stream() {
    with_rig(|rig| {
        let product = node!(rig.mul_mat(rig.random(Type::F32, &[256, 512]), rig.random(Type::F32, &[256, 64])));
        rig.cpu.set_threads(2);
        let expected = rig.compute(product);
        let threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        for computes_first in [true, false] {
            let in_child = || {
                let is_right = !computes_first || rig.compute(product) == expected && threads() == 2;
                unsafe { (rig.core.api().ggml_backend_free)(rig.cpu.stream) };
                is_right && rig.cpu.diagnostics().last_error.is_none()
            };
            let mut status = -1;
            unsafe {
                match libc::fork() {
                    0 => {
                        libc::alarm(60);
                        libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(in_child)).unwrap_or(false)))
                    }
                    child => libc::waitpid(child, &mut status, 0),
                };
            }
            assert_eq!(status, 0, "computes first: {computes_first}");
        }
    });
}
