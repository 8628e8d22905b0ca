//! A tensor's type, shape and strides, without its data.

use ggml_plugin_abi::{Type, TypeInfo};
use std::fmt;

/// How a tensor's elements are arranged in memory. Dimension 0 is the innermost, and a row runs along it.
#[derive(Clone, Copy)]
pub struct Geometry {
    pub(super) info: TypeInfo,
    pub(super) shape: [usize; 4],
    pub(super) strides: [usize; 4],
}

impl Geometry {
    /// The element type.
    pub fn ty(&self) -> Type {
        self.info.ty()
    }

    /// The element type's block size, decoder and encoder.
    pub fn type_info(&self) -> TypeInfo {
        self.info
    }

    /// The number of elements along each dimension: ggml's `ne`.
    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    /// The stride of each dimension in bytes: ggml's `nb`. Along dimension 0 it is the distance between blocks.
    pub fn strides(&self) -> [usize; 4] {
        self.strides
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether the tensor has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The size of one row in bytes, if its elements are contiguous.
    pub fn row_bytes(&self) -> usize {
        self.info.row_bytes(self.shape[0])
    }

    /// Bytes from the first element to the end of the last, gaps included: `ggml_nbytes`.
    pub fn byte_len(&self) -> usize {
        if self.is_empty() {
            return 0;
        }
        let last_block = self
            .steps()
            .iter()
            .zip(self.strides)
            .map(|(steps, stride)| steps.saturating_sub(1) * stride)
            .sum::<usize>();
        last_block + self.info.block_bytes()
    }

    /// Whether the elements are stored in order, without gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = self.info.block_bytes();
        self.steps().into_iter().zip(self.strides).all(|(steps, stride)| {
            let in_place = steps == 1 || stride == expected;
            expected *= steps;
            in_place
        })
    }

    /// Whether the elements within each row are contiguous.
    pub fn has_contiguous_rows(&self) -> bool {
        self.shape[0] == self.info.block_len() || self.strides[0] == self.info.block_bytes()
    }

    /// Whether this tensor can be broadcast to `other` by ggml's rule: whole copies of it tile `other` exactly.
    pub fn tiles(&self, other: &Self) -> bool {
        other.is_empty() || self.shape.iter().zip(other.shape).all(|(&own, other)| other.is_multiple_of(own))
    }

    /// Converts a row's sequential number to its indices along dimensions 1 to 3.
    pub fn row_index(&self, number: usize) -> [usize; 3] {
        let [_, rows, planes, _] = self.shape;
        [number % rows, number / rows % planes, number / rows / planes]
    }

    /// The indices along dimensions 1 to 3 of every row, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = [usize; 3]> + use<> {
        let geometry = *self;
        (0..self.row_count()).map(move |number| geometry.row_index(number))
    }

    /// The row of this tensor that corresponds to `row` of a larger tensor to which it is broadcast.
    pub fn wrap(&self, row: [usize; 3]) -> [usize; 3] {
        [row[0] % self.shape[1], row[1] % self.shape[2], row[2] % self.shape[3]]
    }

    /// The byte offset of a row.
    pub fn row_offset(&self, row: [usize; 3]) -> usize {
        row[0] * self.strides[1] + row[1] * self.strides[2] + row[2] * self.strides[3]
    }

    /// The number of blocks along dimension 0, and of elements along the other dimensions.
    fn steps(&self) -> [usize; 4] {
        [self.shape[0] / self.info.block_len(), self.shape[1], self.shape[2], self.shape[3]]
    }
}

impl PartialEq for Geometry {
    fn eq(&self, other: &Self) -> bool {
        (self.ty(), self.shape, self.strides) == (other.ty(), other.shape, other.strides)
    }
}

impl Eq for Geometry {}

impl fmt::Debug for Geometry {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}{:?}", self.ty(), self.shape)?;
        if self.is_contiguous() { Ok(()) } else { write!(formatter, " strided {:?}", self.strides) }
    }
}
