//! Views, copies, and operations that only move elements.

use super::{F32, FLOATS, build, divides, require_contiguous_rows, require_rows, require_type, require_weights};
use super::{small, tiles};
use crate::error::require;
use crate::{Context, Result, Tensor};
use ggml_plugin_abi::Type;

const MOVABLE: &[Type] = &[Type::F32, Type::F16, Type::BF16, Type::I32];

impl Context {
    /// A view of `a` that starts at a byte offset. `strides` are in bytes, one for each dimension except the first.
    pub fn view(&self, a: &Tensor, shape: &[usize], strides: &[usize], offset: usize) -> Result<Tensor> {
        let extents = self.checked_shape("view", a.ty(), shape)?;
        require_contiguous_rows("view", a)?;
        require!("view", strides.len() + 1 == shape.len(), "the shape {shape:?} needs {} strides", shape.len() - 1);
        let (unit, row) = (a.type_info().block_bytes(), a.type_info().row_bytes(extents[0]));
        let aligned = strides.iter().chain([&offset]).all(|bytes| bytes.is_multiple_of(unit));
        require!("view", aligned, "the offset and the strides of a view of {a} must be multiples of {unit}");

        let mut steps = [row; 4];
        for axis in 1..4 {
            let packed = if axis == 1 { row } else { steps[axis - 1].saturating_mul(extents[axis - 1]) };
            steps[axis] = strides.get(axis - 1).copied().unwrap_or(packed);
        }
        let reach = (1..4)
            .fold(row, |reach, axis| reach.saturating_add(extents[axis].saturating_sub(1).saturating_mul(steps[axis])));
        // Older ggml versions check a view's bounds as if it were contiguous, so that size must fit too.
        let packed = row * extents[1..].iter().product::<usize>();
        let needed = if extents.contains(&0) { 0 } else { reach.max(packed) };
        let inside = needed.checked_add(offset).is_some_and(|end| end <= a.bytes())
            && steps.iter().all(|&step| isize::try_from(step).is_ok());
        require!("view", inside, "{shape:?} with strides {strides:?} at offset {offset} reaches outside {a}");
        let [n0, n1, n2, n3] = extents.map(|extent| extent as i64);
        build!(self, "ggml_view_4d", a, n0, n1, n2, n3, steps[1], steps[2], steps[3], offset)
    }

    /// A view of a contiguous tensor with another shape and the same number of elements.
    pub fn reshape(&self, a: &Tensor, shape: &[usize]) -> Result<Tensor> {
        let extents = self.checked_shape("reshape", a.ty(), shape)?;
        require!("reshape", a.is_contiguous(), "{a} must be contiguous: pass it through `cont` first");
        let same = extents.iter().product::<usize>() == a.elements();
        require!("reshape", same, "{a} and {shape:?} differ in their number of elements");
        let [n0, n1, n2, n3] = extents.map(|extent| extent as i64);
        build!(self, "ggml_reshape_4d", a, n0, n1, n2, n3)
    }

    /// A view in which dimension `i` of `a` has become dimension `axes[i]`.
    pub fn permute(&self, a: &Tensor, axes: [usize; 4]) -> Result<Tensor> {
        require!("permute", (0..4).all(|axis| axes.contains(&axis)), "{axes:?} is not an order of 0, 1, 2 and 3");
        require!("permute", axes[0] == 0 || a.type_info().block_len() == 1, "the blocks of {a} cannot be taken apart");
        let [a0, a1, a2, a3] = axes.map(|axis| axis as i32);
        build!(self, "ggml_permute", a, a0, a1, a2, a3)
    }

    /// A view with the first two dimensions swapped.
    pub fn transpose(&self, a: &Tensor) -> Result<Tensor> {
        require!("transpose", a.type_info().block_len() == 1, "the blocks of {a} cannot be taken apart");
        build!(self, "ggml_transpose", a)
    }

    /// A contiguous copy.
    pub fn cont(&self, a: &Tensor) -> Result<Tensor> {
        build!(self, "ggml_cont", a)
    }

    /// A copy converted to the type `ty`.
    pub fn cast(&self, a: &Tensor, ty: Type) -> Result<Tensor> {
        self.checked_shape("cast", ty, &a.shape())?;
        require_convertible("cast", a, ty)?;
        build!(self, "ggml_cast", a, ty.0)
    }

    /// Copies the elements of `source` into `target` in order, converting their type. The result is a view of `target`.
    pub fn cpy(&self, source: &Tensor, target: &Tensor) -> Result<Tensor> {
        let same = source.elements() == target.elements();
        require!("cpy", same, "{source} and {target} differ in their number of elements");
        require_convertible("cpy", source, target.ty())?;
        if source.type_info().is_quantized() || target.type_info().is_quantized() {
            let plain = source.shape()[0] == target.shape()[0] && target.is_contiguous();
            require!("cpy", plain, "{target} must be contiguous, with rows as long as those of {source}");
        }
        build!(self, "ggml_cpy", source, target)
    }

    /// Gathers the rows of `table` at the indices in `rows`. The result is F32, or I32 if the table is I32.
    pub fn get_rows(&self, table: &Tensor, rows: &Tensor) -> Result<Tensor> {
        if table.ty() == Type::I32 {
            require_contiguous_rows("get_rows", table)
        } else {
            require_weights("get_rows", table)
        }?;
        require_type("get_rows", rows, &[Type::I32])?;
        let (t, r) = (table.shape(), rows.shape());
        require!("get_rows", r[1..] == [t[2], t[3], 1], "{rows} does not have one list for each matrix of {table}");
        self.checked_shape("get_rows", Type::F32, &[t[0], r[0], r[1], r[2]])?;
        build!(self, "ggml_get_rows", table, rows)
    }

    /// Scatters the rows of `values` into `table` at the indices in `rows`, as for a KV cache update. The result is a
    /// view of `table`.
    pub fn set_rows(&self, table: &Tensor, values: &Tensor, rows: &Tensor) -> Result<Tensor> {
        const OP: &str = "set_rows";
        require_rows(OP, values, F32)?;
        require_convertible(OP, values, table.ty())?;
        require_weights(OP, table)?;
        require_type(OP, rows, &[Type::I64, Type::I32])?;
        let (t, v, r) = (table.shape(), values.shape(), rows.shape());
        require!(OP, t[0] == v[0] && t[2..] == v[2..], "{values} does not hold rows for {table}");
        let listed = r[0] == v[1] && divides(r[1], v[2]) && divides(r[2], v[3]) && r[3] == 1;
        require!(OP, listed, "{rows} does not give a place for each row of {values}");
        build!(self, "ggml_set_rows", table, values, rows)
    }

    /// Tiles `a` to fill `shape`.
    pub fn repeat(&self, a: &Tensor, shape: &[usize]) -> Result<Tensor> {
        require_rows("repeat", a, MOVABLE)?;
        let extents = self.checked_shape("repeat", a.ty(), shape)?;
        require!("repeat", tiles(a.shape(), extents), "{a} cannot be repeated to {shape:?}");
        let [n0, n1, n2, n3] = extents.map(|extent| extent as i64);
        build!(self, "ggml_repeat_4d", a, n0, n1, n2, n3)
    }

    /// Concatenates `a` and `b` along the dimension `axis`.
    pub fn concat(&self, a: &Tensor, b: &Tensor, axis: usize) -> Result<Tensor> {
        require_rows("concat", a, MOVABLE)?;
        require_rows("concat", b, &[a.ty()])?;
        let fit = axis < 4 && (0..4).all(|other| other == axis || a.shape()[other] == b.shape()[other]);
        require!("concat", fit, "{a} and {b} cannot be joined along dimension {axis}");
        let mut shape = a.shape();
        shape[axis] += b.shape()[axis];
        self.checked_shape("concat", a.ty(), &shape)?;
        build!(self, "ggml_concat", a, b, axis as i32)
    }

    /// Appends `after[i]` zeros to dimension `i` of `a`.
    pub fn pad(&self, a: &Tensor, after: [usize; 4]) -> Result<Tensor> {
        require_rows("pad", a, F32)?;
        let [p0, p1, p2, p3] = after.map(|count| small("pad", count));
        let (p0, p1, p2, p3) = (p0?, p1?, p2?, p3?);
        self.checked_shape("pad", a.ty(), &std::array::from_fn::<_, 4, _>(|axis| a.shape()[axis] + after[axis]))?;
        build!(self, "ggml_pad", a, p0, p1, p2, p3)
    }
}

/// Requires that ggml's CPY can convert `source` to the type `to`.
fn require_convertible(operation: &'static str, source: &Tensor, to: Type) -> Result<()> {
    let (from, info) = (source.ty(), crate::type_info(source.core(), to)?);
    let quantizes = from == Type::F32 && info.can_encode() && info.can_decode() && source.has_contiguous_rows();
    // Upstream's CPU backend cannot quantize to these i-quants, and older versions claim to support it anyway.
    let lattice = matches!(to, Type::IQ2_S | Type::IQ3_XXS | Type::IQ3_S);
    let convertible = from == to
        || (FLOATS.contains(&from) && FLOATS.contains(&to))
        || (quantizes && !lattice)
        || (to == Type::F32 && source.type_info().can_decode() && source.has_contiguous_rows())
        || matches!((from, to), (Type::F32, Type::I32) | (Type::I32, Type::F32));
    require!(operation, convertible, "ggml cannot convert {source} to {to}");
    Ok(())
}
