//! Chooses how a matvec's rows, columns and K dimension are divided among workgroups and threads.

use super::matmul::{allows_f16, allows_int8};
use super::matvec::FusedMatvec;
use crate::engine::kernel::Kernel;
use crate::engine::{Capabilities, Tier};
use std::ops::RangeInclusive;

pub const THREADS: usize = 256;
/// With fewer columns dot products are faster, and with more the tiled kernel is.
const COOPERATIVE_COLUMNS: RangeInclusive<usize> = 5..=64;
/// The most workgroup memory for dot products, so that several workgroups fit on one of a GPU's cores.
const MOST_BYTES: usize = 32 << 10;
/// The part of that which is left for everything but the staged activations.
const OTHER_BYTES: usize = 2 << 10;
/// Roughly how many threads keep a large GPU's memory busy with quantized weights. Other weights need twice as many.
const ENOUGH_THREADS: usize = 64 << 10;

pub struct Layout {
    /// The rows of one matrix, and the columns, that a workgroup computes.
    pub places: usize,
    pub columns: usize,
    /// `None` if the kernel uses cooperative matrices.
    pub dots: Option<Dots>,
}

/// The settings of `lib/matvec_dots.wgsl`.
pub struct Dots {
    pub integer: bool,
    /// How many threads share a row, and how many rows of each matrix they take.
    team: usize,
    rows: usize,
    /// How many pairs of units are staged at once, and whether a row has more than that.
    chunk: usize,
    chunked: bool,
    /// How many loads of unquantized weights a thread issues together for each row.
    batch: usize,
}

/// Whether the matvec runs on cooperative matrices.
pub fn is_cooperative(matvec: &FusedMatvec<'_>, capabilities: &Capabilities) -> bool {
    let (x, columns) = (matvec.x, matvec.columns());
    capabilities.tier == Tier::Matrix
        && COOPERATIVE_COLUMNS.contains(&columns)
        && !matvec.is_batched()
        && x.shape[0].is_multiple_of(32)
        && matvec.projections.iter().all(|projection| allows_f16(projection.weights, x, matvec.input_precision))
}

/// How many pairs of units fit in workgroup memory for each column.
fn staging_capacity(capabilities: &Capabilities, columns: usize, integer: bool) -> usize {
    // A pair has four runs, each with its values and two factors. A column also has a sum of squares for each thread, and
    // two pairs of padding.
    let pair_bytes = 4 * (if integer { 16 } else { 64 } + 8);
    let column_bytes = (capabilities.workgroup_bytes.min(MOST_BYTES) - OTHER_BYTES) / columns;
    (column_bytes - 4 * THREADS) / pair_bytes - 2
}

/// How many pairs of units to stage at once. A whole number of runs for each thread is best, because it spares the shader
/// a branch, past which a compiler would move the first loads of the weights.
fn chunk_for(pairs: usize, capacity: usize, team: usize) -> usize {
    const WHOLE: usize = THREADS / 4;
    let preferred = [pairs.next_multiple_of(WHOLE), pairs, capacity / WHOLE * WHOLE];
    preferred.into_iter().find(|chunk| (1..=capacity).contains(chunk)).unwrap_or(capacity / team * team)
}

impl Layout {
    pub fn of(matvec: &FusedMatvec<'_>, capabilities: &Capabilities) -> Self {
        if is_cooperative(matvec, capabilities) {
            return Self { places: 32, columns: if matvec.columns() <= 16 { 16 } else { 32 }, dots: None };
        }
        let (width, [_, _, planes, volumes]) = (matvec.width(), matvec.x.shape);
        let matrices = matvec.projections.len() / matvec.parts().len();
        let quantized = matvec.projections.iter().any(|projection| projection.weights.format.is_quantized());
        let integer = capabilities.integer_dot && allows_int8(matvec.input_precision);
        // Four columns' partial sums and staged factors would not fit in the minimum workgroup memory.
        let most_columns = if quantized && capabilities.workgroup_bytes < MOST_BYTES { 2 } else { 4 };
        let columns = if matvec.ids.is_some() { 1 } else { matvec.columns().next_power_of_two().min(most_columns) };
        let capacity = staging_capacity(capabilities, columns, integer);
        // Further blocks of columns are not counted, so that the shader does not depend on the number of tokens.
        let repeats = matvec.ids.map_or(1, |ids| ids.shape[0]) * planes * volumes;
        let all_rows = repeats * matvec.projections.iter().map(|projection| projection.weights.shape[1]).sum::<usize>();

        // A shader that decodes several types needs so many registers for two rows that too few workgroups fit on a core.
        let types_differ = matvec.projections.windows(2).any(|pair| pair[0].weights.ty() != pair[1].weights.ty());
        let quantized_rows = if types_differ && columns == 1 { 1 } else { 2 };
        // Small teams with several rows share the work on the activations best, but may give too few threads.
        let (slices, mut thread_rows, enough_threads, largest_team) = match quantized {
            true => (width.div_ceil(64), quantized_rows, ENOUGH_THREADS, 1 << capacity.min(64).ilog2()),
            false => (width.div_ceil(8), if columns == 1 { 4 } else { 2 }, 2 * ENOUGH_THREADS, 64),
        };
        let wanted_team = (enough_threads * thread_rows / all_rows).next_power_of_two().max(8);
        let team = wanted_team.min(largest_team).min(slices.next_power_of_two().max(4));
        while thread_rows > matrices && all_rows / thread_rows * team < enough_threads {
            thread_rows /= 2;
        }

        let rows = thread_rows / matrices;
        let chunk = if quantized { chunk_for(slices, capacity, team) } else { 0 };
        // With one column, more than two loads at a time are slower.
        let batch = width.div_ceil(8 * team).min(if columns == 1 { 2 } else { 4 });
        let dots = Dots { integer, team, rows, chunk, chunked: quantized && chunk < slices, batch };
        Self { places: THREADS / team * rows, columns, dots: Some(dots) }
    }

    /// Adds the layout to the kernel's settings.
    pub fn describe(&self, kernel: Kernel) -> Kernel {
        let kernel = kernel.set("places", self.places).set("columns", self.columns);
        let Some(dots) = &self.dots else { return kernel.set("cooperative", true) };
        kernel
            .set("integer_dot", dots.integer)
            .set("team", dots.team)
            .set("rows", dots.rows)
            .set("chunk", dots.chunk)
            .set("chunked", dots.chunked)
            .set("batch", dots.batch)
    }
}
