//! Copies between floating-point tensors. See the parent module for why tasks may use their pointers.

use super::Planner;
use crate::isa::Isa;
use crate::kernels::convert::{decoder, is_float, narrow};
use crate::strided::Strided;
use ggml_plugin_sdk::{Result, Tensor, Type};

/// Elements in a piece of a copy between tensors without gaps.
const PIECE: usize = 4096;

/// One side has to be free of gaps, or have the other's shape, so that the other's rows can be found in it.
pub fn accepts(x: Tensor<'_>, out: Tensor<'_>) -> bool {
    is_float(x.ty()) && is_float(out.ty()) && (x.shape() == out.shape() || x.is_contiguous() || out.is_contiguous())
}

/// Elements of one type, some bytes apart.
#[derive(Clone, Copy)]
struct Run {
    first: *mut u8,
    step: usize,
    ty: Type,
}

impl Run {
    /// The elements of a tensor that have the place of a row in `shape`.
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

    /// Copies to a run of the same type.
    unsafe fn move_to(self, to: Self, len: usize) {
        unsafe fn each<T: Copy>(from: Run, to: Run, len: usize) {
            for at in 0..len {
                // SAFETY: the caller's contract.
                unsafe { *to.first.add(at * to.step).cast() = *from.first.add(at * from.step).cast::<T>() };
            }
        }
        // SAFETY: the caller's contract.
        unsafe {
            match self.ty {
                _ if self.is_packed() && to.is_packed() => std::ptr::copy(self.first, to.first, len * self.step),
                Type::F32 => each::<u32>(self, to, len),
                _ => each::<u16>(self, to, len),
            }
        }
    }

    /// `scratch` has room for twice `len` values.
    unsafe fn convert_to<S: Isa>(self, isa: S, to: Self, len: usize, scratch: *mut f32) {
        // SAFETY: the caller's contract.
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
            // SAFETY: both tensors have as many elements, and each run lies among them.
            unsafe { from.convert_to(isa, to, count, worker.scratch(2 * count)?) };
            Ok(())
        });
        Ok(())
    }
}
