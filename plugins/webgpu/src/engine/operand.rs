//! A tensor as a kernel operand: its storage, offset, type, shape and byte strides.

use super::Format;
use ggml_plugin_sdk::Type;
use std::ops::Range;

/// The memory that holds an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    /// A tensor buffer, by its index in `Lowered::buffers`.
    Buffer(usize),
    Scratch(Scratch),
    /// The codebook of a type.
    Codebook(Type),
    /// No memory: the node is only being checked for support.
    Unplaced,
}

/// A stream's scratch buffers, which hold the intermediate results that are not tensors of the graph.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scratch {
    General,
    /// The converted activations of a matmul. They have a buffer of their own, so that the expert lists of an MoE layer
    /// outlast them.
    Activations,
    /// The classified tiles of an attention mask, which outlast a layer in a buffer of their own.
    MaskTiles,
}

/// One value for each [`Scratch`] buffer.
pub type PerScratch<T> = [T; 3];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Operand {
    pub storage: Storage,
    pub offset: usize,
    pub format: &'static Format,
    pub shape: [usize; 4],
    pub strides: [usize; 4],
    pub repacked: bool,
}

impl Operand {
    pub fn contiguous(storage: Storage, offset: usize, format: &'static Format, shape: [usize; 4]) -> Self {
        Self { storage, offset, format, shape, strides: [0; 4], repacked: false }.reshaped(shape)
    }

    pub fn ty(&self) -> Type {
        self.format.ty
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    pub fn row_count(&self) -> usize {
        self.shape[1..].iter().product()
    }

    /// The byte range from the operand's first element to the end of its last.
    pub fn span(&self) -> Range<usize> {
        let steps = self.steps().into_iter().zip(self.strides);
        let last: usize = steps.map(|(steps, stride)| steps.saturating_sub(1) * stride).sum();
        self.offset..self.offset + last + self.format.block_bytes
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (own, others) = (self.span(), other.span());
        self.storage == other.storage
            && self.storage != Storage::Unplaced
            && own.start < others.end
            && others.start < own.end
    }

    /// Whether no two of the operands overlap.
    pub fn are_apart(operands: &[Self]) -> bool {
        operands.iter().enumerate().all(|(index, own)| operands[..index].iter().all(|earlier| !earlier.overlaps(own)))
    }

    pub fn has_contiguous_rows(&self) -> bool {
        self.steps()[0] == 1 || self.strides[0] == self.format.block_bytes
    }

    /// Whether shaders may access the operand in aligned pieces of [`Format::load_bytes`].
    pub fn is_aligned(&self) -> bool {
        let load = self.format.load_bytes;
        let whole_loads = match self.format.is_quantized() {
            true => self.repacked || self.format.block_bytes.is_multiple_of(load),
            false => self.format.is_float() && self.shape[0].is_multiple_of(8),
        };
        whole_loads
            && self.has_contiguous_rows()
            && self.offset.is_multiple_of(load)
            && (1..4).all(|dim| self.shape[dim] == 1 || self.strides[dim].is_multiple_of(load))
    }

    /// The same memory as a contiguous operand of another shape.
    pub fn reshaped(self, shape: [usize; 4]) -> Self {
        let row = self.format.row_bytes(shape[0]);
        Self { shape, strides: [self.format.block_bytes, row, row * shape[1], row * shape[1] * shape[2]], ..self }
    }

    /// A permuted view, whose dimension `i` is dimension `order[i]` of `self`.
    pub fn permuted(self, order: [usize; 4]) -> Self {
        Self { shape: order.map(|dim| self.shape[dim]), strides: order.map(|dim| self.strides[dim]), ..self }
    }

    /// A view of `len` columns, starting at column `start`.
    pub fn columns(mut self, start: usize, len: usize) -> Self {
        self.offset += start * self.strides[0];
        self.shape[0] = len;
        self
    }

    /// Reinterprets the bytes of each row as integers, for copying without conversion. `None` unless rows are
    /// contiguous.
    pub fn as_integers(mut self) -> Option<Self> {
        let ty = [Type::I32, Type::I8, Type::I16, Type::I8][self.format.block_bytes % 4];
        let format = Format::of(ty).filter(|_| self.has_contiguous_rows())?;
        self.shape[0] = self.format.row_bytes(self.shape[0]) / format.block_bytes;
        self.strides[0] = format.block_bytes;
        Some(Self { format, ..self })
    }

    /// `self`, if its elements are F32, F16, BF16 or FP8.
    pub fn floats(self) -> Option<Self> {
        self.format.is_float().then_some(self)
    }

    /// `self`, if it is F32 and its rows are contiguous.
    pub fn f32_rows(self) -> Option<Self> {
        (self.ty() == Type::F32 && self.has_contiguous_rows()).then_some(self)
    }

    /// `self`, if shaders can read its rows as floats: it has a float type, or is quantized with contiguous rows.
    pub fn decodable(self) -> Option<Self> {
        (self.format.is_float() || self.format.is_quantized() && self.has_contiguous_rows()).then_some(self)
    }

    /// The shape, with dimension 0 counted in blocks instead of elements.
    fn steps(&self) -> [usize; 4] {
        [self.shape[0] / self.format.block_len, self.shape[1], self.shape[2], self.shape[3]]
    }
}
