//! A tensor's description.

use super::Shape;
use super::arena::Arena;
use crate::ggml::runtime::{core_function, text};
use crate::{Error, Result};
use ggml_plugin_abi::sys::{GGML_TENSOR_FLAG_OUTPUT, ggml_tensor};
use ggml_plugin_abi::{Core, Type, TypeInfo};
use std::ffi::{CString, c_char};
use std::fmt;
use std::rc::Rc;

/// An input, or the result of an operation. Clones refer to the same tensor.
#[derive(Clone)]
pub struct Tensor {
    pub(super) arena: Rc<Arena>,
    pub(super) raw: *mut ggml_tensor,
}

impl Tensor {
    /// The tensor, for ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_tensor {
        self.raw
    }

    /// The core that it belongs to.
    pub fn core(&self) -> &'static Core {
        self.arena.core
    }

    pub(super) fn field<T>(&self, read: impl FnOnce(&ggml_tensor) -> T) -> T {
        // SAFETY: the arena keeps it alive, and only this thread changes it.
        read(unsafe { &*self.raw })
    }

    /// The type of its elements.
    pub fn ty(&self) -> Type {
        Type(self.field(|raw| raw.r#type))
    }

    /// What the core knows about that type.
    pub fn type_info(&self) -> TypeInfo {
        // SAFETY: the type of a real tensor.
        unsafe { TypeInfo::new(self.core(), self.ty()) }
    }

    /// Its extents, the row length first.
    pub fn shape(&self) -> Shape {
        self.field(|raw| raw.ne.map(|extent| extent as usize))
    }

    /// The bytes from one block, row, matrix and batch to the next.
    pub fn strides(&self) -> [usize; 4] {
        self.field(|raw| raw.nb)
    }

    /// How many elements it has.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// The bytes from its first element to the end of its last.
    pub fn bytes(&self) -> usize {
        // SAFETY: a live tensor.
        unsafe { (self.core().api().ggml_nbytes)(self.raw) }
    }

    /// Whether its elements lie in order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.is_packed_from(1, self.type_info().row_bytes(self.shape()[0]))
    }

    /// Whether the elements of each row lie in order without gaps.
    pub fn has_contiguous_rows(&self) -> bool {
        self.strides()[0] == self.type_info().block_bytes()
    }

    /// Whether its rows are contiguous and one stride leads from each to the next.
    pub(super) fn has_evenly_spaced_rows(&self) -> bool {
        self.is_contiguous() || self.is_packed_from(1, self.strides()[1])
    }

    fn is_packed_from(&self, axis: usize, mut expected: usize) -> bool {
        let mut rest = self.shape().into_iter().zip(self.strides()).skip(axis);
        self.has_contiguous_rows()
            && rest.all(|(extent, stride)| {
                let packed = extent == 1 || stride == expected;
                expected = expected.saturating_mul(extent);
                packed
            })
    }

    /// Its operation as upstream's tests name it: `MUL_MAT`, `SILU`, `SWIGLU`, or `NONE` for an input.
    pub fn op_name(&self) -> String {
        let api = self.core().api();
        let (op, kind) = self.field(|raw| (raw.op, raw.op_params[0]));
        // SAFETY: numbers from a real tensor; the names are the core's string literals.
        unsafe {
            let name = text((api.ggml_op_name)(op)).unwrap_or_default();
            match name.as_str() {
                "UNARY" => text((api.ggml_unary_op_name)(kind)).unwrap_or(name),
                "GLU" => text((api.ggml_glu_op_name)(kind)).unwrap_or(name),
                _ => name,
            }
        }
    }

    /// Whether computing it does anything. Inputs and plain views need no work.
    pub fn is_computed(&self) -> bool {
        !matches!(self.op_name().as_str(), "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE")
    }

    /// Its name, which backends use in messages.
    pub fn name(&self) -> String {
        // SAFETY: a live tensor, whose name ends with a NUL.
        unsafe { text((self.core().api().ggml_get_name)(self.raw)) }.unwrap_or_default()
    }

    /// Names it. The core keeps about the first 60 bytes.
    pub fn set_name(&self, name: &str) -> Result<()> {
        type Set = unsafe extern "C-unwind" fn(*mut ggml_tensor, *const c_char) -> *mut ggml_tensor;
        let name = CString::new(name).map_err(|_| Error::invalid("set_name", "a name cannot hold a NUL"))?;
        // SAFETY: the signature in every release; it copies the name.
        unsafe { core_function::<Set>(self.core(), "ggml_set_name")?(self.raw, name.as_ptr()) };
        Ok(())
    }

    /// The tensor whose memory it shares, or itself.
    pub(crate) fn root(&self) -> Self {
        let root = self.field(|raw| raw.view_src);
        if root.is_null() { self.clone() } else { self.arena.find(root).expect("an arena keeps its views' sources") }
    }

    pub(super) fn is_view(&self) -> bool {
        self.field(|raw| !raw.view_src.is_null())
    }

    /// Its operands by position. `None` once a scheduler has swapped one for a copy of its own.
    pub(crate) fn sources(&self) -> Option<Vec<Self>> {
        let sources = self.field(|raw| raw.src).into_iter().filter(|&source| !source.is_null() && source != self.raw);
        sources.map(|source| self.arena.find(source)).collect()
    }

    pub(super) fn add_flags(&self, flags: i32) {
        // SAFETY: a live tensor, which only this thread changes.
        unsafe { (*self.raw).flags |= flags }
    }

    /// Keeps allocators from reusing its memory, and backends from fusing it away.
    pub(super) fn mark_output(&self) {
        self.add_flags(GGML_TENSOR_FLAG_OUTPUT);
        self.root().add_flags(GGML_TENSOR_FLAG_OUTPUT);
    }
}

impl PartialEq for Tensor {
    fn eq(&self, other: &Self) -> bool {
        self.raw == other.raw
    }
}

impl Eq for Tensor {}

/// The type and the shape, such as `F32[64, 8]`.
impl fmt::Display for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shape = self.shape();
        let dimensions = shape.iter().rposition(|&extent| extent != 1).map_or(1, |last| last + 1);
        write!(formatter, "{}{:?}", self.ty(), &shape[..dimensions])
    }
}

impl fmt::Debug for Tensor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {self}", self.op_name())
    }
}
