//! A tensor's type, shape and strides, apart from its memory.

use ggml_plugin_abi::{Type, TypeInfo};
use std::fmt;

/// How elements lie in memory. Dimension 0 is the innermost, and a row runs along it.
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

    /// The type's blocks and codecs.
    pub fn type_info(&self) -> TypeInfo {
        self.info
    }

    /// Elements along each dimension: ggml's `ne`.
    pub fn shape(&self) -> [usize; 4] {
        self.shape
    }

    /// Bytes between neighbours along each dimension, blocks along the first: ggml's `nb`.
    pub fn strides(&self) -> [usize; 4] {
        self.strides
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no element.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The number of rows.
    pub fn row_count(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// Bytes in one row without gaps.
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

    /// Whether the elements follow each other in order, without gaps.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = self.info.block_bytes();
        self.steps().into_iter().zip(self.strides).all(|(steps, stride)| {
            let in_place = steps == 1 || stride == expected;
            expected *= steps;
            in_place
        })
    }

    /// Whether each row is free of gaps.
    pub fn has_contiguous_rows(&self) -> bool {
        self.shape[0] == self.info.block_len() || self.strides[0] == self.info.block_bytes()
    }

    /// Whether copies of this tensor tile `other` exactly, which is ggml's rule for broadcasting.
    pub fn tiles(&self, other: &Self) -> bool {
        other.is_empty() || self.shape.iter().zip(other.shape).all(|(&own, other)| other.is_multiple_of(own))
    }

    /// The position of the `number`th row along dimensions 1 to 3.
    pub fn row_index(&self, number: usize) -> [usize; 3] {
        let [_, rows, planes, _] = self.shape;
        [number % rows, number / rows % planes, number / rows / planes]
    }

    /// Every row's position, in order.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = [usize; 3]> + use<> {
        let geometry = *self;
        (0..self.row_count()).map(move |number| geometry.row_index(number))
    }

    /// The row of this tensor that broadcasting puts at `row` of a larger one.
    pub fn wrap(&self, row: [usize; 3]) -> [usize; 3] {
        [row[0] % self.shape[1], row[1] % self.shape[2], row[2] % self.shape[3]]
    }

    /// Where a row starts, in bytes.
    pub fn row_offset(&self, row: [usize; 3]) -> usize {
        row[0] * self.strides[1] + row[1] * self.strides[2] + row[2] * self.strides[3]
    }

    /// Blocks along dimension 0, and elements along the others.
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
