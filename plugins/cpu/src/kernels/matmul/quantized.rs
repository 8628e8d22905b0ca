//! The loops of the quantized products.

use super::formats::Format;
use super::inputs::BLOCK_LEN;
use super::sources::Source;
use super::units::{Sums, Unit};
use super::{INPUTS, PANEL_BYTES, Strip};
use crate::isa::{Floats, Isa};
use crate::kernels::vectorized;

/// A tile is 2 groups by 4 inputs: its 8 sums, 2 vectors of weights and a broadcast fit 16 registers,
/// and it loads 6 vectors for 8 multiplications.
const GROUPS: usize = 2;

/// Units of each row in a panel. With 8 lanes a panel is 9 to 17 KiB, and stays in the first-level cache.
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
            let mut totals = [isa.splat(0.0); N];
            let sums = Sums { first: totals.as_mut_ptr().cast(), stride: S::LANES };
            for block in 0..strip.depth / BLOCK_LEN / F::UNITS {
                F::unpack(
                    isa,
                    L::new::<S>(group, row_stride, block * F::BYTES),
                    #[inline(always)]
                    |index, unit| {
                        // A share with each unit: a whole block's requests at once would stall the arithmetic.
                        let share = F::BYTES.div_ceil(F::UNITS);
                        L::prefetch_stream(isa, group, row_stride, block * F::BYTES + index * share, share);
                        Unit::accumulate(isa, &[unit], blocks_at(inputs, block * F::UNITS + index), sums);
                    },
                );
            }
            for input in 0..N {
                totals[input].store(strip.sums.add((first_input + input) * strip.sums_stride + row));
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
        for input in 0..strip.inputs.len().next_multiple_of(INPUTS) {
            strip.sums.add(input * strip.sums_stride).write_bytes(0, strip.rows.next_multiple_of(panel_rows));
        }
        for first in (0..units).step_by(PANEL_UNITS) {
            let count = PANEL_UNITS.min(units - first);
            for row in (0..strip.rows).step_by(panel_rows) {
                let next = match row + panel_rows {
                    below if below < strip.rows => (below, first),
                    _ if first + count < units => (0, first + count),
                    _ => (strip.rows, 0),
                };
                pack::<S, F, L>(isa, strip, (row, first), next, count, panel);
                let sums = Sums { first: strip.sums.add(row), stride: strip.sums_stride };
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

/// Adds a panel's products with every input, from their block `first` on.
#[inline(never)]
unsafe fn multiply_panel<S: Isa, U: Unit<S>>(
    isa: S,
    panel: &[[U; GROUPS]],
    inputs: &[*const u8],
    first: usize,
    sums: Sums,
) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            for tile in 0..inputs.len().div_ceil(INPUTS) {
                let rows = first_inputs::<U::Block, INPUTS>(&inputs[tile * INPUTS..]);
                let next = first_inputs::<U::Block, INPUTS>(&inputs[(tile * INPUTS + INPUTS).min(inputs.len() - 1)..]);
                let sums = Sums { first: sums.first.add(tile * INPUTS * sums.stride), stride: sums.stride };
                for index in 0..panel.len() {
                    for input in 0..INPUTS {
                        isa.prefetch(next[input].add(first + index).cast());
                    }
                    U::accumulate(isa, &panel[index], blocks_at(rows, first + index), sums);
                }
            }
        });
    }
}
