//! Array views of repacked Q4_0 and Q8_0 tensors, and their dequantization on the device.

use super::Launcher;
use super::operand::COLUMNS;
use super::scratch::Constant;
use crate::acl::{Array, DataType, Operator, Operators};
use crate::buffer::DeviceBuffer;
use crate::planes::{BLOCK_LEN, Format, Planes};
use ggml_plugin_sdk::{Error, Result, Tensor};

/// The operators that [`Quantized::dequantize`] calls.
pub const DEQUANTIZE_NEEDS: &[Operator] = &[Operator::InplaceMul, Operator::IndexSelect];

/// The quants and the scales of a repacked tensor or view. In both arrays, the first three axes are the tensor's.
pub struct Quantized {
    pub format: Format,
    /// The quants as I8, with one row's bytes along the last axis. For Q4_0, each byte holds two values.
    pub quants: Array,
    /// The scales as F16, with one per block of the row along the last axis.
    pub scales: Array,
}

impl Quantized {
    pub fn of(tensor: Tensor<'_>, launcher: &Launcher<'_>) -> Result<Self> {
        let (buffer, start) = DeviceBuffer::holding(tensor, launcher.queue().npu())?;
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

    /// Applies `select`, which picks rows or matrices, to both the quants and the scales.
    pub fn select(&self, mut select: impl FnMut(&Array) -> Result<Array>) -> Result<Self> {
        Ok(Self { format: self.format, quants: select(&self.quants)?, scales: select(&self.scales)? })
    }

    /// Dequantizes the tensor into an F32 temporary.
    pub fn dequantize(&self, launcher: &mut Launcher<'_>) -> Result<Array> {
        let mut shape = self.scales.shape().to_vec();
        shape[COLUMNS] *= BLOCK_LEN;
        let values = launcher.temporary(DataType::F32, &shape)?;
        launcher.scoped(|launcher| {
            match self.format {
                Format::Q8 => launcher.store(&values, &self.quants)?,
                Format::Q4 => look_up_nibbles(launcher, &self.quants, &values)?,
            }
            launcher.mul_in_place(&values.split(COLUMNS, BLOCK_LEN), &self.scales.split(COLUMNS, 1))
        })?;
        Ok(values)
    }
}

/// Unpacks Q4_0 quants to F32. Only the quantized matmul is documented to accept I4, so in place of a cast, each byte
/// is used as an index into a table of 256 pairs of values.
fn look_up_nibbles(launcher: &mut Launcher<'_>, bytes: &Array, values: &Array) -> Result<()> {
    let table = launcher.constant(Constant::Nibbles, || {
        let nibbles = (0..=u8::MAX).flat_map(|byte| [(byte << 4) as i8 >> 4, byte as i8 >> 4]);
        nibbles.flat_map(|nibble| f32::from(nibble).to_ne_bytes()).collect()
    })?;
    let indices = launcher.make_contiguous(&bytes.reinterpreted(DataType::U8), DataType::I32, &[bytes.len()])?;
    let pairs = values.reshaped(&[bytes.len(), 2]).expect("a temporary has no gaps");
    launcher.index_select(&Array::contiguous(table, DataType::F32, &[256, 2]), 0, &indices, &pairs)
}
