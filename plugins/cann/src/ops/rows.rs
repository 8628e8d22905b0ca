//! GET_ROWS and SET_ROWS. aclnn's index operators take a one-dimensional index list, so each matrix of a batch needs
//! its own call.

use super::operand::{grid, is_float, is_quantized};
use super::quantized::Quantized;
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, Operators};
use ggml_plugin_sdk::{Result, Tensor};

pub fn get<'g>(table: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    let converts = (is_float(table) || is_quantized(table)) && is_float(out);
    if is_quantized(out) || !converts && table.ty() != out.ty() {
        return None;
    }
    kernel(move |launcher| {
        let (indices, out) = (launcher.array(indices)?.at(&[0]), launcher.array(out)?);
        if !is_quantized(table) {
            return gather(launcher, &launcher.array(table)?, &indices, &out);
        }
        let Quantized { format, quants, scales } = Quantized::of(table, launcher)?;
        let mut chosen_rows = |plane: Array| {
            let rows = launcher.temporary(plane.ty(), &[indices.shape(), &plane.shape()[3..]].concat())?;
            gather(launcher, &plane, &indices, &rows).map(|()| rows)
        };
        let values =
            Quantized { format, quants: chosen_rows(quants)?, scales: chosen_rows(scales)? }.dequantize(launcher)?;
        launcher.store(&out, &values)
    })
}

fn gather(launcher: &mut Launcher<'_>, table: &Array, indices: &Array, out: &Array) -> Result<()> {
    launcher.with_output(out, table.ty(), &[table, indices], |launcher, out| {
        grid(out.shape()[0], out.shape()[1])
            .try_for_each(|plane| launcher.index_select(&table.at(&plane), 0, &indices.at(&plane), &out.at(&plane)))
    })
}

pub fn set<'g>(rows: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(rows) || !is_float(out) {
        return None;
    }
    let ([_, _, planes, volumes], [_, index_planes, index_volumes, _]) = (rows.shape(), indices.shape());
    kernel(move |launcher| {
        let (rows, indices, out) = (launcher.array(rows)?, launcher.array(indices)?, launcher.array(out)?);
        let rows = if rows.overlaps(&out) {
            launcher.duplicate(&rows, out.ty())
        } else {
            launcher.converted(&rows, out.ty())
        }?;
        grid(volumes, planes).try_for_each(|place @ [volume, plane]| {
            let indices = indices.at(&[0, volume % index_volumes, plane % index_planes]);
            launcher.index_copy(&out.at(&place), 0, &indices, &rows.at(&place))
        })
    })
}
