//! MUL_MAT.

use super::operand::{grid, is_float, is_quantized};
use super::quantized::Quantized;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, DataType, Operators};
use crate::chip::Chip;
use crate::planes::{BLOCK_LEN, Format};
use ggml_plugin_sdk::op::{MulMat, Precision};
use ggml_plugin_sdk::{Result, Tensor};

/// The quantized operator's limit on both sides of the weights.
const MAX_QUANTIZED_SIDE: usize = 65_535;
/// Weights with more rows take several calls, each of which starts on an aligned address.
const ROWS_AT_ONCE: usize = MAX_QUANTIZED_SIDE / 32 * 32;

/// aclnn's `cubeMathType`.
#[derive(Clone, Copy)]
enum Math {
    KeepType = 0,
    AllowLowerPrecision = 1,
    UseF16 = 2,
}

pub fn mul_mat<'g>(product: MulMat<'g>, out: Tensor<'g>, chip: Chip) -> Option<Kernel<'g>> {
    let MulMat { weights, input, accumulator, input_precision, .. } = product;
    let rules_out_f16 = |precision| matches!(precision, Precision::F32 | Precision::BF16);
    let weights_fit = is_float(weights) || is_quantized(weights) && weights.shape()[0] <= MAX_QUANTIZED_SIDE;
    if !weights_fit || !is_float(input) || !is_float(out) || rules_out_f16(input_precision) && !chip.has_f32_matmul() {
        return None;
    }
    let needs_f32 = rules_out_f16(accumulator) || rules_out_f16(input_precision);
    kernel(move |npu| {
        let (input, out) = (npu.array(input)?, npu.array(out)?);
        let weights = match is_quantized(weights) {
            true if !needs_f32 => return quantized(npu, &Quantized::of(weights, npu)?, &input, &out),
            // The quantized operator's input and result are F16.
            true => Quantized::of(weights, npu)?.decode(npu)?,
            false => npu.array(weights)?,
        };
        let exact = if chip.has_f32_matmul() { Math::KeepType } else { Math::AllowLowerPrecision };
        // The result has the wider operand's type, so an input of F32 keeps the sums from overflowing.
        let (weights, input_type, math) = match (weights.ty(), needs_f32) {
            (DataType::F16, false) => (weights, DataType::F32, Math::UseF16),
            // BF16 mixes with no other type.
            (DataType::BF16, false) => (weights, DataType::BF16, Math::KeepType),
            (DataType::BF16, true) => (npu.converted(&weights, DataType::F32)?, DataType::F32, exact),
            _ => (weights, DataType::F32, exact),
        };
        let input = npu.converted(&input, input_type)?;
        npu.produce(&out, input_type, &[&weights, &input], |npu, out| float(npu, &weights, &input, out, math))
    })
}

/// Neighbouring planes share a matrix of weights. This gives the axes: which volume of the weights, which of the
/// volumes that share it, the same two for planes, rows and columns.
fn grouped_by(weights: &Array, array: &Array) -> Array {
    [1, 0].into_iter().fold(array.clone(), |array, axis| array.split(axis, array.shape()[axis] / weights.shape()[axis]))
}

fn float(npu: &mut Launcher<'_>, weights: &Array, input: &Array, out: &Array, math: Math) -> Result<()> {
    let [weights, input, out] = [weights, input, out].map(|array| grouped_by(weights, array));
    // Planes that can be read as more rows, such as the heads of a query group, spare a broadcast of the weights.
    let operands = match (input.merged(3), out.merged(3)) {
        (Some(input), Some(out)) => Array::squeeze([weights.select(3, 0), input, out], 3),
        _ => Array::squeeze([weights, input, out], 4),
    };
    let [weights, input, out] = operands;
    npu.matmul(&input, &weights.transposed(), &out, math as i8)
}

/// The operator takes one matrix, so each is multiplied with all the rows that share it.
fn quantized(npu: &mut Launcher<'_>, weights: &Quantized, input: &Array, out: &Array) -> Result<()> {
    let &[volumes, planes, rows, blocks] = weights.scales.shape() else { unreachable!("a tensor has four axes") };
    let [input, out] = [input, out].map(|array| grouped_by(&weights.scales, array));
    // A group must be shorter than the row. 0 means one scale for all of it.
    let group = if blocks == 1 { 0 } else { BLOCK_LEN as i32 };
    let quant_type = if weights.format == Format::Q4 { DataType::I4 } else { DataType::I8 };
    grid(volumes, planes).try_for_each(|matrix @ [volume, plane]| {
        let [input, out] = [&input, &out].map(|array| array.select(2, plane).select(0, volume));
        let batch = out.len() / rows;
        npu.scoped(|npu| {
            let x = npu.packed(&input, DataType::F16, &[batch, blocks * BLOCK_LEN])?;
            (0..rows).step_by(ROWS_AT_ONCE).try_for_each(|first| {
                let count = ROWS_AT_ONCE.min(rows - first);
                npu.scoped(|npu| {
                    let mut part_of = |plane: &Array| {
                        let part = plane.at(&matrix).narrow(0, first, count);
                        npu.packed(&part, part.ty(), part.shape())
                    };
                    let quants = part_of(&weights.quants)?.reinterpreted(quant_type).transposed();
                    let scales = part_of(&weights.scales)?.transposed();
                    npu.produce(&out.narrow(3, first, count), DataType::F16, &[&x], |npu, out| {
                        let out = out.reshaped(&[batch, count]).expect("a result has no gaps");
                        npu.quantized_matmul(&x, &quants, &scales, None, None, None, None, group, &out)
                    })
                })
            })
        })
    })
}
