//! The causal convolution of recurrent layers. Its input has a row for each channel, and its output one for each token.

use super::math::store_some;
use super::vectorized;
use crate::isa::{Floats, Ints, Isa};

/// The most channels in one call: whole vectors, and whole cache lines of the output.
pub const CHANNELS: usize = 64;

/// The first of several rows of floats, and the distance between them in bytes.
pub type Rows = (*mut f32, usize);

/// The floats of scratch memory that [`convolve`] needs.
pub fn scratch_len(taps: usize, tokens: usize) -> usize {
    (tokens + 2 * taps) * CHANNELS
}

/// `out[token][channel] = Σ x[channel][token + tap] kernel[channel][tap]`
///
/// # Safety
/// `x` must have `channels` rows of `tokens + taps - 1` floats, `kernel` as many of `taps`, and `out`
/// `tokens` rows of `channels`, at most [`CHANNELS`]. `scratch` must be valid for [`scratch_len`] initialized floats.
pub unsafe fn convolve<S: Isa>(
    isa: S,
    [x, kernel, out]: [Rows; 3],
    [channels, taps, tokens]: [usize; 3],
    scratch: *mut f32,
) {
    // SAFETY: the caller guarantees the rows and the scratch memory, whose lines hold whole vectors. Lanes past the
    // last channel are computed from stale scratch memory, and not stored.
    unsafe {
        let (weights, inputs) = (scratch, scratch.add(taps * CHANNELS));
        transpose(isa, kernel, [channels, taps], weights);
        transpose(isa, x, [channels, tokens + taps - 1], inputs);
        vectorized!(isa, {
            for token in 0..tokens {
                for vector in 0..channels.div_ceil(S::LANES) {
                    let (first, mut sum) = (vector * S::LANES, isa.splat(0.0));
                    for tap in 0..taps {
                        let input = isa.load(inputs.add((token + tap) * CHANNELS + first));
                        sum = input.mul_add(isa.load(weights.add(tap * CHANNELS + first)), sum);
                    }
                    store_some::<S>(sum, out.0.byte_add(token * out.1).add(first), S::LANES.min(channels - first));
                }
            }
        });
    }
}

/// `to[column * CHANNELS + row] = from[row][column]`
///
/// # Safety
/// `from` must have `rows` rows, at most [`CHANNELS`], of `columns` floats. `to` must be writable for
/// `columns * CHANNELS` floats.
unsafe fn transpose<S: Isa>(isa: S, (from, stride): Rows, [rows, columns]: [usize; 2], to: *mut f32) {
    let gathered_rows = if columns < 4 { 0 } else { rows - rows % S::LANES };
    // SAFETY: each gather reads four columns of `S::LANES` rows, all of which exist, and each store is within a line.
    unsafe {
        vectorized!(isa, {
            for vector in 0..gathered_rows / S::LANES {
                for group in 0..columns.div_ceil(4) {
                    // The last group may overlap the one before it.
                    let (row, column) = (vector * S::LANES, (4 * group).min(columns - 4));
                    let words = isa.gather_words(from.byte_add(row * stride).add(column).cast(), stride);
                    for word in 0..4 {
                        words[word].as_floats().store(to.add((column + word) * CHANNELS + row));
                    }
                }
            }
        });
        for row in gathered_rows..rows {
            for column in 0..columns {
                *to.add(column * CHANNELS + row) = *from.byte_add(row * stride).add(column);
            }
        }
    }
}
