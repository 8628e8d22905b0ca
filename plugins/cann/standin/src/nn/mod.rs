//! aclnn's objects, and the two steps that every operation takes.

mod descriptor;
mod executor;
mod layout;
mod view;

pub use descriptor::Tensor;
pub use executor::{Arguments, Executor, Plan};
pub use layout::{Layout, Type, broadcast};
pub use view::{Number, View, round_to};
