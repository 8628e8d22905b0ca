//! Element types, shapes and strides.

use crate::error::{Result, Rule};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Type {
    F32,
    F16,
    Bf16,
    F64,
    I4,
    I8,
    U8,
    I16,
    I32,
    I64,
    Bool,
}

impl Type {
    pub fn from_code(code: i32) -> Result<Self> {
        Ok(match code {
            0 => Self::F32,
            1 => Self::F16,
            2 => Self::I8,
            3 => Self::I32,
            4 => Self::U8,
            6 => Self::I16,
            9 => Self::I64,
            11 => Self::F64,
            12 => Self::Bool,
            27 => Self::Bf16,
            29 => Self::I4,
            _ => return Err(Rule::Argument.broken(format!("unknown data type {code}"))),
        })
    }

    pub fn bits(self) -> usize {
        match self {
            Self::I4 => 4,
            Self::I8 | Self::U8 | Self::Bool => 8,
            Self::F16 | Self::Bf16 | Self::I16 => 16,
            Self::F32 | Self::I32 => 32,
            Self::F64 | Self::I64 => 64,
        }
    }

    /// Whether this is F32, F16 or BF16, the float types that an NPU computes in. F64 is not included.
    pub fn is_float(self) -> bool {
        matches!(self, Self::F32 | Self::F16 | Self::Bf16)
    }

    pub fn is_integer(self) -> bool {
        !self.is_float() && self != Self::F64
    }

    /// The type in which an operation on operands of these two types computes.
    pub fn promote(self, other: Self) -> Self {
        let rank = |kind: Self| (!kind.is_integer(), kind.bits(), kind != Self::Bool);
        match (self, other) {
            (Self::F16, Self::Bf16) | (Self::Bf16, Self::F16) => Self::F32,
            (Self::I8, Self::U8) | (Self::U8, Self::I8) => Self::I16,
            _ => std::cmp::max_by_key(self, other, |&kind| rank(kind)),
        }
    }
}

/// A tensor's element type and geometry. The outermost dimension comes first, and the strides and the offset count
/// elements.
#[derive(Clone)]
pub struct Layout {
    pub kind: Type,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub offset: usize,
}

impl Layout {
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// The storage index one past the last element, or 0 for an empty tensor. On overflow it saturates, so that a
    /// bounds check fails.
    pub fn end(&self) -> usize {
        if self.shape.contains(&0) {
            return 0;
        }
        let reach = self.shape.iter().zip(&self.strides).map(|(size, stride)| (size - 1).saturating_mul(*stride));
        reach.fold(self.offset + 1, usize::saturating_add)
    }

    pub fn is_contiguous(&self) -> bool {
        self.count() == 0 || matches!(self.merged_dimensions()[..], [] | [(_, 1)])
    }

    pub fn is_transposed(&self) -> bool {
        self.rank() == 2 && self.swapped(0, 1).is_contiguous()
    }

    /// Resolves an operator's `dim` argument, where a negative value counts from the last dimension.
    pub fn dimension(&self, index: i64) -> Result<usize> {
        let rank = self.rank() as i64;
        require!((-rank..rank).contains(&index), Operation, "dimension {index} of a tensor of rank {rank}");
        Ok(index.rem_euclid(rank) as usize)
    }

    pub fn swapped(&self, a: usize, b: usize) -> Self {
        let mut layout = self.clone();
        layout.shape.swap(a, b);
        layout.strides.swap(a, b);
        layout
    }

    /// The `(size, stride)` of each dimension, innermost first. Dimensions of size 1 are dropped, and neighbours that
    /// one stride can step through are merged.
    fn merged_dimensions(&self) -> Vec<(usize, usize)> {
        let mut merged: Vec<(usize, usize)> = Vec::new();
        for (&size, &stride) in self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1) {
            match merged.last_mut() {
                Some((inner, step)) if *inner * *step == stride => *inner *= size,
                _ => merged.push((size, stride)),
            }
        }
        merged
    }

    /// Visits all elements in row-major order, calling `visit(start, length, stride)` for each evenly strided run.
    pub fn for_each_run(&self, mut visit: impl FnMut(usize, usize, usize)) {
        if self.count() == 0 {
            return;
        }
        let dimensions = self.merged_dimensions();
        let (&(length, stride), outer) = dimensions.split_first().unwrap_or((&(1, 1), &[]));
        for run in 0..self.count() / length {
            let step = |(start, rest): (usize, usize), &(size, stride): &(usize, usize)| {
                (start + rest % size * stride, rest / size)
            };
            visit(outer.iter().fold((self.offset, run), step).0, length, stride);
        }
    }
}

/// The shape that `a` and `b` broadcast to. As in NumPy, only missing dimensions and those of size 1 broadcast.
pub fn broadcast(a: &[usize], b: &[usize]) -> Result<Vec<usize>> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = long.to_vec();
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        require!(*size == other || *size == 1 || other == 1, Operation, "{a:?} and {b:?} do not broadcast");
        if *size == 1 {
            *size = other;
        }
    }
    Ok(shape)
}
