//! A tensor as it crosses to the child, already in the numbering of the plugin's core.

use super::{Checked, Dialect, Id, MAX_TENSORS, require};
use ggml_plugin_sdk::abi::sys::{GGML_MAX_OP_PARAM_WORDS, GGML_MAX_SRC};
use serde::{Deserialize, Serialize};

/// A bound on a tensor's size and element count, far from any overflow in ggml's own arithmetic.
pub const MAX_BYTES: usize = 1 << 56;
const MAX_NAME_BYTES: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Place {
    /// Not allocated.
    #[default]
    Nowhere,
    /// In a question: somewhere in a buffer of this type and usage.
    Kind {
        buffer_type: usize,
        usage: i32,
    },
    At {
        buffer: Id,
        offset: usize,
    },
}

/// Other tensors are named by their index in the same list.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Record {
    pub ty: u32,
    pub shape: [usize; 4],
    pub strides: [usize; 4],
    /// 0 for a leaf. A result that another graph computes is a leaf too.
    pub op: u32,
    pub params: [i32; GGML_MAX_OP_PARAM_WORDS],
    pub flags: i32,
    pub sources: [Option<u32>; GGML_MAX_SRC],
    /// For a view or an in-place result: the tensor that owns the memory, and the offset into it.
    pub view_of: Option<(u32, usize)>,
    pub place: Place,
    /// How many nodes read it, in all splits of the graph.
    pub use_count: Option<u32>,
    pub name: String,
}

impl Record {
    /// Cuts a name to the limit.
    pub fn short_name(name: &str) -> String {
        name[..name.floor_char_boundary(MAX_NAME_BYTES)].into()
    }

    pub fn is_leaf(&self) -> bool {
        self.op == 0
    }

    pub fn geometry(&self) -> (u32, [usize; 4], [usize; 4]) {
        (self.ty, self.shape, self.strides)
    }

    /// Bytes from the first element to the end of the last.
    pub fn byte_len(&self, dialect: &Dialect) -> Checked<usize> {
        let ty = dialect.types.get(self.ty as usize).filter(|ty| ty.block_len > 0).ok_or("there is no such type")?;
        if self.shape.contains(&0) {
            return Ok(0);
        }
        let mut steps = self.shape;
        steps[0] /= ty.block_len;
        let add =
            |sum: usize, (steps, stride): (usize, usize)| sum.checked_add(steps.saturating_sub(1).checked_mul(stride)?);
        let len = steps.into_iter().zip(self.strides).try_fold(ty.block_bytes, add);
        Ok(len.filter(|len| *len <= MAX_BYTES).ok_or("a tensor is too large")?)
    }

    pub fn check_all(records: &[Self], dialect: &Dialect) -> Checked {
        require(records.len() <= MAX_TENSORS, "there are too many tensors")?;
        records.iter().try_for_each(|record| record.check(records, dialect))
    }

    fn check(&self, all: &[Self], dialect: &Dialect) -> Checked {
        self.byte_len(dialect)?;
        let elements = self.shape.iter().try_fold(1_usize, |product, &length| product.checked_mul(length.max(1)));
        require(elements.is_some_and(|count| count <= MAX_BYTES), "a tensor has too many elements")?;
        require(self.name.len() <= MAX_NAME_BYTES, "a tensor's name is too long")?;
        self.check_operation(dialect)?;
        require(self.sources.iter().flatten().all(|&index| (index as usize) < all.len()), "there is no such source")?;
        let is_owner = |(index, _)| all.get(index as usize).is_some_and(|owner| owner.view_of.is_none());
        require(self.view_of.is_none_or(is_owner), "a view has no owner")
    }

    fn check_operation(&self, dialect: &Dialect) -> Checked {
        let name = dialect.operations.get(self.op as usize).ok_or("there is no such operation")?;
        // Its parameters are pointers into the application.
        require(!name.contains("CUSTOM"), "a custom operation cannot run in another process")?;
        let is_known = |functions: &[String]| (self.params[0] as usize) < functions.len();
        require(dialect.functions_of(name).is_none_or(is_known), "there is no such function")
    }
}
