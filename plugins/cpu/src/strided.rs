//! A tensor's memory as tasks see it.

use ggml_plugin_sdk::{Geometry, Result, Tensor};
use std::ops::{Deref, Range};

/// An address with a geometry, to which it dereferences.
#[derive(Clone, Copy)]
pub struct Strided {
    start: *mut u8,
    geometry: Geometry,
}

// SAFETY: it is only an address. The plan orders the tasks that use the memory.
unsafe impl Send for Strided {}
// SAFETY: as above.
unsafe impl Sync for Strided {}

impl Strided {
    /// A tensor in system memory.
    pub fn of(tensor: Tensor<'_>) -> Result<Self> {
        Ok(Self::at(tensor.host_ptr()?.as_ptr(), tensor))
    }

    pub fn at(start: *mut u8, tensor: Tensor<'_>) -> Self {
        Self { start, geometry: tensor.geometry() }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The addresses from its first byte to its last.
    pub fn span(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.byte_len()
    }

    #[inline]
    pub fn row<T>(&self, row: [usize; 3]) -> *mut T {
        let [_, first, second, third] = self.strides();
        self.start.wrapping_add(row[0] * first + row[1] * second + row[2] * third).cast()
    }

    /// The row that broadcasting puts at `row` of a larger tensor.
    #[inline]
    pub fn repeated_row<T>(&self, row: [usize; 3]) -> *mut T {
        self.row([self.wrapped(row[0], 1), self.wrapped(row[1], 2), self.wrapped(row[2], 3)])
    }

    /// An index modulo the length of a dimension, mostly without a division.
    #[inline]
    pub fn wrapped(&self, index: usize, dim: usize) -> usize {
        match self.shape()[dim] {
            1 => 0,
            length if index < length => index,
            length => index % length,
        }
    }

    /// One element, whatever the strides.
    #[inline]
    pub fn element<T>(&self, [column, row @ ..]: [usize; 4]) -> *mut T {
        self.row::<u8>(row).wrapping_add(column * self.strides()[0]).cast()
    }

    /// Whether each element of this result can be written right after the same one of `source` was read.
    pub fn can_replace(&self, source: &Self) -> bool {
        !overlap(&self.span(), &source.span()) || (self.start, self.geometry) == (source.start, source.geometry)
    }
}

impl Deref for Strided {
    type Target = Geometry;

    #[inline]
    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start < b.end && b.start < a.end
}
