//! The descriptors that operators take as arguments: `aclTensor`, `aclScalar`, `aclIntArray` and `aclTensorList`.

use super::{Layout, Number, Type, View};
use crate::error::{Result, Rule};
use crate::state::{Handle, IntArray, Scalar, TensorList};
use std::ops::Deref;

const NCHW: i32 = 0;
const ND: i32 = 2;
const FRACTAL_NZ: i32 = 29;

#[derive(Clone)]
pub struct Tensor {
    pub layout: Layout,
    pub format: i32,
    pub storage_rank: usize,
    pub data: usize,
}

impl Deref for Tensor {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

/// Copies a C array. `what` names it in error messages.
///
/// # Safety
/// `values` must be null, or point to `count` readable elements.
unsafe fn list<T: Copy>(what: &str, values: *const T, count: u64) -> Result<Vec<T>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    require!(!values.is_null(), Argument, "the {what} is null");
    // SAFETY: `values` is not null here, so the caller guarantees `count` readable elements.
    Ok(unsafe { std::slice::from_raw_parts(values, count as usize) }.to_vec())
}

/// Reads a shape or a stride list, and refuses negative entries.
///
/// # Safety
/// As for [`list`].
unsafe fn sizes(what: &str, values: *const i64, count: u64) -> Result<Vec<usize>> {
    // SAFETY: the caller guarantees what `list` requires.
    let values = unsafe { list(what, values, count) }?;
    let negative = |_| Rule::Argument.broken(format!("the {what} {values:?} has a negative entry"));
    values.iter().map(|&value| usize::try_from(value).map_err(negative)).collect()
}

export! { "base":
    fn aclCreateTensor(
        shape: *const i64, rank: u64, kind: i32, strides: *const i64, offset: i64, format: i32,
        storage: *const i64, storage_rank: u64, data: usize
    ) -> Handle = construct(|state| {
        // SAFETY: `aclCreateTensor` requires `rank` entries in `shape` and `strides`, and `storage_rank` entries in
        // `storage`.
        let (shape, strides, storage) = unsafe {
            (
                sizes("shape", shape, rank)?,
                sizes("stride list", strides, rank)?,
                sizes("storage shape", storage, storage_rank)?,
            )
        };
        require!(offset >= 0, Argument, "the offset {offset} is negative");
        require!(format != FRACTAL_NZ, NotModelled, "the format FRACTAL_NZ");
        require!(format == ND || format == NCHW, Argument, "unknown format {format}");
        require!(data.is_multiple_of(32), Alignment, "the data at {data:#x} is not aligned to 32 bytes");
        let layout = Layout { kind: Type::from_code(kind)?, shape, strides, offset: offset as usize };
        let stored = storage.iter().copied().fold(1, usize::saturating_mul);
        require!(
            layout.end() <= stored, Bounds, "the tensor reaches {} elements into a storage of {stored}", layout.end()
        );
        Ok(state.tensors.add(Tensor { layout, format, storage_rank: storage.len(), data }))
    });

    fn aclCreateScalar(value: *const u8, kind: i32) -> Handle = construct(|state| {
        let kind = Type::from_code(kind)?;
        require!(!value.is_null() && kind != Type::I4, Argument, "the value is null or INT4");
        let mut aligned = 0u64;
        // SAFETY: `aclCreateScalar` requires `value` to point to one element of `kind`, which is at most 8 bytes and so
        // fits in `aligned`. That local is aligned for every type, and outlives the view.
        let view = unsafe {
            value.copy_to((&raw mut aligned).cast(), kind.bits() / 8);
            View::new(Layout { kind, shape: Vec::new(), strides: Vec::new(), offset: 0 }, &raw const aligned as usize)
        };
        Ok(state.scalars.add(Scalar(f64::load(&view)[0])))
    });

    fn aclCreateIntArray(values: *const i64, count: u64) -> Handle = construct(|state| {
        // SAFETY: `aclCreateIntArray` requires `count` entries in `values`.
        let values = unsafe { list("list of values", values, count) }?;
        Ok(state.int_arrays.add(IntArray(values)))
    });

    fn aclCreateTensorList(tensors: *const Handle, count: u64) -> Handle = construct(|state| {
        // SAFETY: `aclCreateTensorList` requires `count` entries in `tensors`.
        let tensors = unsafe { list("list of tensors", tensors, count) }?;
        tensors.iter().try_for_each(|&tensor| state.tensors.get(tensor).map(drop))?;
        Ok(state.tensor_lists.add(TensorList(tensors)))
    });

    fn aclDestroyTensor(tensor: Handle) = always(|state| state.tensors.remove(tensor).map(drop));

    fn aclDestroyScalar(scalar: Handle) = always(|state| state.scalars.remove(scalar).map(drop));

    fn aclDestroyIntArray(array: Handle) = always(|state| state.int_arrays.remove(array).map(drop));

    fn aclDestroyTensorList(handle: Handle) = always(|state| {
        let TensorList(tensors) = state.tensor_lists.remove(handle)?;
        tensors.into_iter().try_for_each(|tensor| state.tensors.remove(tensor).map(drop))
    });
}
