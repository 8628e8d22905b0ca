//! The loops of the quantized products.

use super::float::Matrix;
use super::formats::Format;
use super::inputs::BLOCK_LEN;
use super::reading::{Group, Lookahead, Reading};
use super::scales::Scales;
use super::sources::Source;
use super::units::{Tile, Unit};
use super::{INPUTS, PANEL_BYTES, Strip};
use crate::isa::{Floats, Isa};
use crate::kernels::{opaque, unrolled, vectorized};

/// A tile is 2 groups by 4 inputs: its 8 sums, 2 vectors of weights and a broadcast fit 16 registers,
/// and it loads 6 vectors for 8 multiplications.
const GROUPS: usize = 2;

/// Runs of 32 weights of each row in a panel. With 8 lanes a panel is 9 to 12 KiB, and stays in the first-level cache.
const PANEL_RUNS: usize = 16;

/// The first `N` inputs. The last stands in for those that are missing.
#[inline(always)]
fn first_inputs<B, const N: usize>(inputs: &[*const u8]) -> [*const B; N] {
    let mut first = [std::ptr::null(); N];
    for input in 0..N {
        first[input] = inputs[input.min(inputs.len() - 1)].cast();
    }
    first
}

/// The block at so many bytes into each row.
#[inline(always)]
unsafe fn blocks_at<'a, B, const N: usize>(rows: [*const B; N], offset: usize) -> [&'a B; N] {
    // SAFETY: the caller's contract.
    unsafe {
        let mut blocks = [&*rows[0].byte_add(offset); N];
        for input in 0..N {
            blocks[input] = &*rows[input].byte_add(offset);
        }
        blocks
    }
}

/// Those from there on that meet one block of weights.
#[inline(always)]
unsafe fn runs_at<'a, F: Format, const N: usize>(rows: [*const F::Input; N], offset: usize) -> [&'a [F::Input]; N] {
    let mut runs = [&[][..]; N];
    for input in 0..N {
        // SAFETY: the caller's contract.
        runs[input] = unsafe { std::slice::from_raw_parts(rows[input].byte_add(offset), F::RUNS) };
    }
    runs
}

const fn parts<S: Isa, F: Format>() -> usize {
    <F::Unit<S> as Unit<S, F::Input>>::PARTS
}

/// Some blocks of two groups of rows, unpacked.
#[repr(C)]
struct Panel<S: Isa, F: Format> {
    /// One for each part of each run.
    units: [[F::Unit<S>; GROUPS]; 2 * PANEL_RUNS],
    /// One for each block.
    scales: [[F::Scales<S>; GROUPS]; PANEL_RUNS],
}

/// A step is a run: a whole block's hints at once would stall the arithmetic.
const fn reading<S: Isa, F: Format, L: Source>() -> Reading {
    Reading { rows: S::LANES, step: S::LANES * F::BYTES / F::RUNS, is_interleaved: L::IS_INTERLEAVED }
}

pub unsafe fn stream<S: Isa, F: Format, L: Source>(isa: S, strip: &Strip<'_>) {
    let (reading, mut done) = (reading::<S, F, L>(), 0);
    // With more inputs the arithmetic takes longer than memory does.
    if L::IS_INTERLEAVED && strip.inputs.len() == 1 {
        for pair in reading.pairs(strip) {
            // SAFETY: the caller's contract.
            unsafe { stream_groups::<S, F, L, 2, 1>(isa, strip, pair, 0) };
            done += pair.len();
        }
    }
    for group in reading.groups(strip).skip(done) {
        // Later passes find the group in the cache.
        for input in (0..strip.inputs.len()).step_by(INPUTS) {
            // SAFETY: the caller's contract.
            unsafe {
                match strip.inputs.len() - input {
                    1 => stream_groups::<S, F, L, 1, 1>(isa, strip, [group], input),
                    2 => stream_groups::<S, F, L, 1, 2>(isa, strip, [group], input),
                    _ => stream_groups::<S, F, L, 1, INPUTS>(isa, strip, [group], input),
                }
            }
        }
    }
}

/// Takes a block of each group in turn.
#[inline(always)]
unsafe fn stream_groups<S: Isa, F: Format, L: Source, const G: usize, const N: usize>(
    isa: S,
    strip: &Strip<'_>,
    groups: [Group; G],
    first_input: usize,
) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            let inputs = first_inputs::<_, N>(&strip.inputs[first_input..]);
            let mut totals = [[[isa.splat(0.0)]; N]; G];
            let mut ahead = [reading::<S, F, L>().lookahead(strip, groups[0], G); G];
            ahead[G - 1] = reading::<S, F, L>().lookahead(strip, groups[G - 1], G);
            for block in 0..strip.depth / BLOCK_LEN / F::RUNS {
                unrolled!(index in [0, 1] {
                    if let Some(group) = groups.get(index) {
                        let weights = strip.weights.add(group.row(0) * strip.row_stride);
                        let source = L::new::<S>(weights, group.pitch * strip.row_stride, block * F::BYTES);
                        stream_block::<S, F, N>(isa, (source, block), ahead[index], inputs, &mut totals[index]);
                    }
                });
            }
            for index in 0..G {
                for input in 0..N {
                    let (sums, lanes) = (strip.sums.add((first_input + input) * strip.sums_stride), strip.panel.cast());
                    totals[index][input][0].store(lanes);
                    for lane in 0..S::LANES {
                        *sums.add(groups[index].row(lane)) = *lanes.add(lane);
                    }
                }
            }
        });
    }
}

#[inline(always)]
unsafe fn stream_block<S: Isa, F: Format, const N: usize>(
    isa: S,
    (source, block): (impl Source, usize),
    ahead: Lookahead,
    inputs: [*const F::Input; N],
    totals: &mut Tile<S::Floats, 1, N>,
) {
    let (offset, mut dots) = (block * F::RUNS * size_of::<F::Input>(), [[F::Unit::zero(isa)]; N]);
    // For one input, the first branch comes before any weights are loaded, which would have to be kept across it.
    let early_runs = usize::from(N == 1);
    if early_runs > 0 {
        ahead.fetch(isa, block * F::RUNS);
    }
    // SAFETY: the caller's contract.
    unsafe {
        let scales = F::unpack(
            isa,
            source,
            #[inline(always)]
            |[run, part], unit| {
                if run >= early_runs && part == run % parts::<S, F>() {
                    ahead.fetch(isa, block * F::RUNS + run);
                }
                let blocks = blocks_at(inputs, offset + run * size_of::<F::Input>());
                Unit::multiply(isa, &[unit], (blocks, part), &mut dots);
            },
        );
        Scales::apply(isa, &[scales], runs_at::<F, N>(inputs, offset), &dots, totals);
    }
}

/// Takes the depth a panel at a time, so that the inputs' share of it stays in the second-level cache for all rows.
pub unsafe fn tile<S: Isa, F: Format, L: Source>(isa: S, strip: &Strip<'_>) {
    const { assert!(size_of::<Panel<S, F>>() <= PANEL_BYTES) };
    let (runs, panel_rows) = (strip.depth / BLOCK_LEN, GROUPS * S::LANES);
    let panel = strip.panel.cast::<Panel<S, F>>();
    // SAFETY: the caller's contract.
    unsafe {
        for first in (0..runs).step_by(PANEL_RUNS) {
            let count = PANEL_RUNS.min(runs - first);
            for row in (0..strip.rows).step_by(panel_rows) {
                let next = match row + panel_rows {
                    below if below < strip.rows => (below, first),
                    _ if first + count < runs => (0, first + count),
                    _ => (strip.rows, 0),
                };
                pack::<S, F, L>(isa, strip, (row, first), next, count, panel);
                let sums = Matrix { first: strip.sums.add(row), stride: strip.sums_stride };
                multiply_panel(isa, (panel, count), strip.inputs, first, sums);
            }
        }
    }
}

/// Unpacks `count` runs from a row and run on, and asks for those of the `next` panel.
#[inline(always)]
unsafe fn pack<S: Isa, F: Format, L: Source>(
    isa: S,
    strip: &Strip<'_>,
    (row, first): (usize, usize),
    (next_row, next_first): (usize, usize),
    count: usize,
    panel: *mut Panel<S, F>,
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
                for block in 0..count.min(PANEL_RUNS) / F::RUNS {
                    source(next_row + group * S::LANES, next_first / F::RUNS + block).prefetch(isa, F::BYTES);
                    (*panel).scales[block][group] = F::unpack(
                        isa,
                        source(row, first / F::RUNS + block),
                        #[inline(always)]
                        |[run, part], unit| {
                            (*panel).units[(block * F::RUNS + run) * parts::<S, F>() + part][group] = unit
                        },
                    );
                }
            }
        });
    }
}

/// Multiplies `count` runs of a panel with every input, from their block `first` on. Any panel but the first adds to the sums.
#[inline(never)]
unsafe fn multiply_panel<S: Isa, F: Format>(
    isa: S,
    (panel, count): (*const Panel<S, F>, usize),
    inputs: &[*const u8],
    first: usize,
    sums: Matrix,
) {
    // SAFETY: the caller's contract.
    unsafe {
        vectorized!(isa, {
            let tile_at = |input: usize| first_inputs::<F::Input, INPUTS>(&inputs[input.min(inputs.len() - 1)..]);
            let mut rows = tile_at(0);
            for tile in (0..inputs.len()).step_by(INPUTS) {
                let (next, mut totals) = (tile_at(tile + INPUTS), [[isa.splat(0.0); GROUPS]; INPUTS]);
                for input in 0..INPUTS {
                    isa.prefetch(sums.row(tile + input).cast());
                }
                let mut offset = first * size_of::<F::Input>();
                for block in 0..count.min(PANEL_RUNS) / F::RUNS {
                    let (start, mut dots) = (offset, [[F::Unit::zero(isa); GROUPS]; INPUTS]);
                    for run in block * F::RUNS..(block + 1) * F::RUNS {
                        for input in 0..INPUTS {
                            isa.prefetch(next[input].byte_add(offset).cast());
                        }
                        unrolled!(part in [0, 1] {
                            if part < parts::<S, F>() {
                                let units = &(*panel).units[run * parts::<S, F>() + part];
                                Unit::multiply(isa, units, (blocks_at(rows, offset), part), &mut dots);
                            }
                        });
                        // One offset for all eight rows, where the compiler would step each pointer.
                        offset = opaque(offset + size_of::<F::Input>());
                    }
                    Scales::apply(isa, &(*panel).scales[block], runs_at::<F, INPUTS>(rows, start), &dots, &mut totals);
                    if F::RUNS == 1 {
                        // No registers are left for them, and the compiler's own spills store and reload in one breath.
                        std::hint::black_box(&mut totals);
                    }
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
