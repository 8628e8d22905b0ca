//! The [`Buffer`] trait and its optional extensions.

use crate::{Result, Tensor};
use std::ops::Range;
use std::ptr::NonNull;

/// A block of a device's memory. Any thread may call these methods, and each must finish its work before it returns.
///
/// ggml's buffer slots return no status. So after an error, every later graph on the device fails, and a failed read
/// fills its target with `0xFF` bytes.
pub trait Buffer: Sized + Send + Sync + 'static {
    /// Copies `data` into the region. Both have the same length.
    fn write(&self, region: Region<'_>, data: &[u8]) -> Result<()>;

    /// Copies the region into `data`. Both have the same length.
    fn read(&self, region: Region<'_>, data: &mut [u8]) -> Result<()>;

    /// Sets every byte of the region to `value`.
    fn fill(&self, region: Region<'_>, value: u8) -> Result<()> {
        self.write(region, &vec![value; region.len])
    }

    /// Sets every byte of the buffer to `value`.
    fn clear(&self, value: u8) -> Result<()>;
}

/// A non-empty range of a tensor's bytes. The SDK has checked that it lies inside the buffer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Region<'a> {
    /// The tensor, which may be a view of another.
    pub tensor: Tensor<'a>,
    /// The tensor's byte offset in the buffer.
    pub tensor_start: usize,
    /// The range's byte offset in the tensor.
    pub offset: usize,
    /// The range's length in bytes.
    pub len: usize,
}

impl Region<'_> {
    /// The range's byte offsets in the buffer, assuming that the buffer stores tensors in ggml's plain layout.
    pub fn range(&self) -> Range<usize> {
        let start = self.tensor_start + self.offset;
        start..start + self.len
    }
}

/// A buffer that is told where tensors are placed. Enable it with
/// [`BufferSlots::init_tensor`](crate::BufferSlots::init_tensor).
pub trait InitTensor: Buffer {
    /// Called when a tensor or a view has been placed at byte offset `start`.
    fn init_tensor(&self, tensor: Tensor<'_>, start: usize) -> Result<()>;

    /// Called when the buffer is about to be reused: all the tensors placed so far are gone.
    fn reset(&self) -> Result<()> {
        Ok(())
    }
}

/// A buffer that copies tensors directly from other buffers. Enable it with
/// [`BufferSlots::copy_tensor`](crate::BufferSlots::copy_tensor).
pub trait CopyTensor: Buffer {
    /// Copies `source`, which may be in any buffer, to `target` in this buffer. Both have the same type, shape and
    /// strides. Return `Ok(false)` to have the core copy through system memory instead.
    fn copy_tensor(&self, source: Tensor<'_>, target: Region<'_>) -> Result<bool>;
}

/// System memory that a backend has allocated, such as pinned pages. The SDK implements the reads and writes.
///
/// # Safety
/// [`memory`](Self::memory) returns the same pointer each time, and it is valid for reads and writes from any thread
/// until the value is dropped. Nothing holds a Rust reference to the memory.
pub unsafe trait HostMemory: Send + Sync + 'static {
    /// The address and length of the memory.
    fn memory(&self) -> NonNull<[u8]>;
}
