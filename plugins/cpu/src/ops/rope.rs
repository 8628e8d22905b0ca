//! Rotary position embedding. See the parent module for why tasks may use their pointers.
//!
//! The cosines and sines are worked out once, for all the heads and layers that turn by the same positions.

use super::{Planner, is_f32};
use crate::isa::Isa;
use crate::kernels::elementwise::{rotate_halves, rotate_neighbours};
use crate::plan::{Key, Slot};
use crate::strided::Strided;
use ggml_plugin_sdk::op::{Rope, RopeMode, Yarn};
use ggml_plugin_sdk::{Result, Tensor};
use std::ptr::copy;

/// A sine and a cosine cost about as much as this many elements of a simple operation.
const TURN_WORK: usize = 32;

pub fn accepts(op: &Rope<'_>, out: Tensor<'_>) -> bool {
    matches!(op.mode, RopeMode::Normal | RopeMode::Neox) && op.dims > 0 && is_f32(op.x) && is_f32(out)
}

impl<'g, S: Isa> Planner<'_, 'g, S> {
    pub(super) fn rope(&mut self, op: &Rope<'g>, out: Tensor<'g>) -> Result<()> {
        self.tabulate_turns(op)?;
        let (isa, x, out) = (self.isa, Strided::of(op.x)?, Strided::of(out)?);
        let (Rope { mode, dims, offset, .. }, width) = (*op, out.shape()[0]);
        self.plan.add_rows(
            ([x.span(), Slot::Turns.span()], out.span()),
            out.shape(),
            move |row @ [_, token, _], worker| {
                // SAFETY: the turned elements lie within the row, and the table has this token.
                unsafe {
                    let cosines = worker.slot::<f32>(Slot::Turns).add(token * 2 * dims).cast_const();
                    let (x, turns, out) = (x.row::<f32>(row), [cosines, cosines.add(dims)], out.row::<f32>(row));
                    if dims < width {
                        copy(x, out, width);
                    }
                    if mode == RopeMode::Normal {
                        rotate_neighbours(isa, x.add(offset), turns, out.add(offset), dims);
                    } else {
                        let original = worker.scratch(dims)?;
                        copy(x.add(offset), original, dims);
                        rotate_halves(isa, original, turns, out.add(offset), dims);
                    }
                }
                Ok(())
            },
        );
        Ok(())
    }

    /// For each token: a cosine for each turned element, then the factor for that element's partner.
    fn tabulate_turns(&mut self, op: &Rope<'g>) -> Result<()> {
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
        if self.plan.holds(Slot::Turns, &key) {
            return Ok(());
        }

        // Each angle is the last times this, as in ggml: at far positions the rounding of that product shows.
        let ratio = freq_base.powf(-2.0 / dims as f32);
        self.plan.reserve(Slot::Turns, tokens * 2 * dims * size_of::<f32>());
        let shape = [dims / 2 * TURN_WORK, tokens, 1, 1];
        self.plan.add_rows((sources.clone(), Slot::Turns.span()), shape, move |[token, ..], worker| {
            // SAFETY: there is a position for each token and a factor for each pair, and the slot has room.
            unsafe {
                let row =
                    std::slice::from_raw_parts_mut(worker.slot::<f32>(Slot::Turns).add(token * 2 * dims), 2 * dims);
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
        self.plan.remember(Slot::Turns, key, sources);
        Ok(())
    }
}
