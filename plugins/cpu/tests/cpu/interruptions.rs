//! Streams under an abort callback, after a fork, and with a reduced CPU affinity.

use crate::rig::{NEWEST, Rig, Tensor, with_rig};
use ggml_plugin_sdk::Type;
use ggml_plugin_sdk::abi::procs;
use ggml_plugin_sdk::abi::sys::GGML_STATUS_ABORTED;
use ggml_testkit::{Release, in_releases};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// An abort callback that counts down, and aborts at zero.
///
/// # Safety
/// `calls_left` must point to an `i32` that nothing else accesses during the call.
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
        // The tensor is large enough for several threads, and the final ELU goes to the stock plugin.
        let (x, mut calls_left) = (rig.random(Type::F32, &[1024, 64]), 90);
        let result = node!(rig.elu((0..100).fold(x, |x, _| node!(rig.scale_inplace(x, 2f32)))));
        let set_callback = unsafe { procs::SET_ABORT_CALLBACK.lookup(rig.cpu.reg) }.unwrap();
        rig.cpu.set_threads(2);
        unsafe { set_callback(rig.cpu.stream, Some(stops_at_zero), (&raw mut calls_left).cast()) };
        assert_eq!(rig.try_compute(&rig.cpu, result), GGML_STATUS_ABORTED);
        assert_eq!(rig.cpu.counter("borrowed_runs"), 1);
    });
}

/// Whether `work` returns true in a forked child. A hang counts as a failure after a minute.
fn succeeds_after_fork(work: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(i32::from(!catch_unwind(AssertUnwindSafe(work)).unwrap_or(false)))
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    status == 0
}

fn thread_count() -> usize {
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn a_forked_child_computes_on_threads_of_its_own_and_frees_the_stream() {
    with_rig(|rig| {
        let matmul = node!(rig.mul_mat(rig.random(Type::F32, &[256, 512]), rig.random(Type::F32, &[256, 64])));
        rig.cpu.set_threads(2);
        let expected = rig.compute(matmul);
        for computes_first in [true, false] {
            let in_child = || {
                let is_right = !computes_first || rig.compute(matmul) == expected && thread_count() == 2;
                unsafe { (rig.core.api().ggml_backend_free)(rig.cpu.stream) };
                is_right && rig.cpu.diagnostics().last_error.is_none()
            };
            assert!(succeeds_after_fork(in_child), "computes first: {computes_first}");
        }
    });
}

/// The first release's stock plugin uses ggml's own thread pool, and the second's uses OpenMP.
const THREAD_MODELS: [Release; 2] = [Release("0.29.0"), NEWEST];

/// One of our nodes, large enough for several threads, and then a matmul for the stock plugin.
fn mixed_graph(rig: &Rig) -> Tensor {
    let input = node!(rig.scale(rig.random(Type::F32, &[1024, 64]), 2f32));
    node!(rig.mul_mat(rig.random(Type::TQ2_0, &[1024, 32]), input))
}

#[test]
fn a_forked_child_and_its_own_child_hand_nodes_over_and_free_the_stream() {
    in_releases(&THREAD_MODELS, |release| {
        let rig = &Rig::new(release);
        let result = mixed_graph(rig);
        rig.cpu.set_threads(2);
        let expected = rig.compute(result);
        assert_eq!([rig.cpu.counter("handed_over"), rig.cpu.counter("borrowed_runs")], [1, 1]);
        let computes = || (0..3).all(|_| rig.compute(result) == expected);
        let frees = || {
            unsafe { (rig.core.api().ggml_backend_free)(rig.cpu.stream) };
            true
        };
        assert!(succeeds_after_fork(frees));
        assert!(succeeds_after_fork(|| computes() && succeeds_after_fork(computes) && frees()));
        assert!(computes());
    });
}

#[test]
fn the_stock_plugin_gets_no_more_threads_than_processors() {
    in_releases(&THREAD_MODELS, |release| {
        let rig = &Rig::new(release);
        let result = mixed_graph(rig);
        let (expected, threads) = (rig.compute(result), thread_count());
        unsafe {
            let mut only_this = std::mem::zeroed();
            libc::CPU_SET(libc::sched_getcpu() as usize, &mut only_this);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&only_this), &only_this), 0);
        }
        rig.cpu.set_threads(4);
        assert!(rig.compute(result) == expected);
        assert_eq!((thread_count(), rig.cpu.counter("handed_over")), (threads, 2));
        assert_eq!(ggml_plugin_sdk::default_thread_count(), 1);
    });
}
