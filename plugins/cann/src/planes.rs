//! The device layout of Q4_0 and Q8_0 tensors, and repacking to and from it.
//!
//! ggml stores each block's scale next to its quants, but aclnn's quantized matmul takes them as separate tensors. So
//! on the device a tensor is two arrays, called planes: the quants of all its blocks, followed by the scales of all its
//! blocks. The planes span the tensor that owns the memory, and a view is a range of blocks in each plane.

use crate::acl::DeviceMemory;
use ggml_plugin_sdk::{Result, Tensor, Type};
use std::ops::Range;

/// The number of elements in a Q4_0 or Q8_0 block.
pub const BLOCK_LEN: usize = 32;
pub const SCALE_BYTES: usize = 2;
/// The most blocks that are repacked at a time, which limits the size of the host staging buffers.
const BLOCKS_AT_ONCE: usize = 1 << 17;
/// XOR with this converts both nibbles of a byte between Q4_0's encoding (the value plus 8) and two's complement.
const FLIP_SIGNS: u8 = 0x88;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Format {
    Q4,
    Q8,
}

impl Format {
    /// The format that `ty` is repacked to, or `None` if it keeps ggml's layout on the device.
    pub fn of(ty: Type) -> Option<Self> {
        match ty {
            Type::Q4_0 => Some(Self::Q4),
            Type::Q8_0 => Some(Self::Q8),
            _ => None,
        }
    }

    /// The size in bytes of one block's quants, without its scale.
    pub fn quant_bytes(self) -> usize {
        match self {
            Self::Q4 => BLOCK_LEN / 2,
            Self::Q8 => BLOCK_LEN,
        }
    }

    pub fn block_bytes(self) -> usize {
        SCALE_BYTES + self.quant_bytes()
    }

    /// Repacks one block's quants. In ggml's Q4_0, byte `i` holds elements `i` and `i + 16`. In aclnn's INT4, byte `i`
    /// holds elements `2i` and `2i + 1`. Q8_0 quants are copied unchanged.
    fn quants_to_device(self, ggml: &[u8], device: &mut [u8]) {
        if self == Self::Q8 {
            return device.copy_from_slice(ggml);
        }
        let (first_half, second_half) = device.split_at_mut(8);
        for ((&[even, odd], first), second) in ggml.as_chunks().0.iter().zip(first_half).zip(second_half) {
            *first = (even & 0x0f | odd << 4) ^ FLIP_SIGNS;
            *second = (even >> 4 | odd & 0xf0) ^ FLIP_SIGNS;
        }
    }

    fn quants_from_device(self, device: &[u8], ggml: &mut [u8]) {
        if self == Self::Q8 {
            return ggml.copy_from_slice(device);
        }
        for ((pair, first), second) in ggml.as_chunks_mut().0.iter_mut().zip(&device[..8]).zip(&device[8..]) {
            *pair = [(first & 0x0f | second << 4) ^ FLIP_SIGNS, (first >> 4 | second & 0xf0) ^ FLIP_SIGNS];
        }
    }
}

/// The location of one repacked tensor in its buffer. The offsets that `write`, `read` and `fill` take are byte offsets
/// into the tensor as ggml lays it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Planes {
    pub format: Format,
    start: usize,
    blocks: usize,
}

impl Planes {
    /// Returns the planes of `tensor` (of its source, if it is a view) and its byte offset within them, given its
    /// offset `start` in the buffer. `None` for types that are not repacked.
    pub fn holding(tensor: Tensor<'_>, start: usize) -> Option<(Self, usize)> {
        let (owner, offset) = tensor.view_of().unwrap_or((tensor, 0));
        let format = Format::of(owner.ty())?;
        let blocks = owner.byte_len().div_ceil(format.block_bytes());
        Some((Self { format, start: start - offset, blocks }, offset))
    }

    /// The byte range that both planes together occupy in the buffer.
    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.blocks * self.format.block_bytes()
    }

    /// The byte ranges in the buffer of the quants and of the scales of `blocks`.
    pub fn spans(&self, blocks: Range<usize>) -> [Range<usize>; 2] {
        let quant_bytes = self.format.quant_bytes();
        [(self.start, quant_bytes), (self.start + self.blocks * quant_bytes, SCALE_BYTES)]
            .map(|(plane, bytes)| plane + blocks.start * bytes..plane + blocks.end * bytes)
    }

    pub fn write(&self, memory: &DeviceMemory, offset: usize, data: &[u8]) -> Result<()> {
        for Piece { blocks, skipped, part } in self.pieces(offset, data.len()) {
            let data = &data[part];
            if data.len() == blocks.len() * self.format.block_bytes() {
                self.write_blocks(memory, blocks, data)?;
            } else {
                let mut block = self.read_blocks(memory, blocks.clone())?;
                block[skipped..][..data.len()].copy_from_slice(data);
                self.write_blocks(memory, blocks, &block)?;
            }
        }
        Ok(())
    }

    pub fn read(&self, memory: &DeviceMemory, offset: usize, data: &mut [u8]) -> Result<()> {
        self.pieces(offset, data.len()).try_for_each(|Piece { blocks, skipped, part }| {
            let whole = self.read_blocks(memory, blocks)?;
            data[part.clone()].copy_from_slice(&whole[skipped..][..part.len()]);
            Ok(())
        })
    }

    pub fn fill(&self, memory: &DeviceMemory, offset: usize, len: usize, value: u8) -> Result<()> {
        self.pieces(offset, len)
            .try_for_each(|Piece { part, .. }| self.write(memory, offset + part.start, &vec![value; part.len()]))
    }

    /// Splits a transfer into runs of at most [`BLOCKS_AT_ONCE`] whole blocks. A partial block at either end is a piece
    /// of its own.
    fn pieces(&self, offset: usize, len: usize) -> impl Iterator<Item = Piece> + use<> {
        let (block_bytes, mut done) = (self.format.block_bytes(), 0);
        std::iter::from_fn(move || {
            let (first, skipped, left) = ((offset + done) / block_bytes, (offset + done) % block_bytes, len - done);
            let count = if skipped > 0 { 1 } else { (left / block_bytes).clamp(1, BLOCKS_AT_ONCE) };
            let part = done..done + left.min(count * block_bytes - skipped);
            done = part.end;
            (left > 0).then_some(Piece { blocks: first..first + count, skipped, part })
        })
    }

    fn write_blocks(&self, memory: &DeviceMemory, blocks: Range<usize>, data: &[u8]) -> Result<()> {
        let (format, [quant_span, scale_span]) = (self.format, self.spans(blocks));
        let (mut quants, mut scales) = (vec![0; quant_span.len()], Vec::with_capacity(scale_span.len()));
        for (block, quants) in data.chunks(format.block_bytes()).zip(quants.chunks_mut(format.quant_bytes())) {
            scales.extend_from_slice(&block[..SCALE_BYTES]);
            format.quants_to_device(&block[SCALE_BYTES..], quants);
        }
        memory.write(quant_span.start, &quants)?;
        memory.write(scale_span.start, &scales)
    }

    fn read_blocks(&self, memory: &DeviceMemory, blocks: Range<usize>) -> Result<Vec<u8>> {
        let (format, [quant_span, scale_span]) = (self.format, self.spans(blocks));
        let (mut quants, mut scales) = (vec![0; quant_span.len()], vec![0; scale_span.len()]);
        memory.read(quant_span.start, &mut quants)?;
        memory.read(scale_span.start, &mut scales)?;
        let mut data = vec![0; quants.len() + scales.len()];
        let parts = quants.chunks(format.quant_bytes()).zip(scales.chunks(SCALE_BYTES));
        for (block, (quants, scale)) in data.chunks_mut(format.block_bytes()).zip(parts) {
            block[..SCALE_BYTES].copy_from_slice(scale);
            format.quants_from_device(quants, &mut block[SCALE_BYTES..]);
        }
        Ok(data)
    }
}

/// One step of a transfer: a run of whole blocks, or part of a single block.
struct Piece {
    blocks: Range<usize>,
    /// The number of bytes at the start of the first block that are not part of the transfer.
    skipped: usize,
    /// The piece's byte range in the host data.
    part: Range<usize>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn q4_nibbles_become_signed_and_consecutive() {
        // Elements 0 to 15 are -8 to 7, and elements 16 to 31 are 7 to -8.
        let ggml: [u8; 16] = std::array::from_fn(|index| index as u8 | (15 - index as u8) << 4);
        let (mut device, mut restored) = ([0; 16], [0; 16]);
        Format::Q4.quants_to_device(&ggml, &mut device);
        assert_eq!(device[..8], [0x98, 0xba, 0xdc, 0xfe, 0x10, 0x32, 0x54, 0x76]);
        assert_eq!(device[8..], [0x67, 0x45, 0x23, 0x01, 0xef, 0xcd, 0xab, 0x89]);
        Format::Q4.quants_from_device(&device, &mut restored);
        assert_eq!(restored, ggml);
    }
}
