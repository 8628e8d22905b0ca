//! Q4_0 and Q8_0 tensors as arrays.

use super::Launcher;
use super::operand::COLUMNS;
use super::scratch::Constant;
use crate::acl::{Array, DataType, Operators};
use crate::buffer::DeviceBuffer;
use crate::planes::{BLOCK_LEN, Format, Planes};
use ggml_plugin_sdk::{Error, Result, Tensor};

/// A tensor's part of both planes. The leading axes are the tensor's.
pub struct Quantized {
    pub format: Format,
    /// I8, a row's bytes along the last axis.
    pub quants: Array,
    /// F16, a row's blocks along the last axis.
    pub scales: Array,
}

impl Quantized {
    pub fn of(tensor: Tensor<'_>, npu: &Launcher<'_>) -> Result<Self> {
        let (buffer, start) = DeviceBuffer::holding(tensor, npu.queue().npu())?;
        let (planes, offset) =
            Planes::holding(tensor, start).ok_or_else(|| Error::Failed(format!("{tensor:?} is not quantized")))?;
        let (format, block_bytes) = (planes.format, planes.format.block_bytes());
        let [quants, scales] = planes.spans(offset / block_bytes..(offset + tensor.byte_len()) / block_bytes);
        let plane = |span: std::ops::Range<usize>, ty, per_block: usize| {
            let [width, rows, planes, volumes] = tensor.shape();
            let [_, row, plane, volume] = tensor.strides().map(|bytes| bytes / block_bytes * per_block);
            let (shape, strides) = ([volumes, planes, rows, width / BLOCK_LEN * per_block], [volume, plane, row, 1]);
            buffer.memory().at(span.start, span.len()).map(|address| Array::strided(address, ty, &shape, &strides))
        };
        let quants = plane(quants, DataType::I8, format.quant_bytes())?;
        Ok(Self { format, quants, scales: plane(scales, DataType::F16, 1)? })
    }

    /// The values, as a temporary of F32.
    pub fn decode(&self, npu: &mut Launcher<'_>) -> Result<Array> {
        let mut shape = self.scales.shape().to_vec();
        shape[COLUMNS] *= BLOCK_LEN;
        let values = npu.temporary(DataType::F32, &shape)?;
        npu.scoped(|npu| {
            match self.format {
                Format::Q8 => npu.store(&values, &self.quants)?,
                Format::Q4 => look_up_nibbles(npu, &self.quants, &values)?,
            }
            npu.mul_in_place(&values.split(COLUMNS, BLOCK_LEN), &self.scales.split(COLUMNS, 1))
        })?;
        Ok(values)
    }
}

/// Only the matrix product is documented to read I4, so each byte picks its two values from a table.
fn look_up_nibbles(npu: &mut Launcher<'_>, bytes: &Array, values: &Array) -> Result<()> {
    let table = npu.constant(Constant::Nibbles, || {
        let nibbles = (0..=u8::MAX).flat_map(|byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
        nibbles.flat_map(|nibble| f32::from(nibble).to_ne_bytes()).collect()
    })?;
    let indices = npu.packed(&bytes.reinterpreted(DataType::U8), DataType::I32, &[bytes.len()])?;
    let pairs = values.reshaped(&[bytes.len(), 2]).expect("a temporary has no gaps");
    npu.index_select(&Array::contiguous(table, DataType::F32, &[256, 2]), 0, &indices, &pairs)
}
