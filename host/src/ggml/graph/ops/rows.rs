//! Row-wise operations: normalization, reductions and sorting.

use super::{F32, InPlace, Target, build, require_packed, require_rows, small};
use crate::error::require;
use crate::{Context, Result, Tensor};
use ggml_plugin_sdk::op::SortOrder;

macro_rules! norms {
    ($($(#[$doc:meta])* $name:ident),*) => {
        impl Context {$(
            $(#[$doc])*
            pub fn $name(&self, a: &Tensor, epsilon: f32) -> Result<Tensor> {
                self.normalize(stringify!($name), a, epsilon, Target::New)
            }
        )*}

        impl InPlace<'_> {$(
            $(#[$doc])*
            pub fn $name(&self, a: &Tensor, epsilon: f32) -> Result<Tensor> {
                self.0.normalize(stringify!($name), a, epsilon, Target::FirstOperand)
            }
        )*}
    };
}

norms! {
    /// Layer normalization without weights: shifts and scales each row to a mean of 0 and a variance of 1.
    norm,
    /// RMS normalization without weights: divides each row by its root mean square.
    rms_norm,
    /// L2 normalization: divides each row by its Euclidean norm.
    l2_norm
}

impl Context {
    fn normalize(&self, operation: &'static str, a: &Tensor, epsilon: f32, target: Target) -> Result<Tensor> {
        require_rows(operation, a, F32)?;
        require!(operation, epsilon >= 0.0, "epsilon cannot be {epsilon}");
        build!(self, target.symbol(operation), a, epsilon)
    }

    /// Group normalization: [`norm`](Self::norm) over groups of channels, which are the third dimension.
    pub fn group_norm(&self, a: &Tensor, groups: usize, epsilon: f32) -> Result<Tensor> {
        require_packed("group_norm", a, F32)?;
        require!("group_norm", (1..=a.shape()[2]).contains(&groups), "{a} does not have {groups} groups of channels");
        let groups = small("group_norm", groups)?;
        build!(self, "ggml_group_norm", a, groups, epsilon)
    }

    /// The sum of all elements.
    pub fn sum(&self, a: &Tensor) -> Result<Tensor> {
        require_rows("sum", a, F32)?;
        build!(self, "ggml_sum", a)
    }

    /// The sum of each row.
    pub fn sum_rows(&self, a: &Tensor) -> Result<Tensor> {
        require_rows("sum_rows", a, F32)?;
        build!(self, "ggml_sum_rows", a)
    }

    /// The mean of each row.
    pub fn mean(&self, a: &Tensor) -> Result<Tensor> {
        require_rows("mean", a, F32)?;
        build!(self, "ggml_mean", a)
    }

    /// The cumulative sum along each row. Not available in ggml 0.9.4.
    pub fn cumsum(&self, a: &Tensor) -> Result<Tensor> {
        require_rows("cumsum", a, F32)?;
        build!(self, "ggml_cumsum", a)
    }

    /// The index of the largest element in each row of a matrix.
    pub fn argmax(&self, a: &Tensor) -> Result<Tensor> {
        require_rows("argmax", a, F32)?;
        require!("argmax", a.shape()[2..] == [1, 1], "{a} is not a matrix");
        small("argmax", a.shape()[0])?;
        build!(self, "ggml_argmax", a)
    }

    /// The indices that would sort each row.
    pub fn argsort(&self, a: &Tensor, order: SortOrder) -> Result<Tensor> {
        require_packed("argsort", a, F32)?;
        small("argsort", a.shape()[0])?;
        build!(self, "ggml_argsort", a, order.to_raw())
    }

    /// The indices of each row's `count` largest elements, in no particular order.
    pub fn top_k(&self, a: &Tensor, count: usize) -> Result<Tensor> {
        require_packed("top_k", a, F32)?;
        require!("top_k", (1..=a.shape()[0]).contains(&count), "a row of {a} does not have {count} largest elements");
        small("top_k", a.shape()[0])?;
        build!(self, "ggml_top_k", a, count as i32)
    }
}
