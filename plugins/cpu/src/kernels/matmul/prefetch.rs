//! Prefetch strategies for the streaming kernels: which weight rows are read together, and what is prefetched
//! meanwhile.

use super::Strip;
use crate::isa::Isa;
use crate::kernels::CACHE_LINE;

/// A prefetch strategy. The fastest depends on the CPU, and all give identical results.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Prefetch {
    /// The rows of a group lie far apart, so that each lane reads one long sequential stream. Software prefetches run a
    /// short distance ahead of each stream.
    Near,
    /// Like `Near`, but without software prefetches, which disturb the hardware prefetcher of some CPUs.
    Unaided,
    /// The rows of a group are adjacent, and the next chunk of rows is prefetched from several pages at once.
    Chunks,
}

/// The prefetch distance of [`Prefetch::Near`] for each lane. A kernel reads up to 210 bytes of a lane at once, so with
/// half this distance it would wait for its latest prefetch.
const NEAR_BYTES: usize = 512;
/// The size of a chunk for [`Prefetch::Chunks`]. Its row count is a power of two, so it takes up to twice this size, or
/// more if a single row group does.
const CHUNK_BYTES: usize = 16 << 10;
/// The fewest prefetches in one step, when row groups are read one at a time.
const MIN_PREFETCHES: usize = 4;
/// Lanes whose distance is a multiple of this would all map to one or two sets of the L1 cache.
const ALIASING_BYTES: usize = 2 << 10;

/// How a streaming kernel consumes its weights.
#[derive(Clone, Copy)]
pub struct ReadPattern {
    /// The rows in a group: a power of two.
    pub rows: usize,
    /// The bytes of a group that the kernel reads between two calls of [`Lookahead::prefetch`].
    pub step: usize,
    /// Whether each group is stored contiguously.
    pub is_interleaved: bool,
}

/// The weight rows that a kernel reads together: row `first`, and every `pitch`th row after it.
#[derive(Clone, Copy)]
pub struct Group {
    first: usize,
    pub pitch: usize,
}

impl Group {
    #[inline(always)]
    pub fn row(self, lane: usize) -> usize {
        self.first + lane * self.pitch
    }
}

impl ReadPattern {
    /// Divides a strip into row groups, so that each row is in exactly one.
    #[inline(always)]
    pub fn groups(self, strip: &Strip<'_>) -> impl Iterator<Item = Group> + use<> {
        let count = strip.rows / self.rows;
        let apart = match strip.prefetch {
            Prefetch::Near | Prefetch::Unaided if !self.is_interleaved => {
                count.saturating_sub((count * strip.row_stride).is_multiple_of(ALIASING_BYTES).into())
            }
            _ => 0,
        };
        (0..count).map(move |index| {
            if index < apart {
                Group { first: index, pitch: apart }
            } else {
                Group { first: index * self.rows, pitch: 1 }
            }
        })
    }

    /// Pairs up interleaved [`groups`](Self::groups) that lie far apart, leaving out the last if their number is odd.
    /// AMD CPUs read two sequential streams 20% faster than one. There are no pairs for [`Prefetch::Chunks`].
    #[inline(always)]
    pub fn pairs(self, strip: &Strip<'_>) -> impl Iterator<Item = [Group; 2]> + use<> {
        let count = if strip.prefetch == Prefetch::Chunks { 0 } else { strip.rows / self.rows / 2 };
        (0..count).map(move |index| [index, count + index].map(|index| Group { first: index * self.rows, pitch: 1 }))
    }

    /// The prefetch addresses for `group`. `together` is the number of groups that the kernel reads at once.
    #[inline(always)]
    pub fn lookahead(self, strip: &Strip<'_>, group: Group, together: usize) -> Lookahead {
        let Self { rows, step, is_interleaved } = self;
        let (start, stride) = (group.first * strip.row_stride, group.pitch * strip.row_stride);
        // Two steps must reach every lane.
        let fewest = if together > 1 { 1 } else { MIN_PREFETCHES.max(rows / 2) };
        let prefetches = step.div_ceil(CACHE_LINE).max(fewest);
        let share = step.div_ceil(prefetches);
        let (offset, spacing, advance, swing) = match strip.prefetch {
            Prefetch::Chunks if together == 1 => {
                let chunk_rows = (CHUNK_BYTES >> strip.row_stride.max(1).ilog2()).max(rows);
                let within = group.first & (chunk_rows - 1);
                // Do not prefetch past this task's last row: later rows belong to another thread.
                let next = (group.first - within + chunk_rows).min(strip.rows_ahead.saturating_sub(chunk_rows));
                let [chunk, before, next] = [chunk_rows, within, next].map(|rows| rows * strip.row_stride);
                (next + before / prefetches, chunk / prefetches, share, 0)
            }
            _ if is_interleaved => (start + rows * NEAR_BYTES / together, share, step, 0),
            // With more lanes than prefetches, steps alternate between the first lanes and the last. Each lane then
            // advances about one cache line between its prefetches.
            _ => (start + NEAR_BYTES, stride, step / rows, rows.saturating_sub(prefetches) * stride),
        };
        let is_idle = strip.prefetch == Prefetch::Unaided;
        Lookahead { is_idle, first: strip.weights.wrapping_add(offset), prefetches, spacing, advance, swing }
    }
}

/// The prefetch addresses for one row group. They may be out of bounds, since a prefetch never faults.
#[derive(Clone, Copy)]
pub struct Lookahead {
    is_idle: bool,
    first: *const u8,
    /// The number of prefetches in a step, which are `spacing` bytes apart.
    prefetches: usize,
    spacing: usize,
    /// The bytes by which each step moves the addresses forward. Odd steps add `swing` bytes more.
    advance: usize,
    swing: usize,
}

impl Lookahead {
    /// Issues the prefetches for a kernel that has completed `steps` steps.
    #[inline(always)]
    pub fn prefetch<S: Isa>(self, isa: S, steps: usize) {
        if !self.is_idle {
            let first = self.first.wrapping_add(steps * self.advance + steps % 2 * self.swing);
            for index in 0..self.prefetches {
                isa.prefetch(first.wrapping_add(index * self.spacing));
            }
        }
    }
}
