//! The tiled kernel for quantized weights. It unpacks them a panel at a time, and multiplies each panel by every token.

use super::activations::BLOCK_LEN;
use super::dot::{DotProduct, SubBlock, Sums, add_block, add_mins, defers_scale, unpack};
use super::float::Matrix;
use super::formats::Format;
use super::formats::codebook::{Entries, Indices};
use super::sources::{Source, Transposed};
use super::tokens::Tokens;
use super::{PANEL_BYTES, Strip};
use crate::isa::Isa;
use crate::isa::dot::Extension;
use crate::kernels::{opaque, vectorized};

/// Row groups in a register tile.
const GROUPS: usize = 2;

/// Sub-blocks of 32 weights for each row of a panel. With 8 lanes a panel takes 12 KiB, so it stays in L1.
const PANEL_SUB_BLOCKS: usize = 16;

/// Unpacked weights: up to `PANEL_SUB_BLOCKS` sub-blocks of two row groups.
#[repr(C)]
struct Panel<S: Isa> {
    sub_blocks: [[SubBlock<S>; GROUPS]; PANEL_SUB_BLOCKS],
    /// One entry for each block.
    scales: [[S::Floats; GROUPS]; PANEL_SUB_BLOCKS],
}

/// The outer loop is over the depth, so that one slice of the activations stays in L2 for all the rows.
///
/// # Safety
/// The CPU must have the instructions of `D`. `strip` must be valid, as [`Strip`] defines, with weights of format `F` in
/// layout `L`, and activations in `D`'s encoding for them.
pub unsafe fn tile<D: DotProduct, F: Format, L: Source>(isa: D::Isa, strip: &Strip<'_>) {
    const { assert!(size_of::<Panel<D::Isa>>() <= PANEL_BYTES) };
    let (sub_blocks, panel_rows) = (strip.depth / BLOCK_LEN, GROUPS * D::Isa::LANES);
    let panel = strip.panel.cast::<Panel<D::Isa>>();
    // SAFETY: the caller guarantees the instructions. The assertion shows that a `Panel` fits in `strip.panel`, and
    // `pack` fills it before it is used. The loops stay within the strip, whose sums are padded to whole tiles.
    unsafe {
        let token = D::Token::assume(isa);
        for first in (0..sub_blocks).step_by(PANEL_SUB_BLOCKS) {
            let count = PANEL_SUB_BLOCKS.min(sub_blocks - first);
            for row in (0..strip.rows).step_by(panel_rows) {
                let next = match row + panel_rows {
                    below if below < strip.rows => (below, first),
                    _ if first + count < sub_blocks => (0, first + count),
                    _ => (strip.rows, 0),
                };
                pack::<D, F, L>(token, strip, (row, first), next, count, panel);
                let sums = Matrix { first: strip.sums.add(row), stride: strip.sums_stride };
                if const { D::TILE_TOKENS == 4 } {
                    multiply_panel::<D, F, 4>(token, (panel, count), strip.activations, first, sums);
                } else {
                    multiply_panel::<D, F, 6>(token, (panel, count), strip.activations, first, sums);
                }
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
unsafe fn pack<D: DotProduct, F: Format, L: Source>(
    token: D::Token,
    strip: &Strip<'_>,
    (row, first): (usize, usize),
    (next_row, next_first): (usize, usize),
    count: usize,
    panel: *mut Panel<D::Isa>,
) {
    let Strip { weights, row_stride, rows, codebook, .. } = *strip;
    let source = move |row: usize, block: usize| {
        L::new::<D::Isa>(weights.wrapping_add(row * row_stride), row_stride, block * F::LAYOUT.bytes())
    };
    // SAFETY: rows are clamped to the strip, and the caller guarantees these blocks and the panel. The next panel's
    // addresses are only prefetched, so they may be out of bounds.
    unsafe {
        vectorized!(token, {
            let (isa, lanes, subs, mut room) =
                (token.isa(), D::Isa::LANES, F::LAYOUT.sub_blocks, Transposed::<D::Isa>::uninit());
            let mut indices = Indices::<D::Isa>::uninit();
            for group in 0..opaque(GROUPS).min(GROUPS) {
                // If the strip ends after the panel's first group, unpack that group twice.
                let row = (row + group * lanes).min(rows - lanes);
                for block in 0..count.min(PANEL_SUB_BLOCKS) / subs {
                    source(next_row + group * lanes, next_first / subs + block).prefetch(isa, F::LAYOUT.bytes());
                    let blocks = source(row, first / subs + block).read::<_, F>(isa, &mut room);
                    let (scales, entries) = (F::scales(blocks), Entries::of::<F>(blocks, codebook, &mut indices));
                    if defers_scale::<D, F>() {
                        (*panel).scales[block][group] = scales.scale;
                    }
                    for sub in 0..subs {
                        let unpacked = unpack::<_, D, F>(token, (blocks, &scales), sub, entries);
                        (*panel).sub_blocks[block * subs + sub][group] = unpacked;
                    }
                }
            }
        });
    }
}

/// Multiplies a panel's `count` sub-blocks by every token, `N` at a time, starting at activation block `first`. The
/// first panel of a row overwrites `sums`, and later panels add to it.
///
/// # Safety
/// `pack` must have filled `count` sub-blocks of `panel`. Each activation row must have `first + count` blocks. `sums`
/// must be valid for two row groups of each token, with the tokens padded to a multiple of `N`.
#[inline(never)]
unsafe fn multiply_panel<D: DotProduct, F: Format, const N: usize>(
    token: D::Token,
    (panel, count): (*const Panel<D::Isa>, usize),
    activations: &[*const u8],
    first: usize,
    sums: Matrix,
) {
    // SAFETY: the loops read only the `count` sub-blocks that the caller guarantees in the panel and the activations. A
    // partial tile repeats the last token, and its extra sums go to the padding.
    unsafe {
        vectorized!(token, {
            let (isa, mut tokens) = (token.isa(), Tokens::<N>::new(activations, 0));
            for tile in (0..activations.len()).step_by(N) {
                let (next, mut totals) = (Tokens::new(activations, tile + N), [[isa.splat(0.0); GROUPS]; N]);
                for token in 0..N {
                    isa.prefetch(sums.row(tile + token).cast());
                }
                let mut offset = first * D::encoding::<F>().block_bytes();
                for block in 0..count.min(PANEL_SUB_BLOCKS) / F::LAYOUT.sub_blocks {
                    offset = multiply_block::<D, F, N>(token, (panel, block), (tokens, next, offset), &mut totals);
                }
                sums.add_tile(isa, tile, &totals, first > 0);
                tokens = next;
            }
        });
    }
}

/// Adds to `totals` the dot products of a panel's block number `block` with the activations at `start`, and returns the
/// offset of the next ones. Prefetches the same activations of the `next` tokens.
///
/// # Safety
/// The panel must hold that block, and each of `tokens` must have its activations at `start`.
#[inline(always)]
unsafe fn multiply_block<D: DotProduct, F: Format, const N: usize>(
    token: D::Token,
    (panel, block): (*const Panel<D::Isa>, usize),
    (tokens, next, start): (Tokens<N>, Tokens<N>, usize),
    totals: &mut Sums<D, GROUPS, N>,
) -> usize {
    let (isa, encoding, subs) = (token.isa(), D::encoding::<F>(), F::LAYOUT.sub_blocks);
    let (mut offset, mut unscaled) = (start, [[isa.splat(0.0); GROUPS]; N]);
    // SAFETY: the caller guarantees the block's sub-blocks, its scales if they are deferred, and its activations.
    unsafe {
        let weights = &(&(*panel).sub_blocks)[block * subs..][..subs];
        for sub in 0..subs {
            for token in 0..N {
                isa.prefetch(next.0[token].wrapping_add(offset));
            }
            let activations = tokens.blocks(offset, encoding);
            if defers_scale::<D, F>() {
                D::multiply::<F, GROUPS, N>(token, &weights[sub], activations, &mut unscaled);
            } else {
                D::multiply::<F, GROUPS, N>(token, &weights[sub], activations, totals);
                add_mins::<_, F, GROUPS, N>(isa, &weights[sub], activations, totals);
                if D::Isa::REGISTERS < 32 {
                    // No registers are left for `totals`, so keep it in memory. The compiler's own spills would store
                    // each value and reload it immediately.
                    std::hint::black_box(&mut *totals);
                }
            }
            // Keep one offset for all the activation rows. The compiler would advance a pointer for each.
            offset = opaque(offset + encoding.block_bytes());
        }
        if defers_scale::<D, F>() {
            add_block(&unscaled, &(*panel).scales[block], totals);
            for sub in 0..subs {
                add_mins::<_, F, GROUPS, N>(
                    isa,
                    &weights[sub],
                    tokens.blocks(start + sub * encoding.block_bytes(), encoding),
                    totals,
                );
            }
        }
    }
    offset
}
