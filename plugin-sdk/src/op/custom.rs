//! Nodes that do no arithmetic of ggml's own: the application's custom functions, and SLEEP.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown};
use crate::{Error, Graph, Result, Tensor};
use ggml_plugin_abi::sys::{GGML_MAX_SRC, ggml_tensor};
use std::ffi::{c_int, c_void};
use std::mem::{offset_of, transmute};
use std::thread;
use std::time::Duration;

/// MAP_CUSTOM1 to MAP_CUSTOM3 and CUSTOM: a C function that the application supplies, which works on system memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Custom<'a> {
    node: Tensor<'a>,
    /// How many sources the function takes as arguments. For CUSTOM this is 0, and the function reads them from the
    /// node.
    arguments: usize,
    max_threads: usize,
}

/// The struct that a custom node stores in its `op_params`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Callback {
    function: *const c_void,
    tasks: c_int,
    data: *mut c_void,
}

impl Callback {
    fn of(node: Tensor<'_>) -> Self {
        // SAFETY: `op_params` is larger than `Self`, every bit pattern is a valid `Self`, and the read allows any
        // alignment.
        unsafe { node.fields().op_params.as_ptr().cast::<Self>().read_unaligned() }
    }
}

impl<'a> Custom<'a> {
    /// Calls the function concurrently on up to `threads` threads, including this one, and waits for them all.
    ///
    /// The graph is borrowed mutably so that no view exists while the function writes the node's memory.
    pub fn run(&self, _graph: &mut Graph<'a>, threads: usize) -> Result<()> {
        let mut tensors = std::iter::once(self.node).chain(self.node.sources());
        tensors.try_for_each(|tensor| if tensor.is_empty() { Ok(()) } else { tensor.host_ptr().map(drop) })?;
        let count = threads.clamp(1, self.max_threads) as c_int;
        thread::scope(|scope| {
            for thread in 1..count {
                thread::Builder::new().spawn_scoped(scope, move || self.call(thread, count)).map_err(Error::failed)?;
            }
            self.call(0, count);
            Ok(())
        })
    }

    fn call(&self, thread: c_int, threads: c_int) {
        type Node = *mut ggml_tensor;
        type Data = *mut c_void;
        type Alone = unsafe extern "C" fn(Node, c_int, c_int, Data);
        type Unary = unsafe extern "C" fn(Node, Node, c_int, c_int, Data);
        type Binary = unsafe extern "C" fn(Node, Node, Node, c_int, c_int, Data);
        type Ternary = unsafe extern "C" fn(Node, Node, Node, Node, c_int, c_int, Data);
        let Callback { function, data, .. } = Callback::of(self.node);
        let (node, [a, b, c, ..]) = (self.node.as_raw(), self.node.fields().src);
        // SAFETY: the core's graph builder stored a function with the signature that belongs to the operation's name.
        // `run` checked that the tensors are in system memory, and its `&mut Graph` rules out any view of them.
        unsafe {
            match self.arguments {
                0 => transmute::<*const c_void, Alone>(function)(node, thread, threads, data),
                1 => transmute::<*const c_void, Unary>(function)(node, a, thread, threads, data),
                2 => transmute::<*const c_void, Binary>(function)(node, a, b, thread, threads, data),
                _ => transmute::<*const c_void, Ternary>(function)(node, a, b, c, thread, threads, data),
            }
        }
    }
}

pub(super) const DECODERS: &[(&str, Decode)] = &[
    ("CUSTOM", |node| custom(node, 0)),
    ("MAP_CUSTOM1", |node| custom(node, 1)),
    ("MAP_CUSTOM2", |node| custom(node, 2)),
    ("MAP_CUSTOM3", |node| custom(node, 3)),
    ("SLEEP", sleep),
];

fn custom<'a>(node: &mut Decoder<'a>, arguments: usize) -> Decoded<'a> {
    const WORD: usize = size_of::<i32>();
    // Mark every word of the struct as understood, because its padding may hold any value.
    for word in 0..size_of::<Callback>() / WORD {
        node.int(word);
    }
    for index in 0..if arguments == 0 { GGML_MAX_SRC } else { arguments } {
        if node.optional(index).is_none() && index < arguments {
            return Err(Unknown::Source(index));
        }
    }
    let callback = Callback::of(node.output);
    let max_threads = match callback.tasks {
        _ if callback.function.is_null() => return Err(Unknown::Parameter(0)),
        -1 => c_int::MAX,
        tasks @ 1.. => tasks,
        _ => return Err(Unknown::Parameter(offset_of!(Callback, tasks) / WORD)),
    };
    Ok(Op::Custom(Custom { node: node.output, arguments, max_threads: max_threads as usize }))
}

fn sleep<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    node.same_shape(0)?;
    Ok(Op::Sleep { duration: Duration::from_micros(node.count(0)? as u64) })
}
