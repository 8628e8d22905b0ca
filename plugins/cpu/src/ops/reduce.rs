//! Operations that reduce over each row: norms, SOFT_MAX, SUM_ROWS, MEAN and CUMSUM.

use super::{Planner, is_f32};
use crate::isa::Isa;
use crate::kernels::convert::{F16, widen};
use crate::kernels::reduce::{normalize, soft_max, sum};
use crate::plan::Plan;
use crate::strided::Strided;
use ggml_plugin_sdk::op::{BinaryOp, NormOp, ReduceOp, SoftMax};
use ggml_plugin_sdk::{Node, Result, Tensor, Type};

pub fn accepts_soft_max(op: &SoftMax<'_>, out: Tensor<'_>) -> bool {
    [op.x, out].into_iter().chain(op.sinks).all(is_f32)
        && op.mask.is_none_or(|mask| matches!(mask.ty(), Type::F32 | Type::F16) && mask.has_contiguous_rows())
}

/// The logit of a head's attention sink, or minus infinity if there are no sinks.
///
/// # Safety
/// If given, `sinks` must be a readable F32 tensor with more than `head` elements.
pub unsafe fn sink_of(sinks: Option<&Strided>, head: usize) -> f32 {
    // SAFETY: the caller guarantees that element `head` is a readable F32.
    sinks.map_or(f32::NEG_INFINITY, |sinks| unsafe { *sinks.element([head, 0, 0, 0]) })
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    /// Plans a norm, fused with the MUL by weights that usually follows. Returns the number of later nodes fused.
    pub(super) fn norm(
        &mut self,
        op: (NormOp, f32),
        x: Tensor<'g>,
        normalized: Tensor<'g>,
        next: Option<&Node<'g>>,
    ) -> Result<usize> {
        let (isa, x) = (self.isa, Strided::of(x)?);
        let (mut weights, mut out) = (None, Strided::of(normalized)?);
        if let Some(next) = next
            && let Some(partner) = self.fusable_operand(normalized, next, BinaryOp::Mul)
        {
            let (partner, product) = (Strided::of(partner)?, Strided::of(*next.output())?);
            if product.can_replace(&x) && product.can_replace(&partner) {
                (weights, out) = (Some(partner), product);
            }
        }
        let reads = [x.span()].into_iter().chain(weights.map(|weights| weights.span()));
        self.plan.add_rows((reads, out.span()), out.shape(), move |row, _| {
            let weights = weights.as_ref().map(|weights| weights.repeated_row::<f32>(row).cast_const());
            // SAFETY: `x`, `weights` and `out` have contiguous F32 rows of one width. If the MUL is fused,
            // `can_replace` ruled out a partial overlap with `out`.
            unsafe { normalize(isa, op, x.row(row), weights, out.row(row), out.shape()[0]) };
            Ok(())
        });
        Ok(weights.is_some().into())
    }

    pub(super) fn soft_max(&mut self, op: &SoftMax<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, out, scale) = (self.isa, Strided::of(op.x)?, Strided::of(out)?, op.scale);
        let (mask, sinks) = (op.mask.map(Strided::of).transpose()?, op.sinks.map(Strided::of).transpose()?);
        let [width, _, heads, _] = out.shape();
        let slopes: Vec<_> = (0..heads).map(|head| op.slope(head)).collect();
        let reads = [Some(x), mask, sinks].into_iter().flatten().map(|source| source.span());
        self.plan.add_rows((reads, out.span()), out.shape(), move |row @ [_, head, _], worker| {
            // SAFETY: the SDK validated that the mask's rows are as wide as those of `x` and `out`, and that there is a
            // sink for each head. An F16 mask is first converted into `width` floats of scratch memory.
            unsafe {
                let biases = match &mask {
                    Some(mask) if mask.ty() == Type::F16 => {
                        let widened = worker.scratch(width)?;
                        widen::<S, F16>(isa, mask.repeated_row(row), widened, width);
                        Some(widened)
                    }
                    mask => mask.as_ref().map(|mask| mask.repeated_row(row)),
                };
                let mask = biases.map(|biases| (biases.cast_const(), slopes[head]));
                soft_max(isa, (x.row(row), scale), mask, sink_of(sinks.as_ref(), head), out.row(row), width);
            }
            Ok(())
        });
        Ok(())
    }

    /// Plans SUM_ROWS or MEAN.
    pub(super) fn reduce_rows(&mut self, op: ReduceOp, x: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, out, width) = (self.isa, Strided::of(x)?, Strided::of(out)?, x.shape()[0]);
        let divisor = if op == ReduceOp::Mean { width as f32 } else { 1.0 };
        self.plan.add_rows(([x.span()], out.span()), x.shape(), move |row, _| {
            // SAFETY: `x` has contiguous F32 rows, and `out` has one F32 for each of them.
            unsafe { *out.row(row) = sum(isa, x.row(row), width) / divisor };
            Ok(())
        });
        Ok(())
    }
}

pub fn cumulative_sum(plan: &mut Plan, x: Tensor<'_>, out: Tensor<'_>) -> Result<()> {
    let (x, out) = (Strided::of(x)?, Strided::of(out)?);
    plan.add_rows(([x.span()], out.span()), x.shape(), move |row, _| {
        let (width, x, out, mut total) = (x.shape()[0], x.row::<f32>(row), out.row::<f32>(row), 0f64);
        for column in 0..width {
            // SAFETY: both rows have `width` contiguous floats, and only this task writes this row.
            unsafe {
                total += f64::from(*x.add(column));
                *out.add(column) = total as f32;
            }
        }
        Ok(())
    });
    Ok(())
}
