//! Moving data into, out of and between tensors.

use super::Tensor;
use crate::error::require;
use crate::ggml::runtime::{busy, call};
use crate::{Error, Result};
use ggml_plugin_abi::Type;
use ggml_plugin_abi::sys::ggml_backend_buffer_i_a;
use ggml_plugin_sdk::Element;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    Write,
}

impl Tensor {
    /// Writes the whole tensor, which must be contiguous and have the element type `T`.
    pub fn write<T: Element>(&self, values: &[T]) -> Result<()> {
        self.check_elements("write", T::TYPE, values.len())?;
        self.write_bytes(0, bytemuck::cast_slice(values))
    }

    /// Reads the whole tensor, which must be contiguous and have the element type `T`.
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        self.check_elements("read", T::TYPE, self.elements())?;
        self.check_access(Access::Read, 0, self.bytes())?;
        let mut values = vec![T::zeroed(); self.elements()];
        self.read_bytes(0, bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    /// Converts or quantizes `values` to the tensor's type, and writes the whole tensor, which must be contiguous.
    pub fn write_f32(&self, values: &[f32]) -> Result<()> {
        let info = self.type_info();
        if self.ty() == Type::F32 {
            return self.write(values);
        }
        self.check_elements("write_f32", self.ty(), values.len())?;
        require!("write_f32", info.can_encode(), "the core cannot convert values to {}", self.ty());
        let refused = info.first_unencodable(values);
        require!("write_f32", refused.is_none(), "{} cannot hold {}", self.ty(), refused.unwrap_or_default());
        let mut words = vec![0_u32; self.bytes().div_ceil(4)];
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..self.bytes()];
        info.encode(values, bytes);
        self.write_bytes(0, bytes)
    }

    /// Reads a whole contiguous tensor of a floating-point or quantized type, and converts or dequantizes it to `f32`.
    pub fn read_f32(&self) -> Result<Vec<f32>> {
        let info = self.type_info();
        if self.ty() == Type::F32 {
            return self.read();
        }
        self.check_elements("read_f32", self.ty(), self.elements())?;
        require!("read_f32", info.can_decode(), "the core cannot convert {} to values", self.ty());
        self.check_access(Access::Read, 0, self.bytes())?;
        let (mut words, mut values) = (vec![0_u32; self.bytes().div_ceil(4)], vec![0.0; self.elements()]);
        let bytes = &mut bytemuck::cast_slice_mut(&mut words)[..self.bytes()];
        self.read_bytes(0, bytes)?;
        info.decode(bytes, &mut values);
        Ok(values)
    }

    /// Writes raw bytes at a byte offset in the tensor.
    pub fn write_bytes(&self, offset: usize, bytes: &[u8]) -> Result<()> {
        self.check_access(Access::Write, offset, bytes.len())?;
        let write = self.core().api().ggml_backend_tensor_set;
        // SAFETY: `check_access` verified that the tensor is allocated and that its buffer accepts a write to this
        // range. The call is synchronous, so `bytes` outlives it.
        call("writing a tensor", || unsafe { write(self.raw, bytes.as_ptr().cast(), offset, bytes.len()) })
    }

    /// Reads raw bytes from a byte offset in the tensor.
    pub fn read_bytes(&self, offset: usize, bytes: &mut [u8]) -> Result<()> {
        self.check_access(Access::Read, offset, bytes.len())?;
        let read = self.core().api().ggml_backend_tensor_get;
        // SAFETY: `check_access` verified that the tensor is allocated and readable, and that the range is inside it.
        // The call is synchronous and writes only `bytes.len()` bytes.
        call("reading a tensor", || unsafe { read(self.raw, bytes.as_mut_ptr().cast(), offset, bytes.len()) })
    }

    /// Sets `size` bytes at a byte offset to one value.
    pub fn fill_bytes(&self, offset: usize, size: usize, value: u8) -> Result<()> {
        self.check_access(Access::Write, offset, size)?;
        if !self.fills_itself() || self.buffer_type()?.is_extra() {
            return self.write_bytes(offset, &vec![value; size]);
        }
        let fill = self.core().api().ggml_backend_tensor_memset;
        // SAFETY: `check_access` verified that the tensor is allocated and that the range is inside it, and
        // `fills_itself` that the buffer implements `memset_tensor`.
        call("filling a tensor", || unsafe { fill(self.raw, value, offset, size) })
    }

    /// Whether the tensor's buffer implements `memset_tensor`. The tensor must be allocated.
    pub(crate) fn fills_itself(&self) -> bool {
        self.buffer_slots().memset_tensor.is_some()
    }

    /// Copies the data to `target`, which must have the same type, shape and strides, and may be on any device.
    pub fn copy_to(&self, target: &Self) -> Result<()> {
        self.check_copy_to(target)?;
        if self.bytes() == 0 {
            return Ok(());
        }
        let copy = self.core().api().ggml_backend_tensor_copy;
        // SAFETY: `check_copy_to` verified that both tensors are allocated, have the same type, shape and strides, and
        // do not partly overlap.
        call("copying a tensor", || unsafe { copy(self.raw, target.raw) })
    }

    pub(crate) fn check_copy_to(&self, target: &Self) -> Result<()> {
        let layout = |tensor: &Self| (tensor.ty(), tensor.shape(), tensor.strides());
        require!("copy", layout(self) == layout(target), "{self} and {target} differ in type, shape or strides");
        self.check_access(Access::Read, 0, self.bytes())?;
        target.check_access(Access::Write, 0, self.bytes())?;
        let place = |tensor: &Self| tensor.field(|raw| (raw.buffer, raw.data.addr()));
        let ((from_buffer, from), (to_buffer, to)) = (place(self), place(target));
        let apart = self == target || from_buffer != to_buffer || from.abs_diff(to) >= self.bytes();
        require!("copy", apart, "the source and the target overlap");
        Ok(())
    }

    /// Checks that the tensor is allocated and that its buffer allows this access to the byte range. Before a write,
    /// also waits for queued graphs that have yet to read their validated indices.
    pub(crate) fn check_access(&self, access: Access, offset: usize, size: usize) -> Result<()> {
        let operation = if access == Access::Read { "read" } else { "write" };
        let buffer_type = self.buffer_type()?;
        let total = self.bytes();
        let inside = offset.checked_add(size).is_some_and(|end| end <= total);
        require!(operation, inside, "{size} bytes at offset {offset} do not fit the {total} bytes of {self}");
        if access == Access::Read && self.buffer_slots().get_tensor.is_none() {
            return Err(Error::unsupported(buffer_type.name(), "reading tensors back"));
        }
        if access == Access::Write && buffer_type.is_extra() && (self.is_view() || size != total) {
            return Err(Error::unsupported(buffer_type.name(), "writing part of a tensor"));
        }
        if access == Access::Write { busy::wait_for_index_readers() } else { Ok(()) }
    }

    /// The vtable of the tensor's buffer. Use only the entries up to `get_tensor`, which are at the same offsets in
    /// every ABI layout. The tensor must be allocated.
    fn buffer_slots(&self) -> ggml_backend_buffer_i_a {
        // SAFETY: the tensor is allocated, so its arena keeps the buffer alive. A buffer starts with its vtable, and
        // layout A's is the shortest, so the read is in bounds in every layout.
        unsafe { *self.root().field(|raw| raw.buffer).cast() }
    }

    fn check_elements(&self, operation: &'static str, ty: Type, count: usize) -> Result<()> {
        require!(operation, self.ty() == ty, "{self} does not hold elements of {ty}");
        require!(operation, self.is_contiguous(), "{self} is not contiguous");
        require!(operation, count == self.elements(), "{self} has {} elements, not {count}", self.elements());
        Ok(())
    }
}
