//! Conversion of ggml tensors to aclnn arrays.
//!
//! aclnn puts the outermost axis first, so ggml's dimension `d` is axis `3 - d`. The kernels call `ne[0]` the width,
//! `ne[1]` rows, `ne[2]` planes and `ne[3]` volumes.

use crate::acl::{Array, DataType, Npu};
use crate::buffer::DeviceBuffer;
use crate::chip::Chip;
use crate::planes::Format;
use ggml_plugin_sdk::{Error, Result, Tensor, Type};

/// The innermost axis of an array, which is ggml's dimension 0.
pub const COLUMNS: usize = 3;

pub fn data_type(ty: Type) -> Option<DataType> {
    Some(match ty {
        Type::F32 => DataType::F32,
        Type::F16 => DataType::F16,
        Type::BF16 => DataType::BF16,
        Type::I8 => DataType::I8,
        Type::I16 => DataType::I16,
        Type::I32 => DataType::I32,
        Type::I64 => DataType::I64,
        _ => return None,
    })
}

pub fn is_float(tensor: Tensor<'_>) -> bool {
    matches!(tensor.ty(), Type::F32 | Type::F16 | Type::BF16)
}

pub fn is_quantized(tensor: Tensor<'_>) -> bool {
    Format::of(tensor.ty()).is_some()
}

/// Whether the tensor can be passed to aclnn on `chip`. The chip must support its type, it must not be empty, and its
/// strides and view offset must be whole elements (whole blocks, if it is quantized).
pub fn is_supported(tensor: Tensor<'_>, chip: Chip) -> bool {
    let (owner, offset) = tensor.view_of().unwrap_or((tensor, 0));
    let has_type = match tensor.ty() {
        Type::BF16 => chip.has_bf16(),
        _ if is_quantized(tensor) => chip.has_quantized_types(),
        ty => data_type(ty).is_some(),
    };
    let unit = tensor.geometry().type_info().block_bytes();
    has_type
        && !tensor.is_empty()
        && Format::of(tensor.ty()) == Format::of(owner.ty())
        && (!is_quantized(tensor) || tensor.strides()[0] == unit && tensor.shape()[0].is_multiple_of(32))
        && tensor.strides().into_iter().chain([offset]).all(|bytes| bytes.is_multiple_of(unit))
}

/// The array view of a tensor, which must be on `npu` and not quantized.
pub fn array(tensor: Tensor<'_>, npu: &Npu) -> Result<Array> {
    let ty = data_type(tensor.ty()).ok_or_else(|| Error::Failed(format!("{tensor:?} has no plain type")))?;
    let (buffer, start) = DeviceBuffer::holding(tensor, npu)?;
    let (mut shape, mut strides) = (tensor.shape(), tensor.strides().map(|bytes| bytes / ty.bytes(1)));
    shape.reverse();
    strides.reverse();
    Ok(Array::strided(buffer.memory().start() + start, ty, &shape, &strides))
}

/// Reshapes `arrays` so that aclnn's broadcasting gives the result of ggml's.
///
/// ggml repeats the smaller operand, `tile`, along any axis, while aclnn broadcasts only axes of length 1. So each axis
/// is split into the repetition and the index within the tile, and `tile` itself has one repetition.
pub fn tiled<const N: usize>(arrays: [&Array; N], tile: &Array) -> [Array; N] {
    let split = |array: &Array| (0..4).rev().fold(array.clone(), |array, axis| array.split(axis, tile.shape()[axis]));
    Array::squeeze(arrays.map(split), 7)
}

/// Iterates over all pairs `[i, j]` with `i < outer` and `j < inner`, in row-major order.
pub fn grid(outer: usize, inner: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..outer).flat_map(move |first| (0..inner).map(move |second| [first, second]))
}
