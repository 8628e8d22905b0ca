//! Elementwise operations on F32 tensors: unary, binary with broadcasting, GLU and ADD_ID.

use super::{Planner, checked_index};
use crate::isa::Isa;
use crate::kernels::elementwise::{binary, binary_scalar, glu, unary};
use crate::strided::Strided;
use ggml_plugin_sdk::op::{BinaryOp, Glu, UnaryOp};
use ggml_plugin_sdk::{Result, Tensor};
use std::ops::Range;

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn unary(&mut self, op: UnaryOp, x: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, out) = (self.isa, Strided::of(x)?, Strided::of(out)?);
        self.plan.add_pieces(([x.span()], out.span()), out.shape(), move |row, columns, _| {
            // SAFETY: `x` and `out` have the same shape and contiguous F32 rows, and only this task writes this piece.
            unsafe {
                unary(isa, op, x.at_column(row, columns.start), out.at_column(row, columns.start), columns.len())
            };
            Ok(())
        });
        Ok(())
    }

    pub(super) fn binary(&mut self, op: BinaryOp, a: Tensor<'g>, b: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, a, b, out) = (self.isa, Strided::of(a)?, Strided::of(b)?, Strided::of(out)?);
        let period = b.shape()[0];
        self.plan.add_pieces(([a.span(), b.span()], out.span()), out.shape(), move |row, columns, _| {
            let (a, repeated, out) = (a.row::<f32>(row), b.repeated_row::<f32>(row), out.row::<f32>(row));
            let Range { start: mut at, end } = columns;
            // SAFETY: all three rows are contiguous F32. `a` is as wide as `out`, and no call passes the end of the
            // piece or of the `period` floats of `b`.
            unsafe {
                if period == 1 {
                    binary_scalar(isa, op, a.add(at), *repeated, out.add(at), end - at);
                    return Ok(());
                }
                while at < end {
                    let column = b.wrapped(at, 0);
                    let len = (period - column).min(end - at);
                    binary(isa, op, [a.add(at), repeated.add(column)], out.add(at), len);
                    at += len;
                }
            }
            Ok(())
        });
        Ok(())
    }

    pub(super) fn glu(&mut self, op: &Glu<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, gate, up, out) = (self.isa, Strided::of(op.gate)?, Strided::of(op.up)?, Strided::of(out)?);
        let Glu { op, gate_column, up_column, .. } = *op;
        self.plan.add_pieces(([gate.span(), up.span()], out.span()), out.shape(), move |row, columns, _| {
            let first = columns.start;
            let inputs = [gate.at_column(row, gate_column + first), up.at_column(row, up_column + first)];
            // SAFETY: the rows are contiguous F32, and the SDK validated that `gate` and `up` each have a whole output
            // row from their starting column on.
            unsafe { glu(isa, op, inputs.map(<*mut f32>::cast_const), out.at_column(row, first), columns.len()) };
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
