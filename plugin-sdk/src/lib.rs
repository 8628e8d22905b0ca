//! Write a ggml backend in safe Rust. One binary works in every ggml release from 0.9.4 on.
//!
//! A plugin built with this crate links no ggml library. When it is loaded, it finds the application's ggml *core*
//! (`libggml-base`), measures that core's ABI, and builds C vtables to match. You implement traits, and the SDK calls
//! them from those vtables.
//!
//! # ggml's levels and their traits
//!
//! | ggml's type | Trait | Role |
//! | --- | --- | --- |
//! | `ggml_backend_reg` | [`Backend`] | The plugin: a score and a list of devices |
//! | `ggml_backend_device` | [`Device`] | One piece of hardware, which says which nodes it supports |
//! | `ggml_backend` | [`Stream`] | A queue on a device, which computes [`Graph`]s |
//! | `ggml_backend_buffer_type` | [`BufferType`] | An allocator of device memory |
//! | `ggml_backend_buffer` | [`Buffer`] | One allocation, which holds many tensors |
//!
//! Each optional part of ggml's interface is a further trait, such as [`Synchronize`], [`Events`] or [`Threaded`].
//! Implement the trait, and enable it in [`Device::declare`]. [`export_backend!`] makes a `cdylib` crate a plugin, and
//! [`entry_points`] links the same backend statically.
//!
//! This is a complete backend. It computes ReLU in system memory, so it needs no buffer type of its own:
//!
//! ```
//! use ggml_plugin_sdk::op::UnaryOp;
//! use ggml_plugin_sdk::{AnyBufferType, Backend, Core, Device, DeviceInfo, DeviceType};
//! use ggml_plugin_sdk::{Error, Graph, Node, Op, Result, Stream, Tensor, Type};
//!
//! struct Relu;
//!
//! impl Backend for Relu {
//!     type Device = ReluDevice;
//!     const NAME: &'static str = "Relu";
//!
//!     fn new(_core: &'static Core) -> Result<Self> {
//!         Ok(Self)
//!     }
//!
//!     fn devices(&self) -> Result<Vec<ReluDevice>> {
//!         Ok(vec![ReluDevice])
//!     }
//! }
//!
//! struct ReluDevice;
//!
//! impl Device for ReluDevice {
//!     type Stream = ReluStream;
//!
//!     fn info(&self) -> DeviceInfo {
//!         DeviceInfo::new("Relu0", "ReLU in system memory", DeviceType::Accelerator)
//!     }
//!
//!     fn buffer_type(&self) -> AnyBufferType {
//!         AnyBufferType::system()
//!     }
//!
//!     fn supports(&self, node: &Node<'_>) -> bool {
//!         relu_input(node).is_some()
//!     }
//!
//!     fn open_stream(&self, _params: Option<&str>) -> Result<ReluStream> {
//!         Ok(ReluStream)
//!     }
//! }
//!
//! struct ReluStream;
//!
//! impl Stream for ReluStream {
//!     fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
//!         for node in graph.nodes() {
//!             let x = relu_input(&node).ok_or_else(|| Error::unsupported(&node))?;
//!             let (mut out, x) = graph.views(node.output(), x)?;
//!             for row in x.rows() {
//!                 for (out, x) in out.row_mut::<f32>(row).iter_mut().zip(x.row::<f32>(row)) {
//!                     *out = x.max(0.0);
//!                 }
//!             }
//!         }
//!         Ok(())
//!     }
//! }
//!
//! /// Both `supports` and `compute` call this, so they cannot disagree.
//! fn relu_input<'g>(node: &Node<'g>) -> Option<Tensor<'g>> {
//!     let Op::Unary { op: UnaryOp::Relu, x } = *node.op() else { return None };
//!     node.tensors().all(|tensor| tensor.ty() == Type::F32 && tensor.has_contiguous_rows()).then_some(x)
//! }
//!
//! ggml_plugin_sdk::export_backend!(Relu);
//!
//! // This process has loaded no ggml core, so the backend declines to start.
//! let score = ggml_plugin_sdk::entry_points::<Relu>().score().unwrap();
//! // SAFETY: the function takes no argument, and catches every panic.
//! assert_eq!(unsafe { score() }, 0);
//! ```
//!
//! # The life of a graph
//!
//! 1. The application builds a graph. ggml's scheduler calls [`Device::supports`] for each node, usually before the
//!    tensors are allocated, and splits the graph among the devices.
//! 2. A stream that implements [`Optimize`] may reorder the nodes of its split.
//! 3. ggml allocates the tensors in the device's buffers, and copies the inputs in with [`Buffer::write`].
//! 4. [`Stream::compute`] receives the split. [`Graph::nodes`] yields the nodes that need work, each decoded to an
//!    [`Op`] with named operands and checked shapes.
//! 5. The application waits for the stream, and fetches the results with [`Buffer::read`].
//!
//! A node with an operation, a source or a parameter that the SDK does not know decodes to [`Op::Unknown`]. So when a
//! later ggml extends an operation, an existing plugin declines the node rather than computing a wrong result. Element
//! types and strides are yours to check.
//!
//! # Memory and views
//!
//! A [`Tensor`] gives access only to metadata, and is borrowed for one callback. How you reach its data depends on the
//! device's buffer type:
//!
//! | Buffer type | Where the data is | How to reach it |
//! | --- | --- | --- |
//! | [`AnyBufferType::system`], [`AnyBufferType::host`] | System memory | [`Graph::view`] and [`Graph::views`] |
//! | [`AnyBufferType::device`] | Your own [`Buffer`] | [`Tensor::locate`] returns the buffer and an offset |
//!
//! [`View`] and [`ViewMut`] are bounds-checked, follow any strides, and convert rows to and from F32. ggml's allocator
//! often places a result over one of its own sources, so [`Graph::views`] copies any source that overlaps the result.
//! With device memory, check [`Tensor::overlaps`] yourself.
//!
//! # Fusion
//!
//! A kernel that fuses two nodes never writes the first node's result. That is correct only if nothing else reads the
//! result, and applications do read tensors that they have not flagged as outputs. [`Graph::is_intermediate`] is true
//! only for a result that is read once and then overwritten before the graph ends:
//!
//! ```
//! use ggml_plugin_sdk::op::{BinaryOp, NormOp};
//! use ggml_plugin_sdk::{Graph, Node, Op, Tensor};
//!
//! /// Returns the weights of the MUL, if two consecutive nodes can run as one RMS_NORM + MUL kernel.
//! fn fused_weights<'g>(graph: &Graph<'g>, norm: &Node<'g>, mul: &Node<'g>) -> Option<Tensor<'g>> {
//!     let Op::Norm { op: NormOp::Rms, x, .. } = *norm.op() else { return None };
//!     let Op::Binary { op: BinaryOp::Mul, a, b: weights } = *mul.op() else { return None };
//!     let skips_write = a == *norm.output() && graph.is_intermediate(a);
//!     // The allocator may have placed the MUL's result over an input of the fused kernel.
//!     let overlaps = mul.output().overlaps(&x) || mul.output().overlaps(&weights);
//!     (skips_write && !overlaps).then_some(weights)
//! }
//! ```
//!
//! # Errors and panics
//!
//! The SDK catches a panic in any trait method, and logs each [`Error`] and panic to the application's ggml log. What
//! happens next depends on whether ggml's slot can report a failure:
//!
//! - If it can, as with `graph_compute` and `alloc_buffer`, only that call fails.
//! - If it cannot, as with `set_tensor` and `synchronize`, the device's memory can no longer be trusted, so every later
//!   graph on that device fails. [`Error::DeviceLost`] has this effect from any method, and
//!   [`Error::BuffersLost`] never has it.
//!
//! Keep Rust's default of `panic = "unwind"`: with `"abort"`, a panic ends the application. Log with the re-exported
//! [`log`] crate, whose level users set with `GGML_PLUGIN_LOG`.
//!
//! # Falling back
//!
//! A GPU or accelerator only has to decline a node, and the scheduler gives it to the CPU backend. A backend that
//! *replaces* the CPU backend has nothing behind it. It can start a stock CPU plugin privately, as a [`ForeignDevice`],
//! and hand it the remaining nodes through a [`Fallback`]. Both work on the same memory, so nothing is copied:
//!
//! ```
//! use ggml_plugin_sdk::{Fallback, Graph, Node, Op, Result, Stream};
//!
//! struct MatmulStream {
//!     fallback: Fallback,
//! }
//!
//! impl Stream for MatmulStream {
//!     fn compute(&mut self, graph: &mut Graph<'_>) -> Result<()> {
//!         self.fallback.run(graph, |node| matches!(node.op(), Op::MulMat(_)), compute_matmuls)
//!     }
//! }
//!
//! fn compute_matmuls<'g>(graph: &mut Graph<'g>, nodes: &[Node<'g>]) -> Result<()> {
//!     // Your kernels go here.
//!     Ok(())
//! }
//! ```

mod error;
mod fallback;
mod glue;
mod graph;
mod graph_editor;
mod liveness;
pub mod op;
mod tensor;
mod traits;

pub use error::{Error, Result};
pub use fallback::{Fallback, ForeignDevice, RowDot};
pub use ggml_plugin_abi::diagnostics::Diagnostics;
pub use ggml_plugin_abi::{self as abi, BufferUsage, Core, DeviceType, EntryPoints, Type, TypeInfo};
pub use glue::{BufferSlots, PendingRead, Slots, entry_points, is_stream_of, plugin_init, register};
pub use graph::{Graph, Sources};
pub use graph_editor::GraphEditor;
pub use op::{Node, Op};
pub use tensor::{Element, Geometry, Output, Tensor, View, ViewMut};
pub use traits::*;
pub use {half, log};

#[doc(hidden)]
pub mod __private {
    pub use crate::glue::{Bytes, pass_over, plugin_init, plugin_score};
}

/// Exports `ggml_backend_init` and `ggml_backend_score` for a [`Backend`], which makes a `cdylib` crate a ggml plugin.
///
/// `export_backend!(MyBackend, no_score)` leaves out the score, so that ggml's own loader never picks the file as a
/// variant.
#[macro_export]
macro_rules! export_backend {
    ($backend:ty) => {
        $crate::export_backend!($backend, no_score);
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn ggml_backend_score() -> ::std::ffi::c_int {
                $crate::__private::plugin_score::<$backend>()
            }
        };
    };
    ($backend:ty, no_score) => {
        const _: () = {
            #[unsafe(no_mangle)]
            extern "C" fn ggml_backend_init() -> *mut $crate::abi::sys::ggml_backend_reg {
                $crate::__private::plugin_init::<$backend>()
            }

            // A marker: a host that reads the export table learns that this plugin adapts to any core.
            #[unsafe(no_mangle)]
            extern "C" fn ggml_backend_rs_sdk() {}

            #[unsafe(no_mangle)]
            extern "C" fn ggml_backend_rs_pass_over(file: $crate::__private::Bytes, length: usize) {
                $crate::__private::pass_over(file, length)
            }
        };
    };
}
