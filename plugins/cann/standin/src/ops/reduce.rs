//! Reductions over a list of dimensions, the cumulative sum, and sorting.

use super::{require_like, require_shape, require_type};
use crate::error::Result;
use crate::nn::{Arguments, Number, Plan, Tensor, Type};
use crate::state::Handle;

pub fn sum(values: &[f32]) -> f64 {
    values.iter().copied().map(f64::from).sum()
}

pub fn mean(values: &[f32]) -> f64 {
    sum(values) / values.len() as f64
}

fn reduction(
    x: Tensor,
    dimensions: &[i64],
    keep: bool,
    out: Tensor,
    reduce: impl Fn(&[f32]) -> f64 + Send + Sync + 'static,
) -> Result<Plan> {
    require!(!dimensions.is_empty() && x.count() > 0, NotModelled, "a reduction over no dimension or no element");
    let reduced = dimensions.iter().map(|&dimension| x.dimension(dimension)).collect::<Result<Vec<_>>>()?;
    let is_distinct = (1..reduced.len()).all(|index| !reduced[..index].contains(&reduced[index]));
    require!(is_distinct, Operation, "{dimensions:?} names a dimension twice");
    let size_of = |dimension| if reduced.contains(&dimension) { keep.then_some(1) } else { Some(x.shape[dimension]) };
    require_shape("the output", &out, &(0..x.rank()).filter_map(size_of).collect::<Vec<_>>())?;
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let values = f32::load(&inputs[0].move_last(&reduced));
        let results: Vec<_> = values.chunks(values.len() / outputs[0].count()).map(&reduce).collect();
        f64::store(&outputs[0], &results);
        Ok(())
    }))
}

/// A reduction that is told the type of its result.
pub fn typed(
    arguments: &mut Arguments,
    x: Handle,
    dimensions: Handle,
    keep: bool,
    kind: i32,
    out: Handle,
    reduce: fn(&[f32]) -> f64,
) -> Result<Plan> {
    let (x, dimensions, out) = (arguments.float(x)?, arguments.integers(dimensions)?, arguments.float(out)?);
    require_type("the output", &out, Type::from_code(kind)?)?;
    reduction(x, &dimensions, keep, out, reduce)
}

pub fn maximum(arguments: &mut Arguments, x: Handle, dimensions: Handle, keep: bool, out: Handle) -> Result<Plan> {
    let (x, dimensions, out) = (arguments.float(x)?, arguments.integers(dimensions)?, arguments.float(out)?);
    require_type("the output", &out, x.kind)?;
    reduction(x, &dimensions, keep, out, |values| values.iter().copied().fold(f32::NEG_INFINITY, f32::max).into())
}

pub fn norm(
    arguments: &mut Arguments,
    x: Handle,
    p: Handle,
    dimensions: Handle,
    keep: bool,
    out: Handle,
) -> Result<Plan> {
    let (x, dimensions, out) = (arguments.float(x)?, arguments.integers(dimensions)?, arguments.float(out)?);
    let p = arguments.scalar(p)?;
    require!(p == 2.0, NotModelled, "the norm with p = {p}");
    reduction(x, &dimensions, keep, out, |values| values.iter().map(|&x| f64::from(x * x)).sum::<f64>().sqrt())
}

/// The plan for an operator that maps each run along `dimension` to a run of the same length.
fn along(
    x: Tensor,
    dimension: i64,
    out: Tensor,
    transform: impl Fn(&[f32]) -> Vec<f64> + Send + Sync + 'static,
) -> Result<Plan> {
    let dimension = x.dimension(dimension)?;
    Ok(Plan::new(vec![x], vec![out], move |inputs, outputs| {
        let values = f32::load(&inputs[0].move_last(&[dimension]));
        let results: Vec<_> = values.chunks(inputs[0].shape[dimension]).flat_map(&transform).collect();
        f64::store(&outputs[0].move_last(&[dimension]), &results);
        Ok(())
    }))
}

pub fn cumulative_sum(arguments: &mut Arguments, x: Handle, dimension: i64, kind: i32, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.float(out)?);
    require_like("the output", &out, Type::from_code(kind)?, &x.shape)?;
    along(x, dimension, out, |values| {
        let add = |total: &mut f64, &value: &f32| {
            *total += f64::from(value);
            Some(*total)
        };
        values.iter().scan(0.0, add).collect()
    })
}

pub fn argsort(arguments: &mut Arguments, x: Handle, dimension: i64, descending: bool, out: Handle) -> Result<Plan> {
    let (x, out) = (arguments.float(x)?, arguments.tensor(out)?);
    require_like("the output", &out, Type::I64, &x.shape)?;
    let length = x.shape[x.dimension(dimension)?];
    require!(x.kind != Type::Bf16 || length != 1, Operation, "bf16 cannot be sorted along a dimension of 1");
    along(x, dimension, out, move |values| {
        let mut order: Vec<_> = (0..values.len()).collect();
        order.sort_by(
            |&a, &b| if descending { values[b].total_cmp(&values[a]) } else { values[a].total_cmp(&values[b]) },
        );
        order.into_iter().map(|index| index as f64).collect()
    })
}
