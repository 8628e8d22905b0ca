//! The loops of the quantized products.

use super::float::Matrix;
use super::formats::Format;
use super::inputs::BLOCK_LEN;
use super::lookahead::Lookahead;
use super::sources::Source;
use super::units::Unit;
use super::{INPUTS, PANEL_BYTES, Strip};
use crate::isa::{Floats, Isa};
use crate::kernels::{opaque, vectorized};

/// A tile is 2 groups by 4 inputs: its 8 sums, 2 vectors of weights and a broadcast fit 16 registers,
/// and it loads 6 vectors for 8 multiplications.
const GROUPS: usize = 2;

/// Units of each row in a panel. With 8 lanes a panel is 9 to 11 KiB, and stays in the first-level cache.
const PANEL_UNITS: usize = 16;

/// The first `N` inputs. The last stands in for those that are missing.
#[inline(always)]
fn first_inputs<B, const N: usize>(inputs: &[*const u8]) -> [*const B; N] {
    let mut first = [std::ptr::null(); N];
    for input in 0..N {
        first[input] = inputs[input.min(inputs.len() - 1)].cast();
    }
    first
}

#[inline(always)]
unsafe fn blocks_at<'a, B, const N: usize>(rows: [*const B; N], index: usize) -> [&'a B; N] {
    // SAFETY: the caller's contract.
    unsafe {
        let mut blocks = [&*rows[0].add(index); N];
        for input in 0..N {
            blocks[input] = &*rows[input].add(index);
        }
        blocks
    }
}

pub unsafe fn stream<S: Isa, F: Format, L: Source>(isa: S, strip: &Strip<'_>) {
    for row in (0..strip.rows).step_by(S::LANES) {
        // Later passes find the group in the cache.
        for input in (0..strip.inputs.len()).step_by(INPUTS) {
            // SAFETY: the caller's contract.
            unsafe {
                match strip.inputs.len() - input {
                    1 => stream_group::<S, F, L, 1>(isa, strip, row, input),
                    2 => stream_group::<S, F, L, 2>(isa, strip, row, input),
                    _ => stream_group::<S, F, L, INPUTS>(isa, strip, row, input),
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn stream_group<S: Isa, F: Format, L: Source, const N: usize>(
    isa: S,
    strip: &Strip<'_>,
    row: usize,
    first_input: usize,
) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            let (group, row_stride) = (strip.weights.add(row * strip.row_stride), strip.row_stride);
            let inputs = first_inputs::<_, N>(&strip.inputs[first_input..]);
            let mut totals = [[isa.splat(0.0)]; N];
            // A share with each unit: a whole block's requests at once would stall the arithmetic.
            let ahead = Lookahead::new(strip, (row, S::LANES), S::LANES * F::BYTES / F::UNITS);
            for block in 0..strip.depth / BLOCK_LEN / F::UNITS {
                F::unpack(
                    isa,
                    L::new::<S>(group, row_stride, block * F::BYTES),
                    #[inline(always)]
                    |index, unit| {
                        ahead.fetch(isa, block * F::UNITS + index);
                        Unit::accumulate(isa, &[unit], blocks_at(inputs, block * F::UNITS + index), &mut totals);
                    },
                );
            }
            for input in 0..N {
                totals[input][0].store(strip.sums.add((first_input + input) * strip.sums_stride + row));
            }
        });
    }
}

/// Takes the depth a panel at a time, so that the inputs' share of it stays in the second-level cache for all rows.
pub unsafe fn tile<S: Isa, F: Format, L: Source>(isa: S, strip: &Strip<'_>) {
    const { assert!(PANEL_UNITS * size_of::<[F::Unit<S>; GROUPS]>() <= PANEL_BYTES) };
    let (units, panel_rows) = (strip.depth / BLOCK_LEN, GROUPS * S::LANES);
    let panel = strip.panel.cast::<[F::Unit<S>; GROUPS]>();
    // SAFETY: the caller's contract.
    unsafe {
        for first in (0..units).step_by(PANEL_UNITS) {
            let count = PANEL_UNITS.min(units - first);
            for row in (0..strip.rows).step_by(panel_rows) {
                let next = match row + panel_rows {
                    below if below < strip.rows => (below, first),
                    _ if first + count < units => (0, first + count),
                    _ => (strip.rows, 0),
                };
                pack::<S, F, L>(isa, strip, (row, first), next, count, panel);
                let sums = Matrix { first: strip.sums.add(row), stride: strip.sums_stride };
                multiply_panel(isa, std::slice::from_raw_parts(panel, count), strip.inputs, first, sums);
            }
        }
    }
}

/// Unpacks `count` units from a row and unit on, and asks for those of the `next` panel.
#[inline(always)]
unsafe fn pack<S: Isa, F: Format, L: Source>(
    isa: S,
    strip: &Strip<'_>,
    (row, first): (usize, usize),
    (next_row, next_first): (usize, usize),
    count: usize,
    panel: *mut [F::Unit<S>; GROUPS],
) {
    let source = |row: usize, block: usize| {
        L::new::<S>(strip.weights.wrapping_add(row * strip.row_stride), strip.row_stride, block * F::BYTES)
    };
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            for group in 0..GROUPS {
                // The last group stands in for one that is missing.
                let row = (row + group * S::LANES).min(strip.rows - S::LANES);
                for block in 0..count / F::UNITS {
                    source(next_row + group * S::LANES, next_first / F::UNITS + block).prefetch(isa, F::BYTES);
                    F::unpack(
                        isa,
                        source(row, first / F::UNITS + block),
                        #[inline(always)]
                        |index, unit| panel.add(block * F::UNITS + index).cast::<F::Unit<S>>().add(group).write(unit),
                    );
                }
            }
        });
    }
}

/// Multiplies a panel with every input, from their block `first` on. Any panel but the first adds to the sums.
#[inline(never)]
unsafe fn multiply_panel<S: Isa, U: Unit<S>>(
    isa: S,
    panel: &[[U; GROUPS]],
    inputs: &[*const u8],
    first: usize,
    sums: Matrix,
) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            let tile_at = |input: usize| first_inputs::<U::Block, INPUTS>(&inputs[input.min(inputs.len() - 1)..]);
            let mut rows = tile_at(0);
            for tile in (0..inputs.len()).step_by(INPUTS) {
                let (next, mut totals) = (tile_at(tile + INPUTS), [[isa.splat(0.0); GROUPS]; INPUTS]);
                for input in 0..INPUTS {
                    isa.prefetch(sums.row(tile + input).cast());
                }
                let mut offset = first * size_of::<U::Block>();
                for units in panel {
                    let mut blocks = [&*rows[0]; INPUTS];
                    for input in 0..INPUTS {
                        isa.prefetch(next[input].byte_add(offset).cast());
                        blocks[input] = &*rows[input].byte_add(offset);
                    }
                    U::accumulate(isa, units, blocks, &mut totals);
                    // One offset for all eight rows, where the compiler would step each pointer.
                    offset = opaque(offset + size_of::<U::Block>());
                }
                for input in 0..INPUTS {
                    for group in 0..GROUPS {
                        let (total, place) = (totals[input][group], sums.row(tile + input).add(group * S::LANES));
                        (if first > 0 { total + isa.load(place) } else { total }).store(place);
                    }
                }
                rows = next;
            }
        });
    }
}
