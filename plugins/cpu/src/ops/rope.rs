//! ROPE (rotary position embedding), in every mode.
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
    sections(op.mode).is_some() && op.dims > 0 && is_f32(op.x) && is_f32(out)
}

/// How many pairs each of a token's four positions rotates, in a repeating pattern. `None` for an unknown mode.
fn sections(mode: RopeMode) -> Option<[usize; 4]> {
    match mode {
        RopeMode::Normal | RopeMode::Neox => Some([1, 0, 0, 0]),
        RopeMode::Multi(sections) | RopeMode::Interleaved(sections) | RopeMode::Vision(sections) => Some(sections),
        _ => None,
    }
}

/// The number of elements that are rotated in each row.
fn rotated_len(op: &Rope<'_>) -> usize {
    if matches!(op.mode, RopeMode::Vision(_)) { 2 * op.dims } else { op.dims }
}

/// For each pair: which of the token's positions sets its angle, and whether its frequency restarts at the highest.
fn axes(mode: RopeMode, sections: [usize; 4], pairs: usize) -> Vec<(usize, bool)> {
    let in_order = (0..4).flat_map(|axis| (0..sections[axis]).map(move |rank| (axis, rank)));
    let describe = |(place, (axis, rank)): (usize, (usize, usize))| match mode {
        RopeMode::Interleaved(_) => (if place / 3 < sections[place % 3] { place % 3 } else { 3 }, false),
        _ => (axis, rank == 0 && matches!(mode, RopeMode::Vision(_))),
    };
    in_order.enumerate().map(describe).cycle().take(pairs).collect()
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn rope(&mut self, op: &Rope<'g>, out: Tensor<'g>) -> Result<()> {
        self.fill_rope_table(op)?;
        let (isa, x, out) = (self.isa, Strided::of(op.x)?, Strided::of(out)?);
        let (Rope { mode, offset, .. }, dims, width) = (*op, rotated_len(op), out.shape()[0]);
        self.plan.add_rows(
            ([x.span(), Slot::RopeTable.span()], out.span()),
            out.shape(),
            move |row @ [_, token, _], worker| {
                // SAFETY: the SDK validated that the rotated range `offset..offset + dims` lies within the row, and the
                // table has `2 * dims` floats for each token. Halves are read from a copy, since `x` may be `out`.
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

    /// Adds a step that fills the table, unless an earlier node's table is still valid. For each token it holds a
    /// cosine for each rotated element and then a sine for each, negated for the first element of each pair.
    fn fill_rope_table(&mut self, op: &Rope<'g>) -> Result<()> {
        let (positions, factors) = (Strided::of(op.positions)?, op.freq_factors.map(Strided::of).transpose()?);
        let (Rope { mode, freq_base, yarn, .. }, dims, tokens) = (*op, rotated_len(op), op.x.shape()[2]);
        let sections = sections(mode).expect("other modes were declined");
        let sources = [positions.span(), factors.map_or(0..0, |factors| factors.span())];
        let Yarn { freq_scale, ext_factor, ramp_start, ramp_end, magnitude } = yarn;
        let mut key = Key::default();
        key[..6].copy_from_slice(
            &[freq_base, freq_scale, ext_factor, ramp_start, ramp_end, magnitude].map(|x| x.to_bits() as usize),
        );
        let [first, second] = &sources;
        key[6..12].copy_from_slice(&[first.start, first.end, second.start, tokens, dims, mode.to_raw() as usize]);
        key[12..].copy_from_slice(&sections);
        if self.plan.holds(Slot::RopeTable, &key) {
            return Ok(());
        }

        // Each angle is the previous one times `ratio`, as in ggml. At large positions the rounding errors of that
        // recurrence are visible, so a more exact formula would not match.
        let (ratio, axes) = (freq_base.powf(-2.0 / op.dims as f32), axes(mode, sections, dims / 2));
        let position_lists = positions.shape()[0] / tokens;
        self.plan.reserve(Slot::RopeTable, tokens * 2 * dims * size_of::<f32>());
        let shape = [dims / 2 * SIN_COS_WORK, tokens, 1, 1];
        self.plan.add_rows((sources.clone(), Slot::RopeTable.span()), shape, move |[token, ..], worker| {
            // SAFETY: the SDK validated that each list has a position for each token, and each pair a factor. The slot
            // was reserved for `2 * dims` floats per token, and only this task writes this token's.
            unsafe {
                let row =
                    std::slice::from_raw_parts_mut(worker.slot::<f32>(Slot::RopeTable).add(token * 2 * dims), 2 * dims);
                let (cosines, sines) = row.split_at_mut(dims);
                let mut starts = [0.0; 4];
                for (list, start) in starts.iter_mut().enumerate().take(position_lists) {
                    *start = *positions.element::<i32>([list * tokens + token, 0, 0, 0]) as f32;
                }
                let mut angles = starts;
                for (pair, &(axis, restarts)) in axes.iter().enumerate() {
                    if restarts {
                        angles[axis] = starts[axis];
                    }
                    let divisor = factors.as_ref().map_or(1.0, |factors| *factors.element::<f32>([pair, 0, 0, 0]));
                    let (sin, cos) = (angles[axis] / divisor * yarn.angle_factor(pair)).sin_cos();
                    let (first, second) =
                        if mode == RopeMode::Normal { (2 * pair, 2 * pair + 1) } else { (pair, pair + dims / 2) };
                    (cosines[first], cosines[second]) = (cos * magnitude, cos * magnitude);
                    (sines[first], sines[second]) = (-sin * magnitude, sin * magnitude);
                    angles = angles.map(|angle| angle * ratio);
                }
            }
            Ok(())
        });
        self.plan.remember(Slot::RopeTable, key, sources);
        Ok(())
    }
}
