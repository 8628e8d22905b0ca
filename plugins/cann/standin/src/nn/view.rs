//! Strided views, through which the CPU kernels read and write tensors.

use super::{Layout, Type};
use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use std::ops::{Add, Deref, Div, Mul, Range};

/// A tensor layout over host memory whose bounds have been checked. A view derived from another covers a subset of its
/// elements, so it needs no new check.
#[derive(Clone)]
pub struct View {
    layout: Layout,
    host_address: usize,
}

impl Deref for View {
    type Target = Layout;

    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl View {
    /// Creates a view of the storage that starts at `host_address`.
    ///
    /// # Safety
    /// `host_address` must be aligned for the element type. Whenever this view or one derived from it is used, the
    /// first `layout.end()` elements there must be readable (writable, to store), and nothing else may access them.
    pub unsafe fn new(layout: Layout, host_address: usize) -> Self {
        Self { layout, host_address }
    }

    pub fn swap(&self, a: usize, b: usize) -> Self {
        Self { layout: self.swapped(a, b), host_address: self.host_address }
    }

    /// Moves `dimensions`, in their order, behind all others.
    pub fn move_last(&self, dimensions: &[usize]) -> Self {
        let others = (0..self.rank()).filter(|dimension| !dimensions.contains(dimension));
        let order = others.chain(dimensions.iter().copied());
        let mut view = self.clone();
        (view.layout.shape, view.layout.strides) = order.map(|from| (self.shape[from], self.strides[from])).unzip();
        view
    }

    pub fn narrow(&self, dimension: usize, range: Range<usize>) -> Self {
        assert!(range.end <= self.shape[dimension]);
        let mut view = self.clone();
        view.layout.offset += range.start * self.strides[dimension];
        view.layout.shape[dimension] = range.len();
        view
    }

    /// Fixes and removes `dimensions`. `index` is a flat row-major index over those dimensions.
    pub fn select(&self, dimensions: Range<usize>, mut index: usize) -> Self {
        let mut view = self.clone();
        for dimension in dimensions.rev() {
            let size = view.layout.shape.remove(dimension);
            view.layout.offset += index % size * view.layout.strides.remove(dimension);
            index /= size;
        }
        view
    }

    pub fn insert_dimension(&self, dimension: usize) -> Self {
        let mut view = self.clone();
        view.layout.shape.insert(dimension, 1);
        view.layout.strides.insert(dimension, 0);
        view
    }

    /// Broadcasts the view to `shape`, using a stride of 0 for repeated dimensions.
    pub fn stretch(&self, shape: &[usize]) -> Self {
        let mut view = (self.rank()..shape.len()).fold(self.clone(), |view, _| view.insert_dimension(0));
        for ((size, stride), &wanted) in view.layout.shape.iter_mut().zip(&mut view.layout.strides).zip(shape) {
            if *size == 1 {
                (*size, *stride) = (wanted, 0);
            }
        }
        view
    }

    /// Copies out the elements in row-major order, without conversion. `T` must have the size of the element type.
    pub fn read<T: Pod>(&self) -> Vec<T> {
        assert_eq!(size_of::<T>() * 8, self.kind.bits());
        let mut values = Vec::with_capacity(self.count());
        self.for_each_run(|start, length, stride| {
            // SAFETY: `for_each_run` yields runs that end before `layout.end()`, which `View::new` requires to be
            // readable and aligned. The assertion above checked the size of `T`.
            let run = unsafe {
                std::slice::from_raw_parts((self.host_address as *const T).add(start), (length - 1) * stride + 1)
            };
            match stride {
                1 => values.extend_from_slice(run),
                _ => values.extend((0..length).map(|index| run[index * stride])),
            }
        });
        values
    }

    /// Unpacks INT4 elements, which are two's complement, with the even element in the low nibble of each byte.
    pub fn read_nibbles(&self) -> Vec<i8> {
        assert_eq!(self.kind, Type::I4);
        // SAFETY: these bytes hold the first `layout.end()` 4-bit elements, which `View::new` requires to be readable.
        let bytes = unsafe { std::slice::from_raw_parts(self.host_address as *const i8, self.end().div_ceil(2)) };
        let halves = |byte: i8| [byte << 4 >> 4, byte >> 4];
        let mut values = Vec::with_capacity(self.count());
        self.for_each_run(|start, length, stride| match (stride, start % 2, length % 2) {
            (1, 0, 0) => values.extend(bytes[start / 2..][..length / 2].iter().flat_map(|&byte| halves(byte))),
            _ => values.extend((0..length).map(|index| start + index * stride).map(|at| halves(bytes[at / 2])[at % 2])),
        });
        values
    }

    fn write<T: Pod>(&self, mut values: &[T]) {
        assert_eq!((size_of::<T>() * 8, values.len()), (self.kind.bits(), self.count()));
        self.for_each_run(|start, length, stride| {
            // SAFETY: `for_each_run` yields runs that end before `layout.end()`, which `View::new` requires to be
            // writable and aligned. `values` does not alias the run, since kernels compute into vectors of their own.
            let run = unsafe {
                std::slice::from_raw_parts_mut((self.host_address as *mut T).add(start), (length - 1) * stride + 1)
            };
            let now;
            (now, values) = values.split_at(length);
            match stride {
                1 => run.copy_from_slice(now),
                _ => now.iter().enumerate().for_each(|(index, &value)| run[index * stride] = value),
            }
        });
    }

    /// Copies from a view of the same shape. The copy is bit-exact if the types match, and converts otherwise.
    pub fn copy_from(&self, source: &Self) {
        match (self.kind == source.kind, self.kind.bits()) {
            (true, 8) => self.write(&source.read::<u8>()),
            (true, 16) => self.write(&source.read::<u16>()),
            (true, 32) => self.write(&source.read::<u32>()),
            (true, _) => self.write(&source.read::<u64>()),
            _ if self.kind.is_float() && source.kind.is_float() => f32::store(self, &f32::load(source)),
            _ => f64::store(self, &f64::load(source)),
        }
    }
}

/// A type that kernels compute in: `f32` for F32, F16 and BF16 tensors, and `f64` for all others.
pub trait Number: Copy + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    fn load(view: &View) -> Vec<Self>;
    fn store(view: &View, values: &[Self]);
}

fn map<A: Copy, B>(values: &[A], convert: impl Fn(A) -> B) -> Vec<B> {
    values.iter().map(|&value| convert(value)).collect()
}

fn narrowed<H: Pod>(values: &[f32]) -> Vec<H>
where
    [H]: HalfFloatSliceExt,
{
    let mut halves = bytemuck::zeroed_vec(values.len());
    halves.convert_from_f32_slice(values);
    halves
}

/// Rounds each value to the nearest F16 or BF16, if `kind` is one of those types.
pub fn round_to(kind: Type, values: &mut [f32]) {
    match kind {
        Type::F16 => narrowed::<f16>(values).convert_to_f32_slice(values),
        Type::Bf16 => narrowed::<bf16>(values).convert_to_f32_slice(values),
        _ => {}
    }
}

impl Number for f32 {
    fn load(view: &View) -> Vec<Self> {
        match view.kind {
            Type::F32 => view.read(),
            Type::F16 => view.read::<f16>().to_f32_vec(),
            Type::Bf16 => view.read::<bf16>().to_f32_vec(),
            Type::I8 => map(&view.read::<i8>(), Self::from),
            Type::I4 => map(&view.read_nibbles(), Self::from),
            _ => map(&f64::load(view), |value| value as Self),
        }
    }

    fn store(view: &View, values: &[Self]) {
        match view.kind {
            Type::F32 => view.write(values),
            Type::F16 => view.write(&narrowed::<f16>(values)),
            Type::Bf16 => view.write(&narrowed::<bf16>(values)),
            _ => f64::store(view, &map(values, f64::from)),
        }
    }
}

impl Number for f64 {
    fn load(view: &View) -> Vec<Self> {
        match view.kind {
            Type::F64 => view.read(),
            Type::U8 | Type::Bool => map(&view.read::<u8>(), Self::from),
            Type::I16 => map(&view.read::<i16>(), Self::from),
            Type::I32 => map(&view.read::<i32>(), Self::from),
            Type::I64 => map(&view.read::<i64>(), |value| value as Self),
            Type::F32 | Type::F16 | Type::Bf16 | Type::I8 | Type::I4 => map(&f32::load(view), Self::from),
        }
    }

    fn store(view: &View, values: &[Self]) {
        match view.kind {
            Type::F64 => view.write(values),
            Type::Bool => view.write(&map(values, |value| u8::from(value != 0.0))),
            Type::I8 | Type::U8 => view.write(&map(values, |value| value as i64 as u8)),
            Type::I16 => view.write(&map(values, |value| value as i64 as i16)),
            Type::I32 => view.write(&map(values, |value| value as i64 as i32)),
            Type::I64 => view.write(&map(values, |value| value as i64)),
            Type::F32 | Type::F16 | Type::Bf16 => f32::store(view, &map(values, |value| value as f32)),
            Type::I4 => unreachable!("no operation accepts an INT4 output"),
        }
    }
}
