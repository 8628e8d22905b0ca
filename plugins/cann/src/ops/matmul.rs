//! MUL_MAT, with `aclnnMatmul` for float weights and `aclnnWeightQuantBatchMatmulV2` for Q4_0 and Q8_0.

use super::operand::{grid, is_float, is_quantized};
use super::quantized::{DEQUANTIZE_NEEDS, Quantized};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operator, Operators};
use crate::chip::Chip;
use crate::planes::{BLOCK_LEN, Format};
use ggml_plugin_sdk::op::{MulMat, Precision};
use ggml_plugin_sdk::{Result, Tensor};

/// The largest `k` and `n` (the weights' row length and row count) that the quantized matmul operator accepts.
const MAX_QUANTIZED_SIDE: usize = 65_535;
/// The most weight rows per operator call. It is a multiple of 32, which keeps every chunk's address aligned.
const ROWS_AT_ONCE: usize = MAX_QUANTIZED_SIDE / 32 * 32;

/// aclnn's `cubeMathType`: the precision that a float matmul computes in.
#[derive(Clone, Copy)]
enum Math {
    KeepType = 0,
    AllowLowerPrecision = 1,
    UseF16 = 2,
}

/// The weights of a matmul, with a tensor's four axes.
pub enum Weights {
    Float(Array),
    Quantized(Quantized),
}

impl Weights {
    pub fn of(tensor: Tensor<'_>, launcher: &Launcher<'_>) -> Result<Self> {
        match is_quantized(tensor) {
            true => Quantized::of(tensor, launcher).map(Self::Quantized),
            false => launcher.array(tensor).map(Self::Float),
        }
    }

    /// Applies `select`, which picks rows or matrices, to each array that holds the weights.
    pub fn select(&self, mut select: impl FnMut(&Array) -> Result<Array>) -> Result<Self> {
        match self {
            Self::Float(weights) => select(weights).map(Self::Float),
            Self::Quantized(weights) => weights.select(select).map(Self::Quantized),
        }
    }
}

/// How the matmuls of a MUL_MAT or MUL_MAT_ID node are computed.
#[derive(Clone, Copy)]
pub struct Method {
    is_quantized: bool,
    needs_f32: bool,
    chip: Chip,
}

impl Method {
    /// `None` if the chip cannot multiply tensors of these types at the requested precisions.
    pub fn choose(
        [weights, input, out]: [Tensor<'_>; 3],
        accumulator: Precision,
        input_precision: Precision,
        chip: Chip,
    ) -> Option<Self> {
        let rules_out_f16 = |precision| matches!(precision, Precision::F32 | Precision::BF16);
        let weights_fit = is_float(weights) || is_quantized(weights) && weights.shape()[0] <= MAX_QUANTIZED_SIDE;
        let is_precise_enough = !rules_out_f16(input_precision) || chip.has_f32_matmul();
        let needs_f32 = rules_out_f16(accumulator) || rules_out_f16(input_precision);
        let method = Self { is_quantized: is_quantized(weights), needs_f32, chip };
        (weights_fit && is_float(input) && is_float(out) && is_precise_enough).then_some(method)
    }

    /// The operators that [`multiply`](Self::multiply) calls.
    pub fn needs(self) -> Vec<Operator> {
        match (self.is_quantized, self.needs_f32) {
            (true, false) => vec![Operator::WeightQuantBatchMatmulV2],
            (true, true) => [DEQUANTIZE_NEEDS, &[Operator::Matmul]].concat(),
            (false, _) => vec![Operator::Matmul],
        }
    }

    /// Multiplies as MUL_MAT does, with its broadcasting.
    pub fn multiply(self, launcher: &mut Launcher<'_>, weights: &Weights, input: &Array, out: &Array) -> Result<()> {
        let weights = match weights {
            Weights::Quantized(weights) if !self.needs_f32 => return quantized(launcher, weights, input, out),
            // The quantized operator works in 16 bits, so F32 precision needs dequantized weights and the float matmul.
            Weights::Quantized(weights) => weights.dequantize(launcher)?,
            Weights::Float(weights) => weights.clone(),
        };
        let exact = if self.chip.has_f32_matmul() { Math::KeepType } else { Math::AllowLowerPrecision };
        // The result has the type of the wider operand, so F32 activations keep it from overflowing F16.
        let (weights, input_type, math) = match (weights.ty(), self.needs_f32) {
            (DataType::F16, false) => (weights, DataType::F32, Math::UseF16),
            // aclnn does not accept a BF16 operand together with one of another type.
            (DataType::BF16, false) => (weights, DataType::BF16, Math::KeepType),
            (DataType::BF16, true) => (launcher.converted(&weights, DataType::F32)?, DataType::F32, exact),
            _ => (weights, DataType::F32, exact),
        };
        let input = launcher.converted(input, input_type)?;
        launcher.with_output(out, input_type, &[&weights, &input], |launcher, out| {
            float(launcher, &weights, &input, out, math)
        })
    }
}

pub fn mul_mat<'g>(op: MulMat<'g>, out: Tensor<'g>, chip: Chip) -> Option<Kernel<'g>> {
    let method = Method::choose([op.weights, op.input, out], op.accumulator, op.input_precision, chip)?;
    kernel(&method.needs(), move |launcher| {
        let (weights, input, out) =
            (Weights::of(op.weights, launcher)?, launcher.array(op.input)?, launcher.array(out)?);
        method.multiply(launcher, &weights, &input, &out)
    })
}

/// Makes ggml's broadcast of the weights explicit, by splitting each of the two batch axes of `array` in two.
///
/// Consecutive batches share one weight matrix, as query heads share a KV head in grouped-query attention. The result
/// has the shape `[w3, ne3 / w3, w2, ne2 / w2, ne1, ne0]`, where `w3` and `w2` are the weights' batch sizes.
fn split_batches(weights: &Array, array: &Array) -> Array {
    [1, 0].into_iter().fold(array.clone(), |array, axis| array.split(axis, array.shape()[axis] / weights.shape()[axis]))
}

fn float(launcher: &mut Launcher<'_>, weights: &Array, input: &Array, out: &Array, math: Math) -> Result<()> {
    let [weights, input, out] = [weights, input, out].map(|array| split_batches(weights, array));
    // Where the strides allow, fold the batches that share a weight matrix (such as the query heads of one KV head)
    // into the row axis. That avoids broadcasting the weights.
    let operands = match (input.merged(3), out.merged(3)) {
        (Some(input), Some(out)) => Array::squeeze([weights.select(3, 0), input, out], 3),
        _ => Array::squeeze([weights, input, out], 4),
    };
    let [weights, input, out] = operands;
    launcher.matmul(&input, &weights.transposed(), &out, math as i8)
}

/// The matmul with Q4_0 or Q8_0 weights. The operator has no batch axis, so this loops over the weight matrices, and
/// multiplies each with all the activation rows that use it.
///
/// The operator's activations, scales and result share one type, F16 or BF16. Only BF16 has the range of F32, and it
/// still rounds activations less than the CPU backend's 8-bit blocks do.
fn quantized(launcher: &mut Launcher<'_>, weights: &Quantized, input: &Array, out: &Array) -> Result<()> {
    let &[volumes, planes, rows, blocks] = weights.scales.shape() else { unreachable!("a tensor has four axes") };
    let [input, out] = [input, out].map(|array| split_batches(&weights.scales, array));
    // The operator's group size must be less than `k`. For rows of a single block, 0 selects one scale per row.
    let group = if blocks == 1 { 0 } else { BLOCK_LEN as i32 };
    let quant_type = if weights.format == Format::Q4 { DataType::I4 } else { DataType::I8 };
    grid(volumes, planes).try_for_each(|matrix @ [volume, plane]| {
        let [input, out] = [&input, &out].map(|array| array.select(2, plane).select(0, volume));
        let batch = out.len() / rows;
        launcher.scoped(|launcher| {
            let x = launcher.make_contiguous(&input, DataType::BF16, &[batch, blocks * BLOCK_LEN])?;
            (0..rows).step_by(ROWS_AT_ONCE).try_for_each(|first| {
                let count = ROWS_AT_ONCE.min(rows - first);
                launcher.scoped(|launcher| {
                    let mut part_of = |plane: &Array, ty| {
                        let part = plane.at(&matrix).narrow(0, first, count);
                        launcher.make_contiguous(&part, ty, part.shape())
                    };
                    let quants = part_of(&weights.quants, DataType::I8)?.reinterpreted(quant_type).transposed();
                    let scales = part_of(&weights.scales, DataType::BF16)?.transposed();
                    launcher.with_output(&out.narrow(3, first, count), DataType::BF16, &[&x], |launcher, out| {
                        let out = out.reshaped(&[batch, count]).expect("a result has no gaps");
                        launcher.quantized_matmul(&x, &quants, &scales, None, None, None, None, group, &out)
                    })
                })
            })
        })
    })
}
