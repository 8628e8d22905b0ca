//! Nodes that are not arithmetic: the application's own functions, and a pause.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown};
use crate::{Error, Graph, Result, Tensor};
use ggml_plugin_abi::sys::{GGML_MAX_SRC, ggml_tensor};
use std::ffi::{c_int, c_void};
use std::mem::{offset_of, transmute};
use std::thread;
use std::time::Duration;

/// MAP_CUSTOM1 to MAP_CUSTOM3 and CUSTOM: a C function of the application's, which works on system memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Custom<'a> {
    node: Tensor<'a>,
    /// How many sources the function takes as arguments. With none it finds them in the node.
    arguments: usize,
    max_threads: usize,
}

/// What such a node holds in place of parameters.
#[derive(Clone, Copy)]
#[repr(C)]
struct Callback {
    function: *const c_void,
    tasks: c_int,
    data: *mut c_void,
}

impl Callback {
    fn of(node: Tensor<'_>) -> Self {
        // SAFETY: the parameters are larger than `Self`, for which any bits will do.
        unsafe { node.fields().op_params.as_ptr().cast::<Self>().read_unaligned() }
    }
}

impl<'a> Custom<'a> {
    /// Calls the function on up to `threads` threads at once, this one included, and waits for them.
    ///
    /// The graph is borrowed because the function writes the node's memory.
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
        // SAFETY: the core's builder stored a function with the signature that goes with the operation's name, and
        // `run` made sure that the tensors are in system memory with no view of them.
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
    // The struct's padding may hold anything.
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
