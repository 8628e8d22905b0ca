//! Custom operations, whose nodes call the application's own functions.

use crate::ggml::{Ggml, Tensor};
use ggml_plugin_sdk::Type;
use ggml_testkit::in_each_release;
use std::sync::Mutex;
use std::thread::ThreadId;

/// For each call of a custom function: its thread index, the thread count, and the OS thread that it ran on.
type Calls = Mutex<Vec<(i32, i32, ThreadId)>>;

const ALL_THREADS: i32 = -1;
const LENGTH: usize = 5;

/// Writes this thread's share of `a + 10 b + 100 c`, leaving out the terms that have no source.
fn mix(result: Tensor, sources: &[Tensor], thread: i32, threads: i32, calls: &Calls) {
    calls.lock().unwrap().push((thread, threads, std::thread::current().id()));
    let element = |tensor: Tensor, index| unsafe { (*tensor).data.cast::<f32>().add(index) };
    for index in (thread as usize..LENGTH).step_by(threads as usize) {
        let terms = sources.iter().zip([1.0, 10.0, 100.0]);
        unsafe { *element(result, index) = terms.map(|(&source, factor)| *element(source, index) * factor).sum() };
    }
}

extern "C" fn one(result: Tensor, a: Tensor, thread: i32, threads: i32, calls: &Calls) {
    mix(result, &[a], thread, threads, calls);
}

extern "C" fn two(result: Tensor, a: Tensor, b: Tensor, thread: i32, threads: i32, calls: &Calls) {
    mix(result, &[a, b], thread, threads, calls);
}

extern "C" fn three(result: Tensor, a: Tensor, b: Tensor, c: Tensor, thread: i32, threads: i32, calls: &Calls) {
    mix(result, &[a, b, c], thread, threads, calls);
}

extern "C" fn any(result: Tensor, thread: i32, threads: i32, calls: &Calls) {
    mix(result, unsafe { &(&(*result).src)[..3] }, thread, threads, calls);
}

#[test]
fn custom_functions_get_their_sources_and_at_most_the_threads_that_they_ask_for() {
    in_each_release(|release| {
        let (ggml, calls) = (Ggml::new(release), Calls::default());
        ggml.reference.set_threads(3);
        let sources @ [a, b, c] = [1.0, 2.0, 3.0].map(|value| ggml.floats(&[value; LENGTH]));
        let (length, data) = (LENGTH as i64, &raw const calls);
        let any = node!(ggml.custom_4d(
            Type::F32.0,
            length,
            1i64,
            1i64,
            1i64,
            sources.as_ptr(),
            3,
            any as *const (),
            8,
            data
        ));
        let cases = [
            (node!(ggml.map_custom1(a, one as *const (), 1, data)), 1.0, 1),
            (node!(ggml.map_custom2(a, b, two as *const (), 2, data)), 21.0, 2),
            (node!(ggml.map_custom3(a, b, c, three as *const (), ALL_THREADS, data)), 321.0, 3),
            (any, 321.0, 3),
        ];
        for (node, value, threads) in cases {
            assert_eq!(ggml.compute::<f32>(node), [value; LENGTH]);
            let mut calls = std::mem::take(&mut *calls.lock().unwrap());
            calls.sort_by_key(|call| call.0);
            assert!(calls.iter().map(|call| (call.0, call.1)).eq((0..threads).map(|thread| (thread, threads))));
            assert_eq!(calls[0].2, std::thread::current().id());
            assert!(calls[1..].iter().all(|call| call.2 != calls[0].2));
        }
    });
}
