//! The gather and scatter operators: `aclnnIndexSelect`, `aclnnGatherV2`, `aclnnGather` and `aclnnInplaceIndexCopy`.

use super::{require_contiguous, require_like};
use crate::error::{Result, code};
use crate::nn::{Arguments, Number, Plan, Tensor, Type, View};
use crate::state::Handle;
use std::ops::RangeInclusive;

fn index_tensor(arguments: &mut Arguments, handle: Handle, ranks: RangeInclusive<usize>) -> Result<Tensor> {
    let index = arguments.tensor(handle)?;
    require!(matches!(index.kind, Type::I32 | Type::I64), Operation, "the index is {:?}", index.kind);
    require!(ranks.contains(&index.rank()), Operation, "the index has rank {}, outside {ranks:?}", index.rank());
    Ok(index)
}

fn positions(index: &View, size: usize) -> Result<Vec<usize>> {
    let check = |position: f64| {
        let inside = (0.0..size as f64).contains(&position);
        require!(inside, Bounds(code::VECTOR_CORE_EXCEPTION), "index {position} in a dimension of {size}");
        Ok(position as usize)
    };
    f64::load(index).into_iter().map(check).collect()
}

fn with_dimension_replaced(shape: &[usize], dimension: usize, by: &[usize]) -> Vec<usize> {
    [&shape[..dimension], by, &shape[dimension + 1..]].concat()
}

pub fn select(arguments: &mut Arguments, x: Handle, dimension: i64, index: Handle, out: Handle) -> Result<Plan> {
    let index = index_tensor(arguments, index, 0..=1)?;
    take(arguments, x, dimension, index, out)
}

pub fn gather(arguments: &mut Arguments, x: Handle, dimension: i64, index: Handle, out: Handle) -> Result<Plan> {
    let index = index_tensor(arguments, index, 1..=8)?;
    take(arguments, x, dimension, index, out)
}

fn take(arguments: &mut Arguments, x: Handle, dimension: i64, index: Tensor, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.tensor(x)?, arguments.tensor(out)?);
    let dimension = x.dimension(dimension)?;
    let picked = if index.rank() == 0 { vec![1] } else { index.shape.clone() };
    require_like("the output", &out, x.kind, &with_dimension_replaced(&x.shape, dimension, &picked))?;
    require_contiguous("the output", &out)?;
    Ok(Plan::new(vec![x, index], vec![out], move |inputs, outputs| {
        for (slot, position) in positions(&inputs[1], inputs[0].shape[dimension])?.into_iter().enumerate() {
            let slice = inputs[0].select(dimension..dimension + 1, position);
            outputs[0].select(dimension..dimension + picked.len(), slot).copy_from(&slice);
        }
        Ok(())
    }))
}

/// `aclnnGather`: each element of the output has an index of its own, which replaces its coordinate along `dimension`.
pub fn gather_elements(
    arguments: &mut Arguments,
    x: Handle,
    dimension: i64,
    index: Handle,
    out: Handle,
) -> Result<Plan> {
    let (x, out) = (arguments.tensor(x)?, arguments.tensor(out)?);
    let (index, dimension) = (index_tensor(arguments, index, x.rank()..=x.rank())?, x.dimension(dimension)?);
    require_like("the output", &out, x.kind, &index.shape)?;
    let others: Vec<_> = (0..x.rank()).filter(|&other| other != dimension).collect();
    let fits = others.iter().all(|&other| index.shape[other] <= x.shape[other]);
    require!(fits, Operation, "an index of {:?} is larger than x of {:?}", index.shape, x.shape);
    Ok(Plan::new(vec![x, index], vec![out], move |inputs, outputs| {
        let x = others.iter().fold(inputs[0].clone(), |x, &other| x.narrow(other, 0..inputs[1].shape[other]));
        let [x, index, out] = [&x, &inputs[1], &outputs[0]].map(|view| view.move_last(&[dimension]));
        for row in 0..index.shape[..others.len()].iter().product() {
            let [x, index, out] = [&x, &index, &out].map(|view| view.select(0..others.len(), row));
            for (slot, position) in positions(&index, x.count())?.into_iter().enumerate() {
                out.select(0..1, slot).copy_from(&x.select(0..1, position));
            }
        }
        Ok(())
    }))
}

pub fn scatter(
    arguments: &mut Arguments,
    target: Handle,
    dimension: i64,
    index: Handle,
    source: Handle,
) -> Result<Plan> {
    let (target, source) = (arguments.tensor(target)?, arguments.tensor(source)?);
    let (index, dimension) = (index_tensor(arguments, index, 0..=1)?, target.dimension(dimension)?);
    require_like(
        "the source",
        &source,
        target.kind,
        &with_dimension_replaced(&target.shape, dimension, &[index.count()]),
    )?;
    Ok(Plan::new(vec![source, index], vec![target], move |inputs, outputs| {
        let along = || dimension..dimension + 1;
        // On an NPU, the order of writes to a repeated index is unspecified. Writing in reverse exposes a caller that
        // expects the last write to win.
        for (slot, position) in positions(&inputs[1], outputs[0].shape[dimension])?.into_iter().enumerate().rev() {
            outputs[0].select(along(), position).copy_from(&inputs[0].select(along(), slot));
        }
        Ok(())
    }))
}
