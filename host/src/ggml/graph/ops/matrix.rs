//! Matrix multiplication, including the MoE operations.

use super::{F32, F32_OR_F16, build, divides, require_rows, require_weights};
use crate::error::require;
use crate::{Context, Result, Tensor};
use ggml_plugin_abi::Type;

impl Context {
    /// Matmul: the dot product of each row of `weights` with each row of the activations `input`. The shapes `[k, m]`
    /// and `[k, n]` give `[m, n]`.
    ///
    /// The weights are broadcast over the third and fourth dimensions of `input`.
    pub fn mul_mat(&self, weights: &Tensor, input: &Tensor) -> Result<Tensor> {
        let (w, x) = (weights.shape(), input.shape());
        require_factors("mul_mat", weights, input)?;
        require!("mul_mat", divides(w[2], x[2]) && divides(w[3], x[3]), "{weights} cannot be repeated over {input}");
        self.checked_shape("mul_mat", Type::F32, &[w[1], x[1], x[2], x[3]])?;
        build!(self, "ggml_mul_mat", weights, input)
    }

    /// [`mul_mat`](Self::mul_mat) by a normalized Hadamard matrix in Sylvester's order, with a hint that lets a backend use
    /// a fast transform and ignore the values of `matrix`. Before ggml 0.11 there is no such hint.
    pub fn mul_mat_hadamard(&self, matrix: &Tensor, input: &Tensor) -> Result<Tensor> {
        const IS_HADAMARD: i32 = 1;
        let [width, ..] = matrix.shape();
        let is_square = matrix.shape() == [width, width, 1, 1] && width.is_power_of_two();
        require!("mul_mat_hadamard", is_square, "{matrix} is not a square whose side is a power of two");
        let result = self.mul_mat(matrix, input)?;
        if self.core().has(c"ggml_mul_mat_set_hint") {
            result.amend("ggml_mul_mat_set_hint", IS_HADAMARD)?;
        }
        Ok(result)
    }

    /// The matmul of a mixture of experts (MoE): multiplies each token by the experts that `ids` selects for it.
    ///
    /// `experts` is `[k, m, experts]`, `ids` is `[used, tokens]`, and `input` is `[k, used or 1, tokens]`, where `used`
    /// is the number of experts for each token. The result is `[m, used, tokens]`. A token's ids must be distinct.
    pub fn mul_mat_id(&self, experts: &Tensor, input: &Tensor, ids: &Tensor) -> Result<Tensor> {
        const OP: &str = "mul_mat_id";
        let (w, x, i) = (experts.shape(), input.shape(), ids.shape());
        require_factors(OP, experts, input)?;
        require_rows(OP, input, F32)?;
        require_rows(OP, ids, &[Type::I32])?;
        require!(
            OP,
            w[3] == 1 && x[3] == 1 && i[2..] == [1, 1],
            "{experts}, {input} or {ids} has a dimension too many"
        );
        require!(OP, i[1] == x[2] && divides(x[1], i[0]), "{ids} does not give experts for each token of {input}");
        require!(OP, i[0] <= w[2], "{ids} uses more experts than {experts} has");
        self.checked_shape(OP, Type::F32, &[w[1], i[0], x[2]])?;
        build!(self, "ggml_mul_mat_id", experts, input, ids)
    }

    /// Adds each expert's row of `biases` to the result of [`mul_mat_id`](Self::mul_mat_id).
    pub fn add_id(&self, a: &Tensor, biases: &Tensor, ids: &Tensor) -> Result<Tensor> {
        require_rows("add_id", a, F32)?;
        require_rows("add_id", biases, F32)?;
        require_rows("add_id", ids, &[Type::I32])?;
        let [length, used, tokens, _] = a.shape();
        require!("add_id", biases.shape()[0] == length, "the rows of {a} and {biases} differ in length");
        require!("add_id", ids.shape() == [used, tokens, 1, 1], "{ids} does not give an expert for each row of {a}");
        build!(self, "ggml_add_id", a, biases, ids)
    }

    /// The sum of the outer products of matching rows: `[m, k]` and `[n, k]` give `[m, n]`.
    pub fn out_prod(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let (left, right) = (a.shape(), b.shape());
        require_rows("out_prod", a, F32)?;
        require_rows("out_prod", b, F32)?;
        require_upright("out_prod", a)?;
        let fit = left[1] == right[1] && divides(left[2], right[2]) && divides(left[3], right[3]);
        require!("out_prod", fit, "{a} and {b} do not have matching rows");
        self.checked_shape("out_prod", Type::F32, &[left[0], right[0], right[2], right[3]])?;
        build!(self, "ggml_out_prod", a, b)
    }
}

/// Checks the types, layouts and row lengths of a matmul's operands.
fn require_factors(operation: &'static str, weights: &Tensor, input: &Tensor) -> Result<()> {
    require_weights(operation, weights)?;
    require_upright(operation, weights)?;
    require_rows(operation, input, F32_OR_F16)?;
    let (left, right) = (weights.shape()[0], input.shape()[0]);
    require!(operation, left == right, "the rows of {weights} and {input} differ in length");
    Ok(())
}

/// Requires that `tensor` is not transposed in the sense of `ggml_is_transposed`, which is also true of empty rows.
fn require_upright(operation: &'static str, tensor: &Tensor) -> Result<()> {
    require!(operation, tensor.strides()[0] <= tensor.strides()[1], "{tensor} is transposed or has empty rows");
    Ok(())
}
