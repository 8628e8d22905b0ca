//! GET_ROWS and SET_ROWS. aclnn's index operators take a one-dimensional index list, so each matrix of a batch needs
//! its own call.

use super::operand::{COLUMNS, grid, is_float, is_quantized};
use super::quantized::{DEQUANTIZE_NEEDS, Quantized};
use super::{Kernel, Launcher, kernel};
use crate::acl::{Array, Operator, Operators};
use crate::device::Shared;
use ggml_plugin_sdk::{Result, Tensor};

pub fn get<'g>(table: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>, device: &Shared) -> Option<Kernel<'g>> {
    let converts = (is_float(table) || is_quantized(table)) && is_float(out);
    if is_quantized(out) || !converts && table.ty() != out.ty() {
        None
    } else if is_quantized(table) {
        get_quantized(table, indices, out)
    } else if table.shape()[0] == 1 && device.has(&[Operator::Gather]) {
        get_elements(table, indices, out)
    } else {
        kernel(&[Operator::IndexSelect], move |launcher| {
            let (table, indices, out) = (launcher.array(table)?, launcher.array(indices)?, launcher.array(out)?);
            gather(launcher, &table, &indices.at(&[0]), &out)
        })
    }
}

fn get_quantized<'g>(table: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    kernel(&[DEQUANTIZE_NEEDS, &[Operator::IndexSelect]].concat(), move |launcher| {
        let (indices, out) = (launcher.array(indices)?.at(&[0]), launcher.array(out)?);
        let rows = Quantized::of(table, launcher)?.select(|plane| {
            let rows = launcher.temporary(plane.ty(), &[indices.shape(), &plane.shape()[3..]].concat())?;
            gather(launcher, plane, &indices, &rows).map(|()| rows)
        })?;
        let values = rows.dequantize(launcher)?;
        launcher.store(&out, &values)
    })
}

/// Rows of one element, such as the weights of each token's experts in MoE, need only one call for the whole batch.
fn get_elements<'g>(table: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    kernel(&[Operator::Gather], move |launcher| {
        let (table, out) = (launcher.array(table)?.select(COLUMNS, 0), launcher.array(out)?.select(COLUMNS, 0));
        let indices = launcher.array(indices)?.at(&[0]);
        launcher.with_output(&out, table.ty(), &[&table, &indices], |launcher, out| {
            launcher.gather(&table, 2, &indices, out)
        })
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
    kernel(&[Operator::InplaceIndexCopy], move |launcher| {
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
