//! Strided views of device memory in aclnn's convention: the outermost axis comes first (the reverse of ggml's `ne`),
//! and strides count elements, not bytes.

use super::Address;
use ggml_plugin_sdk::op::Window;

/// An element type. The discriminants are those of `aclDataType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum DataType {
    F32 = 0,
    F16 = 1,
    I8 = 2,
    I32 = 3,
    U8 = 4,
    I16 = 6,
    I64 = 9,
    Bool = 12,
    BF16 = 27,
    I4 = 29,
}

impl DataType {
    pub fn bits(self) -> usize {
        match self {
            Self::I4 => 4,
            Self::I8 | Self::U8 | Self::Bool => 8,
            Self::F16 | Self::BF16 | Self::I16 => 16,
            Self::F32 | Self::I32 => 32,
            Self::I64 => 64,
        }
    }

    /// The size in bytes of `count` elements, rounded up for `I4`.
    pub fn bytes(self, count: usize) -> usize {
        (count * self.bits()).div_ceil(8)
    }
}

/// A non-empty strided view of device memory, which becomes an `aclTensor` when it is passed to an operator.
///
/// An array does not own its memory. Its methods return other views of the same memory and never move data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    pub(super) address: Address,
    pub(super) ty: DataType,
    pub(super) shape: Vec<usize>,
    pub(super) strides: Vec<usize>,
}

impl Array {
    pub fn strided(address: Address, ty: DataType, shape: &[usize], strides: &[usize]) -> Self {
        Self { address, ty, shape: shape.to_vec(), strides: strides.to_vec() }
    }

    pub fn contiguous(address: Address, ty: DataType, shape: &[usize]) -> Self {
        let strides: Vec<_> = (1..=shape.len()).map(|next| shape[next..].iter().product()).collect();
        Self::strided(address, ty, shape, &strides)
    }

    pub fn ty(&self) -> DataType {
        self.ty
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// The number of elements from the first to the last, including the gaps that strides leave between them.
    pub(super) fn extent(&self) -> usize {
        1 + self.shape.iter().zip(&self.strides).map(|(len, stride)| (len - 1) * stride).sum::<usize>()
    }

    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        self.shape.iter().zip(&self.strides).rev().all(|(&len, &stride)| {
            let in_place = len == 1 || stride == expected;
            expected *= len;
            in_place
        })
    }

    /// Whether the address ranges of the two arrays intersect. Interleaved views count as overlapping, even if they
    /// share no element.
    pub fn overlaps(&self, other: &Self) -> bool {
        let end = |array: &Self| array.address + array.ty.bytes(array.extent());
        self.address < end(other) && other.address < end(self)
    }

    /// A view of the same elements with a new shape. `None` if the shape differs and the array is not contiguous.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        debug_assert_eq!(self.len(), shape.iter().product());
        // A contiguous array gets new strides even for the same shape: aclnn also reads those of axes of length 1.
        if self.is_contiguous() {
            return Some(Self::contiguous(self.address, self.ty, shape));
        }
        (shape == self.shape).then(|| self.clone())
    }

    /// Restricts `axis` to the indices `start..start + len`.
    pub fn narrow(&self, axis: usize, start: usize, len: usize) -> Self {
        debug_assert!(len > 0 && start + len <= self.shape[axis]);
        let mut narrowed = self.clone();
        narrowed.address = self.address + self.ty.bytes(start * self.strides[axis]);
        narrowed.shape[axis] = len;
        narrowed
    }

    /// Fixes `axis` at `index` and removes that axis.
    pub fn select(&self, axis: usize, index: usize) -> Self {
        let mut selected = self.narrow(axis, index, 1);
        selected.shape.remove(axis);
        selected.strides.remove(axis);
        selected
    }

    /// Fixes the leading axes at `indices` and removes them, like `array[i][j]`.
    pub fn at(&self, indices: &[usize]) -> Self {
        indices.iter().fold(self.clone(), |array, &index| array.select(0, index))
    }

    /// Splits `axis`, of length `n`, into two axes of lengths `n / inner` and `inner`.
    pub fn split(&self, axis: usize, inner: usize) -> Self {
        let mut split = self.clone();
        split.shape.splice(axis..=axis, [self.shape[axis] / inner, inner]);
        split.strides.insert(axis, self.strides[axis] * inner);
        split
    }

    /// Merges `axis` with the next axis. `None` if no single stride can step through both.
    pub fn merged(&self, axis: usize) -> Option<Self> {
        let (outer, inner) = (self.shape[axis], self.shape[axis + 1]);
        if inner == 1 {
            return Some(self.select(axis + 1, 0));
        }
        (outer == 1 || self.strides[axis] == inner * self.strides[axis + 1]).then(|| {
            let mut merged = self.select(axis, 0);
            merged.shape[axis] *= outer;
            merged
        })
    }

    /// Swaps the last two axes.
    pub fn transposed(&self) -> Self {
        let (mut transposed, last) = (self.clone(), self.shape.len() - 1);
        transposed.shape.swap(last - 1, last);
        transposed.strides.swap(last - 1, last);
        transposed
    }

    /// Reorders the axes: axis `i` of the result is axis `order[i]` of this array.
    pub fn permuted(&self, order: &[usize]) -> Self {
        let reordered = |values: &[usize]| order.iter().map(|&axis| values[axis]).collect();
        Self { shape: reordered(&self.shape), strides: reordered(&self.strides), ..*self }
    }

    /// Replaces `axis` with `positions` positions of a sliding window, and appends an axis for the window's taps. The
    /// array must already include the window's padding.
    pub fn windows(&self, axis: usize, window: Window, positions: usize) -> Self {
        debug_assert!((positions - 1) * window.stride + (window.size - 1) * window.dilation < self.shape[axis]);
        let mut windows = self.clone();
        windows.shape[axis] = positions;
        windows.strides[axis] *= window.stride;
        windows.shape.push(window.size);
        windows.strides.push(self.strides[axis] * window.dilation);
        windows
    }

    /// Views the same bytes as elements of `ty`, which must be no wider than the current type. The last axis must be
    /// contiguous, and its length is multiplied by the ratio of the two widths.
    pub fn reinterpreted(&self, ty: DataType) -> Self {
        let (factor, last) = (self.ty.bits() / ty.bits(), self.shape.len() - 1);
        let mut array = Self { ty, ..self.clone() };
        array.shape[last] *= factor;
        array.strides[..last].iter_mut().for_each(|stride| *stride *= factor);
        array
    }

    /// Among the first `axes` axes, removes every axis that has length 1 in all of the arrays.
    pub fn squeeze<const N: usize>(mut arrays: [Self; N], axes: usize) -> [Self; N] {
        for axis in (0..axes).rev() {
            if arrays.iter().all(|array| array.shape[axis] == 1) {
                arrays = arrays.map(|array| array.select(axis, 0));
            }
        }
        arrays
    }
}
