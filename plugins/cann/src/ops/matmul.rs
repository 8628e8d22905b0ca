//! MUL_MAT, with `aclnnMatmul` for float weights and `aclnnWeightQuantBatchMatmulV2` for Q4_0 and Q8_0.

use super::operand::{grid, is_float, is_quantized};
use super::quantized::Quantized;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operators};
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

pub fn mul_mat<'g>(op: MulMat<'g>, out: Tensor<'g>, chip: Chip) -> Option<Kernel<'g>> {
    let MulMat { weights, input, accumulator, input_precision, .. } = op;
    let rules_out_f16 = |precision| matches!(precision, Precision::F32 | Precision::BF16);
    let weights_fit = is_float(weights) || is_quantized(weights) && weights.shape()[0] <= MAX_QUANTIZED_SIDE;
    if !weights_fit || !is_float(input) || !is_float(out) || rules_out_f16(input_precision) && !chip.has_f32_matmul() {
        return None;
    }
    let needs_f32 = rules_out_f16(accumulator) || rules_out_f16(input_precision);
    kernel(move |launcher| {
        let (input, out) = (launcher.array(input)?, launcher.array(out)?);
        let weights = match is_quantized(weights) {
            true if !needs_f32 => return quantized(launcher, &Quantized::of(weights, launcher)?, &input, &out),
            // The quantized operator takes F16 activations and returns F16, so F32 precision needs dequantized weights
            // and the float matmul.
            true => Quantized::of(weights, launcher)?.dequantize(launcher)?,
            false => launcher.array(weights)?,
        };
        let exact = if chip.has_f32_matmul() { Math::KeepType } else { Math::AllowLowerPrecision };
        // The result has the type of the wider operand, so F32 activations keep it from overflowing F16.
        let (weights, input_type, math) = match (weights.ty(), needs_f32) {
            (DataType::F16, false) => (weights, DataType::F32, Math::UseF16),
            // aclnn does not accept a BF16 operand together with one of another type.
            (DataType::BF16, false) => (weights, DataType::BF16, Math::KeepType),
            (DataType::BF16, true) => (launcher.converted(&weights, DataType::F32)?, DataType::F32, exact),
            _ => (weights, DataType::F32, exact),
        };
        let input = launcher.converted(&input, input_type)?;
        launcher.with_output(&out, input_type, &[&weights, &input], |launcher, out| {
            float(launcher, &weights, &input, out, math)
        })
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
            let x = launcher.make_contiguous(&input, DataType::F16, &[batch, blocks * BLOCK_LEN])?;
            (0..rows).step_by(ROWS_AT_ONCE).try_for_each(|first| {
                let count = ROWS_AT_ONCE.min(rows - first);
                launcher.scoped(|launcher| {
                    let mut part_of = |plane: &Array| {
                        let part = plane.at(&matrix).narrow(0, first, count);
                        launcher.make_contiguous(&part, part.ty(), part.shape())
                    };
                    let quants = part_of(&weights.quants)?.reinterpreted(quant_type).transposed();
                    let scales = part_of(&weights.scales)?.transposed();
                    launcher.with_output(&out.narrow(3, first, count), DataType::F16, &[&x], |launcher, out| {
                        let out = out.reshaped(&[batch, count]).expect("a result has no gaps");
                        launcher.quantized_matmul(&x, &quants, &scales, None, None, None, None, group, &out)
                    })
                })
            })
        })
    })
}
