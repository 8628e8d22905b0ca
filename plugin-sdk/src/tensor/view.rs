//! Bounds-checked views of a tensor's bytes.

use super::Geometry;
use crate::{Error, Result};
use bytemuck::Pod;
use ggml_plugin_abi::Type;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use std::borrow::Cow;
use std::ops::{Deref, Range};

/// A Rust type that corresponds to one of ggml's unquantized element types.
pub trait Element: Pod {
    /// The corresponding ggml type.
    const TYPE: Type;
}

macro_rules! elements {
    ($($rust:ty => $ggml:ident),*) => {$(impl Element for $rust { const TYPE: Type = Type::$ggml; })*};
}
elements!(f32 => F32, f16 => F16, bf16 => BF16, f64 => F64, i8 => I8, i16 => I16, i32 => I32, i64 => I64);

/// Calls `$function::<T>` with the Rust type `T` of an unquantized `Type`, or else evaluates `$otherwise`.
macro_rules! for_plain_type {
    ($ty:expr, $function:ident($($argument:expr),*), $otherwise:expr) => {
        match $ty {
            Type::F32 => $function::<f32>($($argument),*),
            Type::F16 => $function::<f16>($($argument),*),
            Type::BF16 => $function::<bf16>($($argument),*),
            Type::F64 => $function::<f64>($($argument),*),
            Type::I8 => $function::<i8>($($argument),*),
            Type::I16 => $function::<i16>($($argument),*),
            Type::I32 => $function::<i32>($($argument),*),
            Type::I64 => $function::<i64>($($argument),*),
            _ => $otherwise,
        }
    };
}

trait Number: Pod {
    fn widen(self) -> f32;
    fn narrow(value: f32) -> Self;
}

macro_rules! numbers {
    ($($rust:ty),*; $($half:ty),*) => {
        $(impl Number for $rust {
            fn widen(self) -> f32 { self as f32 }
            fn narrow(value: f32) -> Self { value as Self }
        })*
        $(impl Number for $half {
            fn widen(self) -> f32 { self.to_f32() }
            fn narrow(value: f32) -> Self { Self::from_f32(value) }
        })*
    };
}
numbers!(f32, f64, i8, i16, i32, i64; f16, bf16);

#[derive(Clone)]
enum Bytes<'a> {
    Borrowed(&'a [u8]),
    /// Stored as `u64` so that the copy is aligned for every element type.
    Copied(Vec<u64>),
}

/// A read-only view of a tensor's data. It dereferences to the tensor's [`Geometry`].
///
/// An index out of range or a wrong element type panics, which the SDK turns into a failed graph.
#[derive(Clone)]
pub struct View<'a> {
    geometry: Geometry,
    bytes: Bytes<'a>,
}

/// A writable view of a tensor's data. It dereferences to the tensor's [`Geometry`], and panics as [`View`] does.
pub struct ViewMut<'a> {
    geometry: Geometry,
    bytes: &'a mut [u8],
}

impl Geometry {
    fn check_fits(&self, bytes: usize) -> Result<usize> {
        let needed = self.byte_len();
        if needed <= bytes { Ok(needed) } else { Err(Error::Failed(format!("{self:?} does not fit in {bytes} bytes"))) }
    }

    #[track_caller]
    fn check_type<T: Element>(&self) {
        assert!(self.ty() == T::TYPE, "{self:?} was used as {}", T::TYPE);
    }

    #[track_caller]
    fn row_start(&self, row: [usize; 3]) -> usize {
        assert!(row.iter().zip(&self.shape[1..]).all(|(index, length)| index < length), "no row {row:?} in {self:?}");
        self.row_offset(row)
    }

    #[track_caller]
    fn row_range(&self, row: [usize; 3]) -> Range<usize> {
        assert!(self.has_contiguous_rows(), "the rows of {self:?} have gaps");
        let start = self.row_start(row);
        if self.shape[0] == 0 { 0..0 } else { start..start + self.row_bytes() }
    }

    #[track_caller]
    fn element_range<T: Element>(&self, [column, row @ ..]: [usize; 4]) -> Range<usize> {
        self.check_type::<T>();
        assert!(column < self.shape[0], "no column {column} in {self:?}");
        let start = self.row_start(row) + column * self.strides[0];
        start..start + size_of::<T>()
    }

    /// The byte range of each block of a row, which need not be contiguous.
    fn blocks(&self, row: [usize; 3]) -> impl Iterator<Item = Range<usize>> + use<> {
        let (start, stride, size) = (self.row_start(row), self.strides[0], self.info.block_bytes());
        (0..self.shape[0] / self.info.block_len())
            .map(move |block| start + block * stride..start + block * stride + size)
    }
}

impl<'a> View<'a> {
    /// Views a tensor whose data starts at `bytes[0]`. Fails if `bytes` is too short.
    pub fn new(geometry: Geometry, bytes: &'a [u8]) -> Result<Self> {
        Ok(Self { geometry, bytes: Bytes::Borrowed(&bytes[..geometry.check_fits(bytes.len())?]) })
    }

    /// Copies the data into a view that borrows nothing.
    pub fn to_copy(&self) -> View<'static> {
        let bytes = self.bytes();
        let mut words = vec![0u64; bytes.len().div_ceil(8)];
        bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
        View { geometry: self.geometry, bytes: Bytes::Copied(words) }
    }

    /// All bytes from the first element to the last, including any gaps.
    pub fn bytes(&self) -> &[u8] {
        match &self.bytes {
            Bytes::Borrowed(bytes) => bytes,
            Bytes::Copied(words) => bytemuck::cast_slice(words).split_at(self.geometry.byte_len()).0,
        }
    }

    /// The bytes of a row. Panics unless the row's elements are contiguous.
    #[track_caller]
    pub fn raw_row(&self, row: [usize; 3]) -> &[u8] {
        &self.bytes()[self.row_range(row)]
    }

    /// The elements of a row. Panics unless they are contiguous and of type `T`.
    #[track_caller]
    pub fn row<T: Element>(&self, row: [usize; 3]) -> &[T] {
        self.check_type::<T>();
        let bytes = self.raw_row(row);
        if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) }
    }

    /// Reads one element of a tensor with any strides.
    #[track_caller]
    pub fn get<T: Element>(&self, index: [usize; 4]) -> T {
        bytemuck::pod_read_unaligned(&self.bytes()[self.element_range::<T>(index)])
    }

    /// The bytes of a row with any strides, copied together if they are not contiguous.
    pub fn packed_row(&self, row: [usize; 3]) -> Cow<'_, [u8]> {
        if self.has_contiguous_rows() {
            return Cow::Borrowed(self.raw_row(row));
        }
        let (bytes, mut packed) = (self.bytes(), Vec::with_capacity(self.row_bytes()));
        self.blocks(row).for_each(|block| packed.extend_from_slice(&bytes[block]));
        Cow::Owned(packed)
    }

    /// Converts a row of any type and any strides to F32. The core's decoder dequantizes quantized types.
    #[track_caller]
    pub fn read_row(&self, row: [usize; 3], values: &mut [f32]) {
        fn widen<T: Number>(bytes: &[u8], values: &mut [f32]) {
            for (value, element) in values.iter_mut().zip(bytes.chunks_exact(size_of::<T>())) {
                *value = bytemuck::pod_read_unaligned::<T>(element).widen();
            }
        }
        assert_eq!(values.len(), self.shape[0], "a row of {:?}", self.geometry);
        let bytes = self.packed_row(row);
        // Converting a whole slice of F16 at once uses SIMD instructions.
        if let (Type::F16, Ok(halves)) = (self.ty(), bytemuck::try_cast_slice::<_, f16>(&bytes)) {
            return halves.convert_to_f32_slice(values);
        }
        for_plain_type!(self.ty(), widen(&bytes, values), self.info.decode(&bytes, values));
    }
}

impl<'a> ViewMut<'a> {
    /// Views a tensor whose data starts at `bytes[0]`. Fails if `bytes` is too short.
    pub fn new(geometry: Geometry, bytes: &'a mut [u8]) -> Result<Self> {
        let length = geometry.check_fits(bytes.len())?;
        Ok(Self { geometry, bytes: &mut bytes[..length] })
    }

    /// A read-only view of the same data.
    pub fn as_view(&self) -> View<'_> {
        View { geometry: self.geometry, bytes: Bytes::Borrowed(self.bytes) }
    }

    /// All bytes from the first element to the last. Any gaps between elements belong to other tensors.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The bytes of a row. Panics unless the row's elements are contiguous.
    #[track_caller]
    pub fn raw_row_mut(&mut self, row: [usize; 3]) -> &mut [u8] {
        &mut self.bytes[self.geometry.row_range(row)]
    }

    /// The elements of a row. Panics unless they are contiguous and of type `T`.
    #[track_caller]
    pub fn row_mut<T: Element>(&mut self, row: [usize; 3]) -> &mut [T] {
        self.check_type::<T>();
        let bytes = self.raw_row_mut(row);
        if bytes.is_empty() { &mut [] } else { bytemuck::cast_slice_mut(bytes) }
    }

    /// Writes one element of a tensor with any strides.
    #[track_caller]
    pub fn set<T: Element>(&mut self, index: [usize; 4], value: T) {
        self.bytes[self.geometry.element_range::<T>(index)].copy_from_slice(bytemuck::bytes_of(&value));
    }

    /// Writes a row of any type and any strides from F32 values. The core's encoder quantizes quantized types.
    #[track_caller]
    pub fn write_row(&mut self, row: [usize; 3], values: &[f32]) {
        fn narrow<T: Number>(values: &[f32], bytes: &mut [u8]) {
            for (&value, element) in values.iter().zip(bytes.chunks_exact_mut(size_of::<T>())) {
                element.copy_from_slice(bytemuck::bytes_of(&T::narrow(value)));
            }
        }
        let geometry = self.geometry;
        assert_eq!(values.len(), geometry.shape[0], "a row of {geometry:?}");
        let encode = |bytes: &mut [u8]| {
            for_plain_type!(geometry.ty(), narrow(values, bytes), geometry.info.encode(values, bytes));
        };
        if geometry.has_contiguous_rows() {
            return encode(self.raw_row_mut(row));
        }
        let mut packed = vec![0; geometry.row_bytes()];
        encode(&mut packed);
        self.write_packed_row(row, &packed);
    }

    /// Writes a row with any strides from its contiguous bytes.
    #[track_caller]
    pub fn write_packed_row(&mut self, row: [usize; 3], packed: &[u8]) {
        let geometry = self.geometry;
        if geometry.has_contiguous_rows() {
            return self.raw_row_mut(row).copy_from_slice(packed);
        }
        assert_eq!(packed.len(), geometry.row_bytes(), "a row of {geometry:?}");
        for (place, block) in geometry.blocks(row).zip(packed.chunks_exact(geometry.info.block_bytes())) {
            self.bytes[place].copy_from_slice(block);
        }
    }

    /// Copies a tensor of the same type and shape, whatever the strides of either.
    #[track_caller]
    pub fn copy_from(&mut self, source: &View<'_>) {
        assert_eq!((self.ty(), self.shape), (source.ty(), source.shape));
        for row in source.rows() {
            self.write_packed_row(row, &source.packed_row(row));
        }
    }
}

impl Deref for View<'_> {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}

impl Deref for ViewMut<'_> {
    type Target = Geometry;

    fn deref(&self) -> &Geometry {
        &self.geometry
    }
}
