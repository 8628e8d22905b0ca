//! Operations that rearrange elements: copies, gathering and scattering rows, repeat, concat, pad, roll, SET and ACC.
//! Rows that are copied between tensors of the same type keep their exact bytes.

use crate::job::Job;
use crate::values::{Read, Row, Write, index_below};
use ggml_plugin_sdk::op::{Insert, Pad};
use ggml_plugin_sdk::{Result, Tensor, View, ViewMut};

fn copy_row(source: &View<'_>, from: Row, out: &mut ViewMut<'_>, to: Row) {
    if source.ty() == out.ty() {
        out.write_packed_row(to, &source.packed_row(from));
    } else {
        out.write(to, &source.values(from));
    }
}

/// Concatenates `chunks`, and passes the elements to `emit` in new chunks of `length`.
fn rechunk<T: Copy>(chunks: impl Iterator<Item = impl AsRef<[T]>>, length: usize, mut emit: impl FnMut(&[T])) {
    let mut pending = Vec::new();
    for chunk in chunks {
        pending.extend_from_slice(chunk.as_ref());
        pending.chunks_exact(length).for_each(&mut emit);
        pending.drain(..pending.len() / length * length);
    }
}

pub fn copy<'g>(job: Job<'_, 'g>, x: Tensor<'g>) -> Result<()> {
    let (target, x) = job.open(x)?;
    let (mut out, mut rows) = (target.lock(), target.rows());
    let mut next_row = || rows.next().expect("both have the same number of elements");
    if x.ty() == target.ty() {
        let bytes = x.rows().map(|row| x.packed_row(row));
        rechunk(bytes, target.row_bytes(), |bytes| out.write_packed_row(next_row(), bytes));
    } else {
        rechunk(x.rows().map(|row| x.values(row)), target.shape()[0], |values| out.write(next_row(), values));
    }
    Ok(())
}

pub fn get_rows<'g>(job: Job<'_, 'g>, table: Tensor<'g>, indices: Tensor<'g>) -> Result<()> {
    let (out, (table, indices)) = job.open((table, indices))?;
    for row @ [i, j, k] in out.rows() {
        let index = index_below(indices.integer([i, j, k, 0]), table.shape()[1])?;
        copy_row(&table, [index, j, k], &mut out.lock(), row);
    }
    Ok(())
}

/// If two rows have the same index, the later one wins. All indices are checked before any row is written.
pub fn set_rows<'g>(job: Job<'_, 'g>, rows: Tensor<'g>, indices: Tensor<'g>) -> Result<()> {
    let (out, (rows, indices)) = job.open((rows, indices))?;
    let [_, planes, volumes, _] = indices.shape();
    let place =
        |[i, j, k]: Row| Ok([index_below(indices.integer([i, j % planes, k % volumes, 0]), out.shape()[1])?, j, k]);
    let places = rows.rows().map(place).collect::<Result<Vec<_>>>()?;
    rows.rows().zip(places).for_each(|(row, place)| copy_row(&rows, row, &mut out.lock(), place));
    Ok(())
}

pub fn repeat<'g>(job: Job<'_, 'g>, x: Tensor<'g>) -> Result<()> {
    let (out, x) = job.open(x)?;
    let times = out.shape()[0] / x.shape()[0];
    out.rows().for_each(|row| out.lock().write_packed_row(row, &x.packed_row(x.wrap(row)).repeat(times)));
    Ok(())
}

pub fn concat<'g>(job: Job<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>, dim: usize) -> Result<()> {
    let (out, (a, b)) = job.open((a, b))?;
    for row in out.rows() {
        if dim == 0 {
            out.lock().write_packed_row(row, &[a.packed_row(row), b.packed_row(row)].concat());
        } else if row[dim - 1] < a.shape()[dim] {
            copy_row(&a, row, &mut out.lock(), row);
        } else {
            let mut from = row;
            from[dim - 1] -= a.shape()[dim];
            copy_row(&b, from, &mut out.lock(), row);
        }
    }
    Ok(())
}

/// Fills the result from `x`. `source(dim, index)` maps an index of the result to an index of `x` in that dimension, or
/// to `None` for a zero.
fn gather<'g>(job: Job<'_, 'g>, x: Tensor<'g>, source: impl Fn(usize, usize) -> Option<usize> + Sync) -> Result<()> {
    let (out, x) = job.open(x)?;
    out.fill_rows(2, |[i, j, k], values| {
        let (Some(i), Some(j), Some(k)) = (source(1, i), source(2, j), source(3, k)) else { return };
        let row = x.values([i, j, k]);
        for (column, value) in values.iter_mut().enumerate() {
            *value = source(0, column).map_or(0.0, |column| row[column]);
        }
    })
}

/// `index - shift`, modulo `length`.
fn wrapping_shift(index: usize, shift: isize, length: usize) -> Option<usize> {
    (index as isize - shift).checked_rem_euclid(length as isize).map(|index| index as usize)
}

pub fn pad<'g>(job: Job<'_, 'g>, Pad { x, before, circular }: Pad<'g>) -> Result<()> {
    let shape = x.shape();
    gather(job, x, |dim, index| {
        if circular {
            wrapping_shift(index, before[dim] as isize, shape[dim])
        } else {
            index.checked_sub(before[dim]).filter(|&index| index < shape[dim])
        }
    })
}

pub fn pad_reflect<'g>(job: Job<'_, 'g>, x: Tensor<'g>, before: usize) -> Result<()> {
    let last = x.shape()[0] - 1;
    gather(job, x, |dim, index| Some(if dim == 0 { last - index.abs_diff(before).abs_diff(last) } else { index }))
}

pub fn roll<'g>(job: Job<'_, 'g>, x: Tensor<'g>, shifts: [isize; 4]) -> Result<()> {
    let shape = x.shape();
    gather(job, x, |dim, index| wrapping_shift(index, shifts[dim], shape[dim]))
}

pub fn insert<'g>(job: Job<'_, 'g>, op: Insert<'g>) -> Result<()> {
    let [mut base] = job.decode([op.base])?;
    let (out, part) = job.open(op.part)?;
    for row in part.rows().filter(|_| !part.is_empty()) {
        let start = op.offset + row.iter().zip(op.strides).map(|(index, stride)| index * stride).sum::<usize>();
        for (element, value) in base.values[start..].iter_mut().zip(part.values(row)) {
            *element = if op.accumulate { *element + value } else { value };
        }
    }
    out.store(&base.values)
}
