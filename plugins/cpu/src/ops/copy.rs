//! CPY, CONT and DUP: within one type, between F32, F16 and BF16, and between F32 and I32.

use super::Planner;
use super::transfer::{Axis, Tile, Transfer, element_size};
use crate::isa::Isa;
use crate::kernels::convert::{decoder, is_float, narrow};
use crate::strided::Strided;
use ggml_plugin_sdk::{Result, Tensor, Type};

pub fn accepts(x: Tensor<'_>, out: Tensor<'_>) -> bool {
    let converts = match (x.ty(), out.ty()) {
        (Type::F32, Type::I32) | (Type::I32, Type::F32) => true,
        (from, to) if from == to => element_size(from).is_some(),
        (from, to) => is_float(from) && is_float(to),
    };
    let is_regular = || x.shape() == out.shape() || x.is_contiguous() || out.is_contiguous();
    converts && (is_regular() || Axis::in_order(&x.geometry(), &out.geometry()).is_some())
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn copy(&mut self, x: Tensor<'g>, out: Tensor<'g>) -> Result<()> {
        let (isa, x, out) = (self.isa, Strided::of(x)?, Strided::of(out)?);
        let axes = Axis::in_order(&x, &out).expect("other shapes were declined");
        let (transfer, types) = (Transfer::new((x, [0; 4]), (out, [0; 4]), axes), [x.ty(), out.ty()]);
        if x.ty() == out.ty() {
            transfer.plan_move(self.plan);
            return Ok(());
        }
        transfer.plan(self.plan, move |tile, worker| {
            let scratch = worker.scratch(2 * tile.along.len)?;
            for line in (0..tile.lines.len).map(|line| tile.advanced(tile.lines, line)) {
                // SAFETY: the line lies within both tensors, `accepts` checked their types, and the scratch memory has
                // the size that `convert` needs.
                unsafe { convert(isa, (line.from, line.to, line.along), types, scratch) };
            }
            Ok(())
        });
        Ok(())
    }
}

/// Converts one line of elements from the first of `types` to the second, through F32.
///
/// # Safety
/// The line must be readable at `from` and writable at `to`, and each type must be a float type or I32. `scratch` must
/// be valid for twice the line's length in floats, and overlap neither side.
pub unsafe fn convert<S: Isa>(
    isa: S,
    (from, to, along): (*mut u8, *mut u8, Axis),
    types: [Type; 2],
    scratch: *mut f32,
) {
    let [from_size, to_size] = types.map(|ty| element_size(ty).expect("a float type or I32"));
    let (len, mut packed) = (along.len, from);
    // SAFETY: the caller guarantees the line. `staged` and `floats` are the two halves of `scratch`, and no element is
    // larger than a float.
    unsafe {
        let (staged, floats) = (scratch.cast::<u8>(), scratch.add(len));
        if along.from != from_size as isize {
            Tile::line(from, staged, Axis { to: from_size as isize, ..along }).move_elements(from_size);
            packed = staged;
        }
        match decoder::<S>(types[0]) {
            Some(decode) => decode(isa, packed, floats, len),
            None => (0..len).for_each(|at| *floats.add(at) = *packed.cast::<i32>().add(at) as f32),
        }
        packed = if along.to == to_size as isize { to } else { staged };
        match types[1] {
            Type::I32 => (0..len).for_each(|at| *packed.cast::<i32>().add(at) = *floats.add(at) as i32),
            ty => narrow(isa, floats, ty, packed, len),
        }
        if packed != to {
            Tile::line(staged, to, Axis { from: to_size as isize, ..along }).move_elements(to_size);
        }
    }
}
