//! Tensors, the builder of operations, graphs, and the ways to give them memory and run them.
//!
//! Three rules make it sound. A tensor gets memory once, and its context keeps that memory alive. Every builder
//! checks its arguments before the core, which would abort, sees them. And no backend gets an unchecked row or expert
//! index, whether the program wrote it or the graph computed it.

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
pub use ops::{Attention, Glu, InPlace, Pool, Resample, Rope, RopeMode, SoftMax, SortOrder, Unary, Window, Yarn};
pub use queue::PendingRead;
pub use scheduler::{Scheduler, Split};
pub use tensor::Tensor;
pub use transfer::Element;
pub use types::{tensor_types, type_info};
pub use walk::Graph;

/// A tensor's extent in each of ggml's four dimensions, the row length first.
pub type Shape = [usize; 4];
