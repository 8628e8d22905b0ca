//! Loads, checks and ranks ggml backend plugins.

#[allow(dead_code)]
mod boundary;
mod error;
mod fallback;
mod graph;
mod ladder;
mod runtime;

pub use error::{Error, Result};
pub use fallback::{FallbackReason, FallbackReport, FellBack};
pub use ggml_plugin_abi::diagnostics::Diagnostics;
pub use ggml_plugin_abi::{BufferUsage, Core, DeviceType, Type, TypeInfo};
pub use graph::{
    Attention, Context, Element, Glu, Graph, InPlace, Pool, Resample, Rope, RopeMode, Scheduler, Shape, SoftMax,
    SortOrder, Split, Tensor, Unary, Window, Yarn, tensor_types, type_info,
};
pub use runtime::{Backend, Buffer, BufferType, Caps, Device, Event, Memory, PendingRead, Stream};
