//! CPY, CONT and DUP between F32, F16 and BF16 tensors.

use super::Planner;
use crate::isa::Isa;
use crate::kernels::convert::{decoder, is_float, narrow};
use crate::strided::Strided;
use ggml_plugin_sdk::{Result, Tensor, Type};

/// A copy between contiguous tensors is divided into pieces of this many elements.
const PIECE: usize = 4096;

/// The shapes must match or one tensor must be contiguous, so that each row of the other maps to evenly spaced
/// elements.
pub fn accepts(x: Tensor<'_>, out: Tensor<'_>) -> bool {
    is_float(x.ty()) && is_float(out.ty()) && (x.shape() == out.shape() || x.is_contiguous() || out.is_contiguous())
}

/// A sequence of elements of one type, `step` bytes apart.
#[derive(Clone, Copy)]
struct Run {
    first: *mut u8,
    step: usize,
    ty: Type,
}

impl Run {
    /// The elements of `tensor` that correspond to `row` of `shape`. The tensor has that shape or is contiguous.
    fn of(tensor: &Strided, shape: [usize; 4], row @ [i, j, k]: [usize; 3]) -> Self {
        if tensor.shape() == shape {
            return Self { first: tensor.row(row), step: tensor.strides()[0], ty: tensor.ty() };
        }
        Self::flat(tensor, ((k * shape[2] + j) * shape[1] + i) * shape[0])
    }

    fn flat(tensor: &Strided, first: usize) -> Self {
        let step = element_size(tensor.ty());
        Self { first: tensor.start().wrapping_add(first * step), step, ty: tensor.ty() }
    }

    fn packed(first: *mut f32, ty: Type) -> Self {
        Self { first: first.cast(), step: element_size(ty), ty }
    }

    fn is_packed(&self) -> bool {
        self.step == element_size(self.ty)
    }

    /// Copies `len` elements without converting them.
    ///
    /// # Safety
    /// Both runs must have the same type. `self` must be readable and `to` writable for `len` elements.
    unsafe fn move_to(self, to: Self, len: usize) {
        /// # Safety
        /// `T` must have the size of an element. `from` must be readable and `to` writable for `len` elements.
        unsafe fn each<T: Copy>(from: Run, to: Run, len: usize) {
            for at in 0..len {
                // SAFETY: `at` is below `len`, and the caller guarantees that many elements of `T`'s size in both runs.
                unsafe { *to.first.add(at * to.step).cast() = *from.first.add(at * from.step).cast::<T>() };
            }
        }
        // SAFETY: the caller guarantees `len` elements of one type in both runs: 4 bytes for F32, and otherwise 2.
        unsafe {
            match self.ty {
                _ if self.is_packed() && to.is_packed() => std::ptr::copy(self.first, to.first, len * self.step),
                Type::F32 => each::<u32>(self, to, len),
                _ => each::<u16>(self, to, len),
            }
        }
    }

    /// Copies `len` elements, converting through F32 if the types differ.
    ///
    /// # Safety
    /// `self` must be readable and `to` writable for `len` elements. `scratch` must be valid for `2 * len` floats, and
    /// overlap neither.
    unsafe fn convert_to<S: Isa>(self, isa: S, to: Self, len: usize, scratch: *mut f32) {
        // SAFETY: the caller guarantees both runs. `staged` and `widened` are the two halves of `scratch`, and no
        // element is larger than a float.
        unsafe {
            if self.ty == to.ty {
                return self.move_to(to, len);
            }
            let (staged, widened) = (scratch, scratch.add(len));
            let from = if self.is_packed() { self } else { Self::packed(staged, self.ty) };
            if !self.is_packed() {
                self.move_to(from, len);
            }
            decoder::<S>(self.ty).expect("a floating-point type")(isa, from.first, widened, len);
            if to.is_packed() {
                narrow(isa, widened, to.ty, to.first, len);
            } else {
                narrow(isa, widened, to.ty, staged.cast(), len);
                Self::packed(staged, to.ty).move_to(to, len);
            }
        }
    }
}

fn element_size(ty: Type) -> usize {
    if ty == Type::F32 { 4 } else { 2 }
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn copy(&mut self, x: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, out) = (self.isa, Strided::of(x)?, Strided::of(out)?);
        let (len, is_flat) = (x.len(), x.is_contiguous() && out.is_contiguous());
        let shape = match () {
            () if is_flat => [PIECE, len.div_ceil(PIECE), 1, 1],
            () if out.is_contiguous() => x.shape(),
            () => out.shape(),
        };
        self.plan.add_rows(([x.span()], out.span()), shape, move |row, worker| {
            let first = row[0] * PIECE;
            let (from, to, count) = if is_flat {
                (Run::flat(&x, first), Run::flat(&out, first), PIECE.min(len - first))
            } else {
                (Run::of(&x, shape, row), Run::of(&out, shape, row), shape[0])
            };
            // SAFETY: both tensors have the same number of elements, and each run of `count` lies within its tensor.
            // The scratch memory has the `2 * count` floats that `convert_to` needs.
            unsafe { from.convert_to(isa, to, count, worker.scratch(2 * count)?) };
            Ok(())
        });
        Ok(())
    }
}
