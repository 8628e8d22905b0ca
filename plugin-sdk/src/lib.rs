//! Write a ggml backend in safe Rust. One binary works in every ggml release from 0.9.4 on.
//!
//! | ggml's level | Trait | It is |
//! | --- | --- | --- |
//! | registry | [`Backend`] | the plugin: a score and a list of devices |
//! | device | [`Device`] | one piece of hardware, which says what it supports |
//! | backend | [`Stream`] | a queue on a device, which computes [`Graph`]s |
//! | buffer type | [`BufferType`] | an allocator |
//! | buffer | [`Buffer`] | one block of memory |
//!
//! What ggml makes optional is a further trait, switched on in [`Device::declare`]. [`export_backend!`] makes the
//! crate a plugin, and [`entry_points`] links the same backend statically. No panic ever crosses into C.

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

/// Exports `ggml_backend_init` and `ggml_backend_score` for a [`Backend`], in a `cdylib` crate.
///
/// `export_backend!(MyBackend, no_score)` leaves the score out, so that no stock loader picks the file as a variant.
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

            // Tells a reader of the export table that this plugin adapts to the core.
            #[unsafe(no_mangle)]
            extern "C" fn ggml_backend_rs_sdk() {}

            #[unsafe(no_mangle)]
            extern "C" fn ggml_backend_rs_pass_over(file: $crate::__private::Bytes, length: usize) {
                $crate::__private::pass_over(file, length)
            }
        };
    };
}
