//! ROPE (rotary position embedding), in the normal and NeoX modes.
//!
//! The cosines and sines go into a table once, and all heads and layers with the same positions and parameters reuse
//! it.

use super::{Planner, is_f32};
use crate::isa::Isa;
use crate::kernels::elementwise::{rotate_halves, rotate_neighbours};
use crate::plan::{Key, Slot};
use crate::strided::Strided;
use ggml_plugin_sdk::op::{Rope, RopeMode, Yarn};
use ggml_plugin_sdk::{Result, Tensor};
use std::ptr::copy;

/// A sine and cosine cost about as much as this many elements of a simple elementwise operation.
const SIN_COS_WORK: usize = 32;

pub fn accepts(op: &Rope<'_>, out: Tensor<'_>) -> bool {
    matches!(op.mode, RopeMode::Normal | RopeMode::Neox) && op.dims > 0 && is_f32(op.x) && is_f32(out)
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn rope(&mut self, op: &Rope<'g>, out: Tensor<'g>) -> Result<()> {
        self.fill_rope_table(op)?;
        let (isa, x, out) = (self.isa, Strided::of(op.x)?, Strided::of(out)?);
        let (Rope { mode, dims, offset, .. }, width) = (*op, out.shape()[0]);
        self.plan.add_rows(
            ([x.span(), Slot::RopeTable.span()], out.span()),
            out.shape(),
            move |row @ [_, token, _], worker| {
                // SAFETY: the SDK validated that the rotated range `offset..offset + dims` lies within the row, and the
                // table has `2 * dims` floats for each token. NeoX reads from a scratch copy, since `x` may be `out`.
                unsafe {
                    let cosines = worker.slot::<f32>(Slot::RopeTable).add(token * 2 * dims).cast_const();
                    let (x, cos_sin, out) = (x.row::<f32>(row), [cosines, cosines.add(dims)], out.row::<f32>(row));
                    if dims < width {
                        copy(x, out, width);
                    }
                    if mode == RopeMode::Normal {
                        rotate_neighbours(isa, x.add(offset), cos_sin, out.add(offset), dims);
                    } else {
                        let original = worker.scratch(dims)?;
                        copy(x.add(offset), original, dims);
                        rotate_halves(isa, original, cos_sin, out.add(offset), dims);
                    }
                }
                Ok(())
            },
        );
        Ok(())
    }

    /// Adds a step that fills the table, unless an earlier node's table is still valid. For each token it holds `dims`
    /// cosines and then `dims` sines, negated for the first element of each pair.
    fn fill_rope_table(&mut self, op: &Rope<'g>) -> Result<()> {
        let (positions, factors) = (Strided::of(op.positions)?, op.freq_factors.map(Strided::of).transpose()?);
        let (Rope { mode, dims, freq_base, yarn, .. }, tokens) = (*op, positions.shape()[0]);
        let sources = [positions.span(), factors.map_or(0..0, |factors| factors.span())];
        let Yarn { freq_scale, ext_factor, ramp_start, ramp_end, magnitude } = yarn;
        let mut key = Key::default();
        key[..6].copy_from_slice(
            &[freq_base, freq_scale, ext_factor, ramp_start, ramp_end, magnitude].map(|x| x.to_bits() as usize),
        );
        key[6..].copy_from_slice(&[
            sources[0].start,
            sources[0].end,
            sources[1].start,
            tokens,
            dims,
            (mode == RopeMode::Normal).into(),
        ]);
        if self.plan.holds(Slot::RopeTable, &key) {
            return Ok(());
        }

        // Each angle is the previous one times `ratio`, as in ggml. At large positions the rounding errors of that
        // recurrence are visible, so a more exact formula would not match.
        let ratio = freq_base.powf(-2.0 / dims as f32);
        self.plan.reserve(Slot::RopeTable, tokens * 2 * dims * size_of::<f32>());
        let shape = [dims / 2 * SIN_COS_WORK, tokens, 1, 1];
        self.plan.add_rows((sources.clone(), Slot::RopeTable.span()), shape, move |[token, ..], worker| {
            // SAFETY: the SDK validated that there is a position for each token and a factor for each pair. The slot
            // was reserved for `2 * dims` floats per token, and only this task writes this token's.
            unsafe {
                let row =
                    std::slice::from_raw_parts_mut(worker.slot::<f32>(Slot::RopeTable).add(token * 2 * dims), 2 * dims);
                let (cosines, sines) = row.split_at_mut(dims);
                let mut angle = *positions.element::<i32>([token, 0, 0, 0]) as f32;
                for pair in 0..dims / 2 {
                    let divisor = factors.as_ref().map_or(1.0, |factors| *factors.element::<f32>([pair, 0, 0, 0]));
                    let (sin, cos) = (angle / divisor * yarn.angle_factor(pair)).sin_cos();
                    let (first, second) =
                        if mode == RopeMode::Normal { (2 * pair, 2 * pair + 1) } else { (pair, pair + dims / 2) };
                    (cosines[first], cosines[second]) = (cos * magnitude, cos * magnitude);
                    (sines[first], sines[second]) = (-sin * magnitude, sin * magnitude);
                    angle *= ratio;
                }
            }
            Ok(())
        });
        self.plan.remember(Slot::RopeTable, key, sources);
        Ok(())
    }
}
