//! Elementwise operations on F32 tensors: unary, binary with broadcasting, GLU and ADD_ID.

use super::{Planner, checked_index};
use crate::isa::Isa;
use crate::kernels::elementwise::{binary, binary_scalar, glu, unary};
use crate::strided::Strided;
use ggml_plugin_sdk::op::{BinaryOp, Glu, UnaryOp};
use ggml_plugin_sdk::{Result, Tensor};

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn unary(&mut self, op: UnaryOp, x: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, out) = (self.isa, Strided::of(x)?, Strided::of(out)?);
        self.plan.add_rows(([x.span()], out.span()), out.shape(), move |row, _| {
            // SAFETY: `x` and `out` have the same shape and contiguous F32 rows, and only this task writes this row.
            unsafe { unary(isa, op, x.row(row), out.row(row), out.shape()[0]) };
            Ok(())
        });
        Ok(())
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: Tensor<'g>, b: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, a, b, out) = (self.isa, Strided::of(a)?, Strided::of(b)?, Strided::of(out)?);
        let (width, period) = (out.shape()[0], b.shape()[0]);
        self.plan.add_rows(([a.span(), b.span()], out.span()), out.shape(), move |row, _| {
            let (a, b, out) = (a.row::<f32>(row), b.repeated_row::<f32>(row), out.row::<f32>(row));
            // SAFETY: all three rows are contiguous F32. `a` is as wide as `out`, and the SDK validated that `period`,
            // the width of `b`, divides that width.
            unsafe {
                if period == 1 {
                    binary_scalar(isa, op, a, *b, out, width);
                } else {
                    (0..width).step_by(period).for_each(|at| binary(isa, op, [a.add(at), b], out.add(at), period));
                }
            }
            Ok(())
        });
        Ok(())
    }

    pub(super) fn glu(&mut self, op: &Glu<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, gate, up, out) = (self.isa, Strided::of(op.gate)?, Strided::of(op.up)?, Strided::of(out)?);
        let Glu { op, gate_column, up_column, .. } = *op;
        self.plan.add_rows(([gate.span(), up.span()], out.span()), out.shape(), move |row, _| {
            // SAFETY: the rows are contiguous F32, and the SDK validated that `gate` and `up` each have a whole output
            // row from their starting column on.
            unsafe {
                let inputs = [gate.row::<f32>(row).add(gate_column), up.row::<f32>(row).add(up_column)];
                glu(isa, op, inputs.map(<*mut f32>::cast_const), out.row(row), out.shape()[0]);
            }
            Ok(())
        });
        Ok(())
    }

    pub(super) fn add_id(&mut self, a: Tensor<'g>, rows: Tensor<'g>, ids: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (a, rows, ids, out) = (Strided::of(a)?, Strided::of(rows)?, Strided::of(ids)?, Strided::of(out)?);
        let (isa, width) = (self.isa, out.shape()[0]);
        self.plan.add_rows(([a.span(), rows.span(), ids.span()], out.span()), out.shape(), move |row, _| {
            // SAFETY: the SDK validated that `ids` has an I32 for each output row and that the three F32 tensors are
            // equally wide. The id is checked before it selects a row.
            unsafe {
                match *ids.element::<i32>([row[0], row[1], 0, 0]) {
                    -1 => std::ptr::copy(a.row::<f32>(row), out.row(row), width),
                    id => {
                        let added = rows.row([checked_index(id.into(), rows.shape()[1], "row")?, 0, 0]);
                        binary(isa, BinaryOp::Add, [a.row(row), added], out.row(row), width);
                    }
                }
            }
            Ok(())
        });
        Ok(())
    }
}
