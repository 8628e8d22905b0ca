//! The streaming and tiled matmul loops for quantized weights, generic over the block format and the memory layout.

use super::activations::BLOCK_LEN;
use super::float::Matrix;
use super::formats::Format;
use super::prefetch::{Group, Lookahead, ReadPattern};
use super::scales::Scales;
use super::sources::Source;
use super::units::{Tile, Unit};
use super::{PANEL_BYTES, Strip, TILE_TOKENS};
use crate::isa::{Floats, Isa};
use crate::kernels::{opaque, unrolled, vectorized};

/// Row groups in a register tile. With 4 tokens, the 8 accumulators, 2 vectors of weights and a broadcast fit in 16
/// registers, and 6 loads feed 8 multiplications.
const GROUPS: usize = 2;

/// Sub-blocks of 32 weights for each row of a panel. With 8 lanes a panel takes 9 to 12 KiB, so it stays in L1.
const PANEL_SUB_BLOCKS: usize = 16;

/// The activation rows of the first `N` tokens. If there are fewer, the last is repeated.
#[inline(always)]
fn first_tokens<B, const N: usize>(activations: &[*const u8]) -> [*const B; N] {
    let mut first = [std::ptr::null(); N];
    for token in 0..N {
        first[token] = activations[token.min(activations.len() - 1)].cast();
    }
    first
}

/// The activation block that starts `offset` bytes into each row.
///
/// # Safety
/// Each row must have an aligned, initialized `B` at `offset`, which nothing writes during `'a`.
#[inline(always)]
unsafe fn blocks_at<'a, B, const N: usize>(rows: [*const B; N], offset: usize) -> [&'a B; N] {
    // SAFETY: the caller guarantees a valid, unchanging block at `offset` in every row.
    unsafe {
        let mut blocks = [&*rows[0].byte_add(offset); N];
        for token in 0..N {
            blocks[token] = &*rows[token].byte_add(offset);
        }
        blocks
    }
}

/// Each row's activation blocks for one weight block, starting `offset` bytes into the row.
///
/// # Safety
/// Each row must have `F::SUB_BLOCKS` aligned, initialized blocks at `offset`, which nothing writes during `'a`.
#[inline(always)]
unsafe fn activation_blocks_at<'a, F: Format, const N: usize>(
    rows: [*const F::ActivationBlock; N],
    offset: usize,
) -> [&'a [F::ActivationBlock]; N] {
    let mut sub_blocks = [&[][..]; N];
    for token in 0..N {
        // SAFETY: the caller guarantees this many valid, unchanging blocks at `offset` in every row.
        sub_blocks[token] = unsafe { std::slice::from_raw_parts(rows[token].byte_add(offset), F::SUB_BLOCKS) };
    }
    sub_blocks
}

/// How many units make up a sub-block of this format.
const fn parts<S: Isa, F: Format>() -> usize {
    <F::Unit<S> as Unit<S, F::ActivationBlock>>::PARTS
}

/// Unpacked weights: up to `PANEL_SUB_BLOCKS` sub-blocks of two row groups.
#[repr(C)]
struct Panel<S: Isa, F: Format> {
    /// One entry for each part of each sub-block.
    units: [[F::Unit<S>; GROUPS]; 2 * PANEL_SUB_BLOCKS],
    /// One entry for each block.
    scales: [[F::Scales<S>; GROUPS]; PANEL_SUB_BLOCKS],
}

/// Prefetches once per sub-block, because issuing a whole block's prefetches at once would stall the arithmetic.
const fn read_pattern<S: Isa, F: Format, L: Source>() -> ReadPattern {
    ReadPattern { rows: S::LANES, step: S::LANES * F::BYTES / F::SUB_BLOCKS, is_interleaved: L::IS_INTERLEAVED }
}

/// Multiplies the weights as they are read from memory, which is fastest for few tokens.
///
/// # Safety
/// `strip` must be valid, as [`Strip`] defines, with weights of format `F` in layout `L` and activations in
/// `F::ENCODING`.
pub unsafe fn stream<S: Isa, F: Format, L: Source>(isa: S, strip: &Strip<'_>) {
    let (read_pattern, mut done) = (read_pattern::<S, F, L>(), 0);
    // Reading two groups at once only helps one token. With more, the kernel is bound by arithmetic, not memory.
    if L::IS_INTERLEAVED && strip.activations.len() == 1 {
        for pair in read_pattern.pairs(strip) {
            // SAFETY: the caller guarantees a valid strip, which has these two groups and, as checked, one token.
            unsafe { stream_groups::<S, F, L, 2, 1>(isa, strip, pair, 0) };
            done += pair.len();
        }
    }
    for group in read_pattern.groups(strip).skip(done) {
        // Passes for later tokens find the group's weights in the cache.
        for token in (0..strip.activations.len()).step_by(TILE_TOKENS) {
            // SAFETY: the caller guarantees a valid strip, which has this group. If three tokens remain, the last arm
            // writes sums for a fourth, which the strip's padding holds.
            unsafe {
                match strip.activations.len() - token {
                    1 => stream_groups::<S, F, L, 1, 1>(isa, strip, [group], token),
                    2 => stream_groups::<S, F, L, 1, 2>(isa, strip, [group], token),
                    _ => stream_groups::<S, F, L, 1, TILE_TOKENS>(isa, strip, [group], token),
                }
            }
        }
    }
}

/// Multiplies `G` row groups (1 or 2) by `N` tokens from `first_token` on, alternating between the groups block by
/// block.
///
/// # Safety
/// `strip` must be valid for `F` and `L`, and contain `groups`. Its sums must have room for `first_token + N` tokens.
#[inline(always)]
unsafe fn stream_groups<S: Isa, F: Format, L: Source, const G: usize, const N: usize>(
    isa: S,
    strip: &Strip<'_>,
    groups: [Group; G],
    first_token: usize,
) {
    // SAFETY: the caller guarantees the groups' rows and the room for their sums, and the block index stays within
    // `depth`. The panel, which streaming does not otherwise use, has room for one vector.
    unsafe {
        vectorized!(isa, {
            let activations = first_tokens::<_, N>(&strip.activations[first_token..]);
            let mut totals = [[[isa.splat(0.0)]; N]; G];
            let mut ahead = [read_pattern::<S, F, L>().lookahead(strip, groups[0], G); G];
            ahead[G - 1] = read_pattern::<S, F, L>().lookahead(strip, groups[G - 1], G);
            for block in 0..strip.depth / BLOCK_LEN / F::SUB_BLOCKS {
                unrolled!(index in [0, 1] {
                    if let Some(group) = groups.get(index) {
                        let weights = strip.weights.add(group.row(0) * strip.row_stride);
                        let source = L::new::<S>(weights, group.pitch * strip.row_stride, block * F::BYTES);
                        stream_block::<S, F, N>(isa, (source, block), ahead[index], activations, &mut totals[index]);
                    }
                });
            }
            for index in 0..G {
                for token in 0..N {
                    let (sums, lanes) = (strip.sums.add((first_token + token) * strip.sums_stride), strip.panel.cast());
                    totals[index][token][0].store(lanes);
                    for lane in 0..S::LANES {
                        *sums.add(groups[index].row(lane)) = *lanes.add(lane);
                    }
                }
            }
        });
    }
}

/// Adds to `totals` the dot products of weight block number `block` of one row group with `N` tokens.
///
/// # Safety
/// `source` must be readable for one block in every row. Each of `activations` must be a quantized row with at least
/// `(block + 1) * F::SUB_BLOCKS` blocks.
#[inline(always)]
unsafe fn stream_block<S: Isa, F: Format, const N: usize>(
    isa: S,
    (source, block): (impl Source, usize),
    ahead: Lookahead,
    activations: [*const F::ActivationBlock; N],
    totals: &mut Tile<S::Floats, 1, N>,
) {
    let (offset, mut dots) = (block * F::SUB_BLOCKS * size_of::<F::ActivationBlock>(), [[F::Unit::zero(isa)]; N]);
    // For one token, prefetch before loading any weights, or they would have to stay in registers across its branch.
    let prefetched_early = usize::from(N == 1);
    if prefetched_early > 0 {
        ahead.prefetch(isa, block * F::SUB_BLOCKS);
    }
    // SAFETY: the caller guarantees the weight block, and the `F::SUB_BLOCKS` activation blocks from `offset` on.
    unsafe {
        let scales = F::unpack(
            isa,
            source,
            #[inline(always)]
            |[sub, part], unit| {
                if sub >= prefetched_early && part == sub % parts::<S, F>() {
                    ahead.prefetch(isa, block * F::SUB_BLOCKS + sub);
                }
                let blocks = blocks_at(activations, offset + sub * size_of::<F::ActivationBlock>());
                Unit::multiply(isa, &[unit], (blocks, part), &mut dots);
            },
        );
        Scales::apply(isa, &[scales], activation_blocks_at::<F, N>(activations, offset), &dots, totals);
    }
}

/// Unpacks the weights a panel at a time, and multiplies each panel by every token. The outer loop is over the depth,
/// so that one slice of the activations stays in L2 for all the rows.
///
/// # Safety
/// `strip` must be valid, as [`Strip`] defines, with weights of format `F` in layout `L` and activations in
/// `F::ENCODING`.
pub unsafe fn tile<S: Isa, F: Format, L: Source>(isa: S, strip: &Strip<'_>) {
    const { assert!(size_of::<Panel<S, F>>() <= PANEL_BYTES) };
    let (sub_blocks, panel_rows) = (strip.depth / BLOCK_LEN, GROUPS * S::LANES);
    let panel = strip.panel.cast::<Panel<S, F>>();
    // SAFETY: the assertion shows that a `Panel` fits in `strip.panel`, and `pack` fills it before it is used. The
    // loops stay within the rows and depth of the strip, whose sums are padded to whole tiles.
    unsafe {
        for first in (0..sub_blocks).step_by(PANEL_SUB_BLOCKS) {
            let count = PANEL_SUB_BLOCKS.min(sub_blocks - first);
            for row in (0..strip.rows).step_by(panel_rows) {
                let next = match row + panel_rows {
                    below if below < strip.rows => (below, first),
                    _ if first + count < sub_blocks => (0, first + count),
                    _ => (strip.rows, 0),
                };
                pack::<S, F, L>(isa, strip, (row, first), next, count, panel);
                let sums = Matrix { first: strip.sums.add(row), stride: strip.sums_stride };
                multiply_panel(isa, (panel, count), strip.activations, first, sums);
            }
        }
    }
}

/// Unpacks `count` sub-blocks of two row groups into `panel`, starting at `row` and sub-block `first`. Prefetches the
/// next panel, which starts at `next_row` and `next_first`.
///
/// # Safety
/// `strip` must be valid for `F` and `L`, with at least `first + count` sub-blocks in a row. `row` must start a row
/// group, and `panel` must be aligned and writable.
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
    // SAFETY: rows are clamped to the strip, and the caller guarantees these blocks and the panel. The next panel's
    // addresses are only prefetched, so they may be out of bounds.
    unsafe {
        vectorized!(isa, {
            for group in 0..GROUPS {
                // If the strip ends after the panel's first group, unpack that group twice.
                let row = (row + group * S::LANES).min(strip.rows - S::LANES);
                for block in 0..count.min(PANEL_SUB_BLOCKS) / F::SUB_BLOCKS {
                    source(next_row + group * S::LANES, next_first / F::SUB_BLOCKS + block).prefetch(isa, F::BYTES);
                    (*panel).scales[block][group] = F::unpack(
                        isa,
                        source(row, first / F::SUB_BLOCKS + block),
                        #[inline(always)]
                        |[sub, part], unit| {
                            (*panel).units[(block * F::SUB_BLOCKS + sub) * parts::<S, F>() + part][group] = unit
                        },
                    );
                }
            }
        });
    }
}

/// Multiplies a panel's `count` sub-blocks by every token, starting at activation block `first`. The first panel of a
/// row overwrites `sums`, and later panels add to it.
///
/// # Safety
/// `pack` must have filled `count` sub-blocks of `panel`. Each activation row must have `first + count` blocks. `sums`
/// must be valid for two row groups of each token, with the tokens padded to a multiple of `TILE_TOKENS`.
#[inline(never)]
unsafe fn multiply_panel<S: Isa, F: Format>(
    isa: S,
    (panel, count): (*const Panel<S, F>, usize),
    activations: &[*const u8],
    first: usize,
    sums: Matrix,
) {
    // SAFETY: the loops read only the `count` sub-blocks that the caller guarantees in the panel and the activations. A
    // partial tile repeats the last token, and its extra sums go to the padding.
    unsafe {
        vectorized!(isa, {
            let tile_at = |token: usize| {
                first_tokens::<F::ActivationBlock, TILE_TOKENS>(&activations[token.min(activations.len() - 1)..])
            };
            let mut rows = tile_at(0);
            for tile in (0..activations.len()).step_by(TILE_TOKENS) {
                let (next, mut totals) = (tile_at(tile + TILE_TOKENS), [[isa.splat(0.0); GROUPS]; TILE_TOKENS]);
                for token in 0..TILE_TOKENS {
                    isa.prefetch(sums.row(tile + token).cast());
                }
                let mut offset = first * size_of::<F::ActivationBlock>();
                for block in 0..count.min(PANEL_SUB_BLOCKS) / F::SUB_BLOCKS {
                    let (start, mut dots) = (offset, [[F::Unit::zero(isa); GROUPS]; TILE_TOKENS]);
                    for sub in block * F::SUB_BLOCKS..(block + 1) * F::SUB_BLOCKS {
                        for token in 0..TILE_TOKENS {
                            isa.prefetch(next[token].byte_add(offset).cast());
                        }
                        unrolled!(part in [0, 1] {
                            if part < parts::<S, F>() {
                                let units = &(*panel).units[sub * parts::<S, F>() + part];
                                Unit::multiply(isa, units, (blocks_at(rows, offset), part), &mut dots);
                            }
                        });
                        // Keep one offset for all eight activation rows. The compiler would advance eight pointers.
                        offset = opaque(offset + size_of::<F::ActivationBlock>());
                    }
                    Scales::apply(
                        isa,
                        &(*panel).scales[block],
                        activation_blocks_at::<F, TILE_TOKENS>(rows, start),
                        &dots,
                        &mut totals,
                    );
                    if F::SUB_BLOCKS == 1 {
                        // No registers are left for `totals`, so keep it in memory. The compiler's own spills would
                        // store each value and reload it immediately.
                        std::hint::black_box(&mut totals);
                    }
                }
                for token in 0..TILE_TOKENS {
                    for group in 0..GROUPS {
                        let (total, place) = (totals[token][group], sums.row(tile + token).add(group * S::LANES));
                        (if first > 0 { total + isa.load(place) } else { total }).store(place);
                    }
                }
                rows = next;
            }
        });
    }
}
