//! aclnn's tensors, scalars and executors, and the two-step calling convention that all operators share.

mod descriptor;
mod executor;
mod layout;
mod view;

pub use descriptor::Tensor;
pub use executor::{Arguments, Executor, Plan};
pub use layout::{Layout, Type, broadcast};
pub use view::{Number, View, round_to};
