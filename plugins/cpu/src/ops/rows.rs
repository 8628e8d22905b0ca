//! GET_ROWS and SET_ROWS, which gather and scatter rows by index.

use super::{Planner, checked_index, is_f32};
use crate::isa::Isa;
use crate::kernels::convert::{decoder, is_float, narrow};
use crate::strided::Strided;
use ggml_plugin_sdk::{Result, Tensor, Type};
use std::slice::{from_raw_parts, from_raw_parts_mut};

/// Accepts any type that ggml can dequantize, so that a model's token embeddings never send a graph to the fallback.
pub fn accepts_get(table: Tensor<'_>, out: Tensor<'_>) -> bool {
    if table.ty() == Type::I32 {
        return out.ty() == Type::I32 && table.has_contiguous_rows() && out.has_contiguous_rows();
    }
    let decodable = table.ty() == Type::F32 || table.geometry().type_info().can_decode();
    decodable && table.has_contiguous_rows() && is_f32(out)
}

pub fn accepts_set(rows: Tensor<'_>, out: Tensor<'_>) -> bool {
    let encodable = is_float(out.ty()) || matches!(out.ty(), Type::Q8_0 | Type::Q4_0);
    encodable && out.has_contiguous_rows() && is_f32(rows)
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn get_rows(&mut self, table: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, table, indices, out) = (self.isa, Strided::of(table)?, Strided::of(indices)?, Strided::of(out)?);
        // I32 rows are moved as if they were F32, which keeps their bits.
        let decode = decoder::<S>(if table.ty() == Type::I32 { Type::F32 } else { table.ty() });
        let (count, info, access) = (table.shape()[1], table.type_info(), ([table.span(), indices.span()], out.span()));
        // A row may be a recurrent layer's whole state, of several megabytes.
        self.plan.add_pieces(access, out.shape(), move |row @ [i, j, k], columns, _| {
            // SAFETY: the SDK validated that there is an index for each output row, and the index is checked against
            // the table. A piece is whole blocks. ggml never computes GET_ROWS in place, so the rows do not overlap.
            unsafe {
                let index = checked_index((*indices.element::<i32>([i, j, k, 0])).into(), count, "row")?;
                let from = table.row::<u8>([index, j, k]).add(info.row_bytes(columns.start));
                let (to, len) = (out.at_column(row, columns.start), columns.len());
                match decode {
                    Some(decode) => decode(isa, from, to, len),
                    None => info.decode(from_raw_parts(from, info.row_bytes(len)), from_raw_parts_mut(to, len)),
                }
            }
            Ok(())
        });
        Ok(())
    }

    pub(super) fn set_rows(&mut self, rows: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, rows, indices, out) = (self.isa, Strided::of(rows)?, Strided::of(indices)?, Strided::of(out)?);
        let ([width, count, ..], ty, is_long) = (out.shape(), out.ty(), indices.ty() == Type::I64);
        self.plan.add_rows(([rows.span(), indices.span()], out.span()), rows.shape(), move |row @ [i, j, k], _| {
            let index = indices.element::<i32>([i, indices.wrapped(j, 1), indices.wrapped(k, 2), 0]);
            // SAFETY: the SDK validated that there is an index for each source row, and the index is checked against
            // `out`. ggml requires the indices to be distinct (which is not checked), so no two tasks write one row.
            unsafe {
                let index = if is_long { *index.cast::<i64>() } else { (*index).into() };
                let (from, to) = (rows.row::<f32>(row), out.row([checked_index(index, count, "row")?, j, k]));
                if is_float(ty) {
                    narrow(isa, from, ty, to, width);
                } else {
                    out.type_info().encode(from_raw_parts(from, width), from_raw_parts_mut(to, out.row_bytes()));
                }
            }
            Ok(())
        });
        Ok(())
    }
}
