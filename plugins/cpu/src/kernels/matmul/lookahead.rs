//! Asking memory for the weights that a streaming kernel reads next.
//!
//! One core gets a quarter more bandwidth from several pages at once than from one sequence, since the hardware's own
//! prefetcher follows each page. So while one chunk of rows is multiplied, the next is fetched as several streams.

use super::Strip;
use crate::isa::Isa;
use crate::kernels::LINE;

/// A chunk has a power of two of rows, and from once to twice this many bytes unless rows are longer.
const CHUNK_BYTES: usize = 16 << 10;
const STREAMS: usize = 4;

#[derive(Clone, Copy)]
pub struct Lookahead {
    first: *const u8,
    /// The bytes of the chunk that is fetched.
    len: usize,
    step: usize,
}

/// A stream moves on by at most a line at a time.
const fn streams(step: usize) -> usize {
    if step > STREAMS * LINE { step.div_ceil(LINE) } else { STREAMS }
}

impl Lookahead {
    /// For a kernel that reads `rows` rows from `row` on, `step` bytes at a time. `rows` is a power of two.
    #[inline(always)]
    pub fn new(strip: &Strip<'_>, (row, rows): (usize, usize), step: usize) -> Self {
        let chunk_rows = (CHUNK_BYTES >> strip.row_stride.max(1).ilog2()).max(rows);
        let (within, len) = (row & (chunk_rows - 1), chunk_rows * strip.row_stride);
        // The rows past the task's last are another thread's.
        let next = (row - within + chunk_rows).min(strip.rows_ahead.saturating_sub(chunk_rows));
        let first = strip.weights.wrapping_add(next * strip.row_stride + within * strip.row_stride / streams(step));
        Self { first, len, step }
    }

    /// Keeps pace with a kernel that has taken `steps` steps.
    #[inline(always)]
    pub fn fetch<S: Isa>(self, isa: S, steps: usize) {
        let streams = streams(self.step);
        for stream in 0..streams {
            isa.prefetch(self.first.wrapping_add(stream * (self.len / streams) + steps * self.step.div_ceil(streams)));
        }
    }
}
