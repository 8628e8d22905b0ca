//! How a streaming kernel reads its weights: which rows it takes together, and what it asks memory for meanwhile.

use super::Strip;
use crate::isa::Isa;
use crate::kernels::LINE;

/// The ways to get weights from memory. Which is fastest depends on the processor, and none changes a result.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fetch {
    /// What is read together lies far apart, so that each lane reads one long stretch in order, with hints just ahead.
    Near,
    /// The same without hints, which disturb some processors' own prefetchers.
    Unaided,
    /// The rows of a group are neighbours, and hints fetch the next chunk of rows in several pages at once.
    Chunks,
}

/// How far [`Fetch::Near`] is ahead, over all lanes.
const NEAR_BYTES: usize = 4 << 10;
/// A chunk has a power of two of rows, and from once to twice this many bytes unless rows are longer.
const CHUNK_BYTES: usize = 16 << 10;
/// The fewest hints of a step.
const HINTS: usize = 4;
/// Lanes that are a multiple of this apart would crowd one or two sets of the first-level cache.
const ALIASING_BYTES: usize = 2 << 10;

/// What a kernel takes at once.
#[derive(Clone, Copy)]
pub struct Reading {
    /// The rows of a group: a power of two.
    pub rows: usize,
    /// The bytes of a group between two calls of [`Lookahead::fetch`].
    pub step: usize,
    /// Whether each group was stored as one stretch of memory.
    pub is_interleaved: bool,
}

/// Rows at equal distances.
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

impl Reading {
    /// They have each row of the strip once.
    #[inline(always)]
    pub fn groups(self, strip: &Strip<'_>) -> impl Iterator<Item = Group> + use<> {
        let count = strip.rows / self.rows;
        let apart = match strip.fetch {
            Fetch::Near | Fetch::Unaided if !self.is_interleaved => {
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

    /// The first interleaved [`groups`](Self::groups), two that lie far apart at a time: AMD's processors read two
    /// stretches a fifth faster than one.
    #[inline(always)]
    pub fn pairs(self, strip: &Strip<'_>) -> impl Iterator<Item = [Group; 2]> + use<> {
        let count = if strip.fetch == Fetch::Chunks { 0 } else { strip.rows / self.rows / 2 };
        (0..count).map(move |index| [index, count + index].map(|index| Group { first: index * self.rows, pitch: 1 }))
    }

    /// For one of so many groups that are read `together`.
    #[inline(always)]
    pub fn lookahead(self, strip: &Strip<'_>, group: Group, together: usize) -> Lookahead {
        let Self { rows, step, is_interleaved } = self;
        let (start, stride) = (group.first * strip.row_stride, group.pitch * strip.row_stride);
        let hints = if step > HINTS * LINE || together > 1 { step.div_ceil(LINE) } else { HINTS };
        let share = step.div_ceil(hints);
        let (offset, spacing, advance, swing) = match strip.fetch {
            Fetch::Chunks if together == 1 => {
                let chunk_rows = (CHUNK_BYTES >> strip.row_stride.max(1).ilog2()).max(rows);
                let within = group.first & (chunk_rows - 1);
                // The rows past the task's last are another thread's.
                let next = (group.first - within + chunk_rows).min(strip.rows_ahead.saturating_sub(chunk_rows));
                let [chunk, before, next] = [chunk_rows, within, next].map(|rows| rows * strip.row_stride);
                (next + before / hints, chunk / hints, share, 0)
            }
            _ if is_interleaved => (start + NEAR_BYTES / together, share, step, 0),
            // With more lanes than hints, the first and the last take turns. Each then moves about a line.
            _ => (start + NEAR_BYTES / rows, stride, step / rows, rows.saturating_sub(hints) * stride),
        };
        let is_idle = strip.fetch == Fetch::Unaided;
        Lookahead { is_idle, first: strip.weights.wrapping_add(offset), hints, spacing, advance, swing }
    }
}

/// The hints for one group. They may point anywhere, since a hint never faults.
#[derive(Clone, Copy)]
pub struct Lookahead {
    is_idle: bool,
    first: *const u8,
    /// The hints of one step, and the bytes between them.
    hints: usize,
    spacing: usize,
    /// The bytes from one step's first hint to the next's, and those that an odd step adds.
    advance: usize,
    swing: usize,
}

impl Lookahead {
    /// Keeps pace with a kernel that has taken `steps` steps.
    #[inline(always)]
    pub fn fetch<S: Isa>(self, isa: S, steps: usize) {
        if !self.is_idle {
            let first = self.first.wrapping_add(steps * self.advance + steps % 2 * self.swing);
            for hint in 0..self.hints {
                isa.prefetch(first.wrapping_add(hint * self.spacing));
            }
        }
    }
}
