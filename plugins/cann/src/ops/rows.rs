//! GET_ROWS and SET_ROWS. The operators take one list of indices, so each plane is a call.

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
    kernel(move |npu| {
        let (indices, out) = (npu.array(indices)?.at(&[0]), npu.array(out)?);
        if !is_quantized(table) {
            return gather(npu, &npu.array(table)?, &indices, &out);
        }
        let Quantized { format, quants, scales } = Quantized::of(table, npu)?;
        let mut chosen_rows = |plane: Array| {
            let rows = npu.temporary(plane.ty(), &[indices.shape(), &plane.shape()[3..]].concat())?;
            gather(npu, &plane, &indices, &rows).map(|()| rows)
        };
        let values = Quantized { format, quants: chosen_rows(quants)?, scales: chosen_rows(scales)? }.decode(npu)?;
        npu.store(&out, &values)
    })
}

fn gather(npu: &mut Launcher<'_>, table: &Array, indices: &Array, out: &Array) -> Result<()> {
    npu.produce(out, table.ty(), &[table, indices], |npu, out| {
        grid(out.shape()[0], out.shape()[1])
            .try_for_each(|plane| npu.index_select(&table.at(&plane), 0, &indices.at(&plane), &out.at(&plane)))
    })
}

pub fn set<'g>(rows: Tensor<'g>, indices: Tensor<'g>, out: Tensor<'g>) -> Option<Kernel<'g>> {
    if !is_float(rows) || !is_float(out) {
        return None;
    }
    let ([_, _, planes, volumes], [_, index_planes, index_volumes, _]) = (rows.shape(), indices.shape());
    kernel(move |npu| {
        let (rows, indices, out) = (npu.array(rows)?, npu.array(indices)?, npu.array(out)?);
        let rows = if rows.overlaps(&out) { npu.duplicate(&rows, out.ty()) } else { npu.converted(&rows, out.ty()) }?;
        grid(volumes, planes).try_for_each(|place @ [volume, plane]| {
            let indices = indices.at(&[0, volume % index_volumes, plane % index_planes]);
            npu.index_copy(&out.at(&place), 0, &indices, &rows.at(&place))
        })
    })
}
