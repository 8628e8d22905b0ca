//! The streaming kernel for quantized weights, which multiplies them as they are read from memory. It is the fastest
//! for few tokens.

use super::Strip;
use super::activations::BLOCK_LEN;
use super::dot::{DotProduct, Sums, add_block, add_mins, defers_scale, unpack};
use super::formats::Format;
use super::formats::codebook::{Entries, Indices};
use super::prefetch::{Group, Lookahead, ReadPattern};
use super::sources::{Source, Transposed};
use super::tokens::Tokens;
use crate::isa::dot::Extension;
use crate::isa::{Floats, Isa};
use crate::kernels::{unrolled, vectorized};

/// Tokens in one pass over a row group.
const PASS_TOKENS: usize = 4;

/// Up to this many tokens, streaming is faster than tiling. Looking up a codebook costs so much that it should happen
/// only once.
pub const fn max_tokens<F: Format>() -> usize {
    if F::CODEBOOK.is_some() { 1 } else { 2 * PASS_TOKENS }
}

/// Prefetches once per sub-block, because issuing a whole block's prefetches at once would stall the arithmetic.
const fn read_pattern<S: Isa, F: Format, L: Source>() -> ReadPattern {
    let step = S::LANES * F::LAYOUT.bytes() / F::LAYOUT.sub_blocks;
    ReadPattern { rows: S::LANES, step, is_interleaved: L::IS_INTERLEAVED }
}

/// # Safety
/// The CPU must have the instructions of `D`. `strip` must be valid, as [`Strip`] defines, with weights of format `F` in
/// layout `L`, and at most [`max_tokens`] rows of activations in `D`'s encoding for them.
pub unsafe fn stream<D: DotProduct, F: Format, L: Source>(isa: D::Isa, strip: &Strip<'_>) {
    let (read_pattern, mut done) = (read_pattern::<D::Isa, F, L>(), 0);
    // SAFETY: the caller guarantees the instructions, and a valid strip, which has these groups. If three tokens remain,
    // the last arm writes sums for a fourth, which the strip's padding holds.
    unsafe {
        let token = D::Token::assume(isa);
        // Reading two groups at once only helps one token. With more, the kernel is bound by arithmetic, not memory.
        if L::IS_INTERLEAVED && strip.activations.len() == 1 {
            for pair in read_pattern.pairs(strip) {
                stream_groups::<D, F, L, 2, 1>(token, strip, pair, 0);
                done += pair.len();
            }
        }
        for group in read_pattern.groups(strip).skip(done) {
            // Passes for later tokens find the group's weights in the cache.
            for first in (0..strip.activations.len()).step_by(PASS_TOKENS) {
                let remaining = strip.activations.len() - first;
                if const { max_tokens::<F>() == 1 } || remaining == 1 {
                    stream_groups::<D, F, L, 1, 1>(token, strip, [group], first);
                } else if remaining == 2 {
                    stream_groups::<D, F, L, 1, 2>(token, strip, [group], first);
                } else {
                    stream_groups::<D, F, L, 1, PASS_TOKENS>(token, strip, [group], first);
                }
            }
        }
    }
}

/// Multiplies `G` row groups (1 or 2) by `N` tokens from `first_token` on, alternating between the groups block by
/// block.
///
/// # Safety
/// `strip` must be valid for `D`, `F` and `L`, and contain `groups`. Its sums must have room for `first_token + N`
/// tokens.
#[inline(always)]
unsafe fn stream_groups<D: DotProduct, F: Format, L: Source, const G: usize, const N: usize>(
    token: D::Token,
    strip: &Strip<'_>,
    groups: [Group; G],
    first_token: usize,
) {
    // SAFETY: the caller guarantees the groups' rows and the room for their sums, and the block index stays within
    // `depth`. The panel, which streaming does not otherwise use, has room for one vector.
    unsafe {
        vectorized!(token, {
            let (isa, Strip { weights, row_stride, depth, codebook, .. }) = (token.isa(), *strip);
            let tokens = Tokens::<N>::new(strip.activations, first_token);
            let mut totals = [[[isa.splat(0.0)]; N]; G];
            let mut ahead = [read_pattern::<D::Isa, F, L>().lookahead(strip, groups[0], G); G];
            ahead[G - 1] = read_pattern::<D::Isa, F, L>().lookahead(strip, groups[G - 1], G);
            for block in 0..depth / BLOCK_LEN / F::LAYOUT.sub_blocks {
                unrolled!(index in [0, 1] {
                    if let Some(group) = groups.get(index) {
                        let first_row = weights.add(group.row(0) * row_stride);
                        let source = L::new::<D::Isa>(first_row, group.pitch * row_stride, block * F::LAYOUT.bytes());
                        stream_block::<D, F, N>(token, (source, block, codebook), ahead[index], tokens, &mut totals[index]);
                    }
                });
            }
            for index in 0..G {
                for token in 0..N {
                    let (sums, lanes) = (strip.sums.add((first_token + token) * strip.sums_stride), strip.panel.cast());
                    totals[index][token][0].store(lanes);
                    for lane in 0..D::Isa::LANES {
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
/// `source` must be readable for one block in every row. Each of `tokens` must have the activations for that block.
#[inline(always)]
unsafe fn stream_block<D: DotProduct, F: Format, const N: usize>(
    token: D::Token,
    (source, block, codebook): (impl Source, usize, &[u32]),
    ahead: Lookahead,
    tokens: Tokens<N>,
    totals: &mut Sums<D, 1, N>,
) {
    let (isa, encoding, first) = (token.isa(), D::encoding::<F>(), block * F::LAYOUT.sub_blocks);
    // Prefetch before loading any weights, or they would have to stay in registers across its branch.
    if F::LAYOUT.sub_blocks == 1 {
        ahead.prefetch(isa, first);
    }
    let (mut room, mut unscaled) = (Transposed::<D::Isa>::uninit(), [[isa.splat(0.0)]; N]);
    // SAFETY: the caller guarantees the block.
    let blocks = unsafe { source.read::<_, F>(isa, &mut room) };
    let mut indices = Indices::<D::Isa>::uninit();
    let (scales, entries) = (F::scales(blocks), Entries::of::<F>(blocks, codebook, &mut indices));
    for period in 0..F::LAYOUT.sub_blocks / F::PERIOD {
        unrolled!(step in [0, 1, 2, 3, 4, 5, 6, 7] {
            if step < F::PERIOD {
                let sub = period * F::PERIOD + step;
                if F::LAYOUT.sub_blocks > 1 {
                    ahead.prefetch(isa, first + sub);
                }
                let weights = [unpack::<_, D, F>(token, (blocks, &scales), sub, entries)];
                // SAFETY: the caller guarantees the activations for each of the block's sub-blocks.
                let activations = unsafe { tokens.blocks((first + sub) * encoding.block_bytes(), encoding) };
                let sums = if defers_scale::<D, F>() { &mut unscaled } else { &mut *totals };
                D::multiply::<F, 1, N>(token, &weights, activations, sums);
                add_mins::<_, F, 1, N>(isa, &weights, activations, totals);
            }
        });
    }
    if defers_scale::<D, F>() {
        add_block(&unscaled, &[scales.scale], totals);
    }
}
