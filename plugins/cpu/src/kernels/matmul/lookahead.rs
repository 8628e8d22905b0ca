//! Asking memory for the weights that a streaming kernel reads next: while one chunk of rows is multiplied, the next
//! is fetched.

use super::Strip;
use crate::isa::Isa;
use crate::kernels::LINE;

/// A chunk has a power of two of rows, and from once to twice this many bytes unless rows are longer.
const CHUNK_BYTES: usize = 16 << 10;
const STREAMS: usize = 4;

/// The ways to fetch a chunk. Which is fastest depends on the processor, and none changes a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fetch {
    /// Hints in several pages at once, for a core whose own prefetcher is slow to follow one.
    Streams,
    /// Hints in the order of their addresses.
    Sequence,
    /// Loads in that order, for a prefetcher that does not learn from hints. The rows must have no gaps between them.
    Loads,
    /// Left to the hardware.
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Lookahead {
    first: *const u8,
    /// The requests of one step, and the bytes between them.
    requests: usize,
    spacing: usize,
    /// The bytes from one step's first request to the next's.
    advance: usize,
    /// For loads, which unlike hints have to stay in the matrix: how far from `first` a step may start.
    last_load: Option<usize>,
}

impl Lookahead {
    /// For a kernel that reads `rows` rows from `row` on, `step` bytes at a time. `rows` is a power of two.
    #[inline(always)]
    pub fn new(strip: &Strip<'_>, (row, rows): (usize, usize), step: usize) -> Self {
        let chunk_rows = (CHUNK_BYTES >> strip.row_stride.max(1).ilog2()).max(rows);
        let within = row & (chunk_rows - 1);
        // The rows past the task's last are another thread's.
        let next = (row - within + chunk_rows).min(strip.rows_ahead.saturating_sub(chunk_rows));
        let [chunk, before, start, end] = [chunk_rows, within, next, strip.rows_ahead].map(|n| n * strip.row_stride);
        // No line is skipped.
        let requests = if step > STREAMS * LINE { step.div_ceil(LINE) } else { STREAMS };
        let share = step.div_ceil(requests);
        let room = end.checked_sub(start + before + requests * share);
        let (offset, spacing, advance, last_load) = match strip.fetch {
            Fetch::Streams => (start + before / requests, chunk / requests, share, None),
            Fetch::Sequence => (start + before, share, step, None),
            Fetch::Loads => (start + before, share, step, room),
            Fetch::Nothing => (0, 0, 0, None),
        };
        Self { first: strip.weights.wrapping_add(offset), requests, spacing, advance, last_load }
    }

    /// Keeps pace with a kernel that has taken `steps` steps.
    ///
    /// # Safety
    /// The strip's rows are readable.
    #[inline(always)]
    pub unsafe fn fetch<S: Isa>(self, isa: S, steps: usize) {
        if let Some(last) = self.last_load {
            for request in 0..self.requests {
                // SAFETY: `new` left room for a whole step after `last`.
                unsafe { self.first.add((steps * self.advance).min(last) + request * self.spacing).read_volatile() };
            }
        } else {
            for request in 0..self.requests {
                isa.prefetch(self.first.wrapping_add(steps * self.advance + request * self.spacing));
            }
        }
    }
}
