//! Tensors, operations and graphs: building, allocating and computing them.
//!
//! Three rules make this API sound:
//!
//! - A tensor is allocated at most once, and its context keeps that memory alive.
//! - Every operation validates its arguments before calling ggml, which would abort on invalid ones.
//! - Row and expert indices are validated before a backend uses them, whether the program wrote them or the graph
//!   computed them.

mod allocate;
mod arena;
mod context;
mod index_watch;
mod lookup;
mod ops;
mod queries;
mod queue;
mod scheduler;
mod span;
mod stages;
mod stock_repack;
mod tensor;
mod transfer;
mod types;
mod walk;

pub use context::Context;
pub use ggml_plugin_sdk::Element;
pub use ops::{Attention, Glu, InPlace, Pool, Resample, Rope, RopeMode, SoftMax, SortOrder, Unary, Window, Yarn};
pub use queue::PendingRead;
pub use scheduler::{Scheduler, Split};
pub use tensor::Tensor;
pub use types::{tensor_types, type_info};
pub use walk::Graph;

/// A tensor's size in each of ggml's four dimensions (`ne`), row length first.
pub type Shape = [usize; 4];
