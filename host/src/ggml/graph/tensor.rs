//! The tensor handle and its metadata: type, shape, strides, name and sources.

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
    /// The raw tensor, for calling ggml's C functions.
    pub fn as_raw(&self) -> *mut ggml_tensor {
        self.raw
    }

    /// The ggml core that this tensor belongs to.
    pub fn core(&self) -> &'static Core {
        self.arena.core
    }

    /// Reads from the underlying `ggml_tensor`.
    pub(super) fn field<T>(&self, read: impl FnOnce(&ggml_tensor) -> T) -> T {
        // SAFETY: `self.arena` keeps the struct alive. `Tensor` is neither `Send` nor `Sync`, so only this thread
        // modifies it.
        read(unsafe { &*self.raw })
    }

    /// The element type.
    pub fn ty(&self) -> Type {
        Type(self.field(|raw| raw.r#type))
    }

    /// The element type's traits, such as its block size.
    pub fn type_info(&self) -> TypeInfo {
        // SAFETY: the core created a tensor of this type, so it supports the type.
        unsafe { TypeInfo::new(self.core(), self.ty()) }
    }

    /// The size of each dimension (`ne`), row length first.
    pub fn shape(&self) -> Shape {
        self.field(|raw| raw.ne.map(|extent| extent as usize))
    }

    /// The byte strides (`nb`) between consecutive blocks, rows, matrices and batches.
    pub fn strides(&self) -> [usize; 4] {
        self.field(|raw| raw.nb)
    }

    /// The number of elements.
    pub fn elements(&self) -> usize {
        self.shape().iter().product()
    }

    /// The size in bytes from the first element to the end of the last, including any gaps (`ggml_nbytes`).
    pub fn bytes(&self) -> usize {
        // SAFETY: `self.arena` keeps the tensor alive.
        unsafe { (self.core().api().ggml_nbytes)(self.raw) }
    }

    /// Whether the elements are stored in order without gaps.
    pub fn is_contiguous(&self) -> bool {
        self.is_packed_from(1, self.type_info().row_bytes(self.shape()[0]))
    }

    /// Whether the elements within each row are stored in order without gaps.
    pub fn has_contiguous_rows(&self) -> bool {
        self.strides()[0] == self.type_info().block_bytes()
    }

    /// Whether each row is contiguous and all rows are the same distance apart, even across matrices and batches.
    pub(super) fn has_evenly_spaced_rows(&self) -> bool {
        self.is_contiguous() || self.is_packed_from(1, self.strides()[1])
    }

    /// Whether rows are contiguous, dimension `axis` has the stride `expected`, and higher dimensions add no gaps. The
    /// stride of a dimension of size 1 is ignored.
    fn is_packed_from(&self, axis: usize, mut expected: usize) -> bool {
        let mut rest = self.shape().into_iter().zip(self.strides()).skip(axis);
        self.has_contiguous_rows()
            && rest.all(|(extent, stride)| {
                let packed = extent == 1 || stride == expected;
                expected = expected.saturating_mul(extent);
                packed
            })
    }

    /// The operation's name as `test-backend-ops` prints it, such as `MUL_MAT`, `SILU` or `SWIGLU`. `NONE` for an
    /// input.
    pub fn op_name(&self) -> String {
        let api = self.core().api();
        let (op, kind) = self.field(|raw| (raw.op, raw.op_params[0]));
        // SAFETY: the core set `op`, and for UNARY and GLU also the function in `op_params[0]`, so each is within its
        // name table. The names are string literals in the core.
        unsafe {
            let name = text((api.ggml_op_name)(op)).unwrap_or_default();
            match name.as_str() {
                "UNARY" => text((api.ggml_unary_op_name)(kind)).unwrap_or(name),
                "GLU" => text((api.ggml_glu_op_name)(kind)).unwrap_or(name),
                _ => name,
            }
        }
    }

    /// Whether a backend has to compute this tensor. `false` for inputs and plain views.
    pub fn is_computed(&self) -> bool {
        !matches!(self.op_name().as_str(), "NONE" | "VIEW" | "RESHAPE" | "PERMUTE" | "TRANSPOSE")
    }

    /// The tensor's name, which backends use in messages.
    pub fn name(&self) -> String {
        // SAFETY: `self.arena` keeps the tensor alive, and ggml keeps its name NUL-terminated.
        unsafe { text((self.core().api().ggml_get_name)(self.raw)) }.unwrap_or_default()
    }

    /// Sets the tensor's name. ggml truncates it to about 60 bytes.
    pub fn set_name(&self, name: &str) -> Result<()> {
        type Set = unsafe extern "C-unwind" fn(*mut ggml_tensor, *const c_char) -> *mut ggml_tensor;
        let name = CString::new(name).map_err(|_| Error::invalid("set_name", "a name cannot hold a NUL"))?;
        // SAFETY: `Set` is the signature of `ggml_set_name` in every supported release. The tensor is alive, and ggml
        // copies the name.
        unsafe { core_function::<Set>(self.core(), "ggml_set_name")?(self.raw, name.as_ptr()) };
        Ok(())
    }

    /// The tensor that owns the memory: a view's `view_src`, or else this tensor itself.
    pub(crate) fn root(&self) -> Self {
        let root = self.field(|raw| raw.view_src);
        if root.is_null() { self.clone() } else { self.arena.find(root).expect("an arena keeps its views' sources") }
    }

    pub(super) fn is_view(&self) -> bool {
        self.field(|raw| !raw.view_src.is_null())
    }

    /// The source tensors, in order. `None` once a scheduler has replaced a source with its copy on another device.
    pub(crate) fn sources(&self) -> Option<Vec<Self>> {
        let sources = self.field(|raw| raw.src).into_iter().filter(|&source| !source.is_null() && source != self.raw);
        sources.map(|source| self.arena.find(source)).collect()
    }

    pub(super) fn add_flags(&self, flags: i32) {
        // SAFETY: `self.arena` keeps the tensor alive, and only this thread modifies it.
        unsafe { (*self.raw).flags |= flags }
    }

    /// Flags the tensor as a graph output, so that allocators do not reuse its memory and backends do not fuse it away.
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
