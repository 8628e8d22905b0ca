//! The passes over a recurrent layer's state, from which both the delta rule and Mamba's scan are built.

use super::elementwise::map_rows;
use super::math::{exp, load_some, store_some};
use super::vectorized;
use crate::isa::{Floats, Isa};

/// Rows that are processed together, to share the loads of the key and the query and to hide the latency of the sums.
const GROUP: usize = 4;

/// Consecutive rows of a state.
#[derive(Clone, Copy)]
pub struct State {
    pub values: *mut f32,
    pub rows: usize,
    /// The floats in each row.
    pub len: usize,
}

/// What one token does to a state.
#[derive(Clone, Copy)]
pub struct Token {
    /// A factor for each element of a row.
    pub decay: *const f32,
    /// Whether all rows share those factors. Otherwise the next row's follow.
    pub is_decay_shared: bool,
    pub key: *const f32,
    /// How much of the key is added to each row.
    pub amounts: *const f32,
    pub query: *const f32,
}

/// Runs a block for each vector of a row, with its first column and its number of lanes. That number is a constant
/// except in the last, partial vector.
macro_rules! for_each_vector {
    ($len:expr, $lanes:expr, |$at:ident, $count:ident| $body:block) => {
        for vector in 0..$len / $lanes {
            let ($at, $count) = (vector * $lanes, $lanes);
            $body
        }
        if !$len.is_multiple_of($lanes) {
            let ($at, $count) = ($len - $len % $lanes, $len % $lanes);
            $body
        }
    };
}

/// The rows of a group. The last group repeats the last row to fill up.
#[inline(always)]
fn rows_of(group: usize, rows: usize) -> [usize; GROUP] {
    let mut members = [0; GROUP];
    for member in 0..GROUP {
        members[member] = (group * GROUP + member).min(rows - 1);
    }
    members
}

/// Fills `len` floats with the decay factors `e^(step * rate)`, for either one rate or `len` of them.
///
/// # Safety
/// `rates` must be readable for `count` floats, which is 1 or `len`. `out` must be writable for `len` other floats.
pub unsafe fn exponentials<S: Isa>(isa: S, (rates, count): (*const f32, usize), step: f32, out: *mut f32, len: usize) {
    // SAFETY: the caller guarantees both rows, and that they are disjoint.
    unsafe {
        if count == 1 {
            std::slice::from_raw_parts_mut(out, len).fill((step * *rates).exp());
        } else {
            map_rows!(isa, [rates], out, len, |rate| exp(isa, rate * isa.splat(step)));
        }
    }
}

/// `out[row] = dot(state[row], key)`
///
/// # Safety
/// The state must be readable, `key` readable for one row, and `out` writable for a float for each row.
pub unsafe fn recall<S: Isa>(isa: S, State { values, rows, len }: State, key: *const f32, out: *mut f32) {
    // SAFETY: every row is below `rows`, and every load ends within its row.
    unsafe {
        vectorized!(isa, {
            for group in 0..rows.div_ceil(GROUP) {
                let (members, mut sums) = (rows_of(group, rows), [isa.splat(0.0); GROUP]);
                for_each_vector!(len, S::LANES, |at, count| {
                    let key = load_some(isa, key.add(at), count);
                    for m in 0..GROUP {
                        sums[m] = load_some(isa, values.add(members[m] * len + at), count).mul_add(key, sums[m]);
                    }
                });
                for m in 0..GROUP {
                    *out.add(members[m]) = sums[m].sum();
                }
            }
        });
    }
}

/// `next[row] = state[row] * decay[row] + amounts[row] * key`, and then `out[row] = dot(next[row], query)`.
///
/// # Safety
/// The state and the token's vectors must be readable, and `out` writable for a float for each row. `next` must be
/// writable for as many floats as the state has, and either equal to its values or disjoint from them.
pub unsafe fn advance<S: Isa>(isa: S, state: State, token: Token, next: *mut f32, out: *mut f32) {
    let kernel = if token.is_decay_shared { advance_with::<S, true> } else { advance_with::<S, false> };
    // SAFETY: both kernels have this function's preconditions.
    unsafe { kernel(isa, state, token, next, out) }
}

/// # Safety
/// As for [`advance`]. `IS_DECAY_SHARED` must be the token's flag.
unsafe fn advance_with<S: Isa, const IS_DECAY_SHARED: bool>(
    isa: S,
    State { values, rows, len }: State,
    token: Token,
    next: *mut f32,
    out: *mut f32,
) {
    let Token { decay, key, amounts, query, .. } = token;
    // SAFETY: every row is below `rows`, and every load and store ends within its row.
    unsafe {
        vectorized!(isa, {
            for group in 0..rows.div_ceil(GROUP) {
                let members = rows_of(group, rows);
                let [mut sums, mut added, mut updated] = [[isa.splat(0.0); GROUP]; 3];
                for m in 0..GROUP {
                    added[m] = isa.splat(*amounts.add(members[m]));
                }
                for_each_vector!(len, S::LANES, |at, count| {
                    let (key, query) = (load_some(isa, key.add(at), count), load_some(isa, query.add(at), count));
                    for m in 0..GROUP {
                        let old = load_some(isa, values.add(members[m] * len + at), count);
                        let factors = if IS_DECAY_SHARED { decay } else { decay.add(members[m] * len) };
                        let kept = old * load_some(isa, factors.add(at), count);
                        updated[m] = added[m].mul_add(key, kept);
                    }
                    // Only after all loads, so that a repeated row is not updated twice.
                    for m in 0..GROUP {
                        store_some::<S>(updated[m], next.add(members[m] * len + at), count);
                        sums[m] = updated[m].mul_add(query, sums[m]);
                    }
                });
                for m in 0..GROUP {
                    *out.add(members[m]) = sums[m].sum();
                }
            }
        });
    }
}
