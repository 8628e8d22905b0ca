//! Matmuls and other matrix operations.

use super::Op;
use super::decoder::{Decode, Decoded, Decoder, Unknown, require};
use crate::{Tensor, Type};

/// The lowest precision that the application allows for part of an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// The backend chooses.
    Default,
    /// F32 only.
    F32,
    /// BF16 or F32, because the values need more range than F16 has.
    BF16,
    /// F16 or better.
    F16,
    /// 8-bit blocks or better.
    Q8,
    /// 4-bit blocks or better.
    Q4,
}

impl Precision {
    /// Converts to ggml's `enum ggml_prec`.
    pub const fn to_raw(self) -> i32 {
        match self {
            Self::Default => 0,
            Self::F32 => 10,
            Self::BF16 => 15,
            Self::F16 => 20,
            Self::Q8 => 30,
            Self::Q4 => 40,
        }
    }
}

impl Decoder<'_> {
    pub(super) fn precision(&mut self, index: usize) -> Result<Precision, Unknown> {
        use Precision::{BF16, Default, F16, F32, Q4, Q8};
        self.one_of(index, &[Default, F32, BF16, F16, Q8, Q4], Precision::to_raw)
    }
}

/// MUL_MAT: `out[m, n, i, j] = dot(weights[.., m, i / ri, j / rj], input[.., n, i, j])`.
///
/// The weights are broadcast: `ri` and `rj` are the ratios of `input`'s length to that of `weights` along dimensions 2
/// and 3.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MulMat<'a> {
    /// The weights, `[k, m, ..]`.
    pub weights: Tensor<'a>,
    /// The activations, `[k, n, ..]`.
    pub input: Tensor<'a>,
    /// The lowest precision allowed for accumulating the sums.
    pub accumulator: Precision,
    /// The lowest precision to which the activations may be converted or quantized.
    pub input_precision: Precision,
    /// A hint that the weights are a normalized Hadamard matrix, so a fast Hadamard transform gives the same result.
    pub hadamard: bool,
}

/// MUL_MAT_ID, the matmul of a mixture of experts (MoE):
/// `out[m, i, t] = dot(experts[.., m, ids[i, t]], input[.., i % rows, t])`, where `rows` is the length of `input` along
/// dimension 1. An id of -1 gives a row of zeros.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MulMatId<'a> {
    /// The experts' weights, `[k, m, experts]`.
    pub experts: Tensor<'a>,
    /// The activations, `[k, rows, tokens]`, where `rows` divides the number of experts chosen per token.
    pub input: Tensor<'a>,
    /// The experts chosen for each token, `[chosen, tokens]` in I32. The rows are often not contiguous with each other.
    pub ids: Tensor<'a>,
    /// The lowest precision allowed for accumulating the sums.
    pub accumulator: Precision,
    /// The lowest precision to which the activations may be converted or quantized.
    pub input_precision: Precision,
}

pub(super) const DECODERS: &[(&str, Decode)] =
    &[("MUL_MAT", mul_mat), ("MUL_MAT_ID", mul_mat_id), ("OUT_PROD", outer_product), ("SOLVE_TRI", solve_triangular)];

fn mul_mat<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (weights, input) = (node.source(0)?, node.source(1)?);
    let ([k, m, w2, w3], [input_k, n, i2, i3]) = (weights.shape(), input.shape());
    require(k == input_k && i2.is_multiple_of(w2) && i3.is_multiple_of(w3) && node.output.shape() == [m, n, i2, i3])?;
    let (accumulator, hadamard, input_precision) = (node.precision(0)?, node.flag(1)?, node.precision(3)?);
    Ok(Op::MulMat(MulMat { weights, input, accumulator, input_precision, hadamard }))
}

fn mul_mat_id<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (experts, input, ids) = (node.source(0)?, node.source(1)?, node.source(2)?);
    let ([k, m, _, e3], [input_k, rows, tokens, i3], chosen) = (experts.shape(), input.shape(), ids.shape()[0]);
    require(k == input_k && (e3, i3) == (1, 1) && chosen.is_multiple_of(rows))?;
    require(ids.ty() == Type::I32 && ids.shape() == [chosen, tokens, 1, 1])?;
    require(node.output.shape() == [m, chosen, tokens, 1])?;
    let (accumulator, input_precision) = (node.precision(0)?, node.precision(3)?);
    Ok(Op::MulMatId(MulMatId { experts, input, ids, accumulator, input_precision }))
}

fn outer_product<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let [a, b] = node.sources([0, 1])?;
    let ([m, k, a2, a3], [n, b_k, b2, b3]) = (a.shape(), b.shape());
    require(k == b_k && b2.is_multiple_of(a2) && b3.is_multiple_of(a3) && node.output.shape() == [m, n, b2, b3])?;
    Ok(Op::OuterProduct { a, b })
}

fn solve_triangular<'a>(node: &mut Decoder<'a>) -> Decoded<'a> {
    let (a, b) = (node.source(0)?, node.same_shape(1)?);
    let [_, n, planes, volumes] = b.shape();
    require(a.shape() == [n, n, planes, volumes])?;
    Ok(Op::SolveTriangular { a, b })
}
