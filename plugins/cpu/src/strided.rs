//! A raw tensor pointer that tasks can copy between threads.

use ggml_plugin_sdk::{Geometry, Result, Tensor};
use std::ops::{Deref, Range};

/// A tensor's data pointer with its type, shape and strides. It dereferences to the [`Geometry`].
///
/// Its methods only compute addresses, and check no bounds. A row is named by its indices in dimensions 1 to 3.
#[derive(Clone, Copy)]
pub struct Strided {
    start: *mut u8,
    geometry: Geometry,
}

// SAFETY: `Strided` never dereferences its pointer. Tasks that do are synchronized by the plan.
unsafe impl Send for Strided {}
// SAFETY: `Strided` is immutable and never dereferences its pointer.
unsafe impl Sync for Strided {}

impl Strided {
    /// For a tensor in system memory. Fails for any other.
    pub fn of(tensor: Tensor<'_>) -> Result<Self> {
        Ok(Self::at(tensor.host_ptr()?.as_ptr(), tensor))
    }

    /// [`of`](Self::of) for each of several tensors.
    pub fn all<const N: usize>(tensors: [Tensor<'_>; N]) -> Result<[Self; N]> {
        let mut all = tensors.map(|tensor| Self::at(std::ptr::null_mut(), tensor));
        for (strided, tensor) in all.iter_mut().zip(tensors) {
            strided.start = tensor.host_ptr()?.as_ptr();
        }
        Ok(all)
    }

    pub fn at(start: *mut u8, tensor: Tensor<'_>) -> Self {
        Self { start, geometry: tensor.geometry() }
    }

    pub fn start(&self) -> *mut u8 {
        self.start
    }

    /// The address range from the tensor's first byte to its last, including any gaps.
    pub fn span(&self) -> Range<usize> {
        self.start.addr()..self.start.addr() + self.byte_len()
    }

    #[inline]
    pub fn row<T>(&self, row: [usize; 3]) -> *mut T {
        let [_, first, second, third] = self.strides();
        self.start.wrapping_add(row[0] * first + row[1] * second + row[2] * third).cast()
    }

    /// The row of this tensor that is broadcast to `row` of a larger tensor.
    #[inline]
    pub fn repeated_row<T>(&self, row: [usize; 3]) -> *mut T {
        self.row([self.wrapped(row[0], 1), self.wrapped(row[1], 2), self.wrapped(row[2], 3)])
    }

    /// `index` modulo the length of dimension `dim`. The common cases avoid a division.
    #[inline]
    pub fn wrapped(&self, index: usize, dim: usize) -> usize {
        match self.shape()[dim] {
            1 => 0,
            length if index < length => index,
            length => index % length,
        }
    }

    /// The address of one element, for any strides.
    #[inline]
    pub fn element<T>(&self, [column, row @ ..]: [usize; 4]) -> *mut T {
        self.row::<u8>(row).wrapping_add(column * self.strides()[0]).cast()
    }

    /// The address of one element of a row, for any strides.
    #[inline]
    pub fn at_column<T>(&self, [i, j, k]: [usize; 3], column: usize) -> *mut T {
        self.element([column, i, j, k])
    }

    /// Whether an elementwise kernel can write this tensor while it reads `source`: the two must be disjoint or
    /// coincide exactly.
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
