//! Extracts bit fields from the bytes of every lane at once.

use crate::isa::{Ints, Isa};

/// In a pattern for [`pick`], a byte that becomes zero.
pub const ZERO: u8 = 0x80;

#[inline(always)]
pub fn splat_byte<S: Isa>(isa: S, byte: u8) -> S::Ints {
    isa.splat_word(u32::from_ne_bytes([byte; 4]))
}

/// Moves bit `from` of each word to bit `to`, and the other bits with it.
#[inline(always)]
pub fn shift<V: Ints>(words: V, from: usize, to: usize) -> V {
    if from < to { words.shift_left((to - from) as u32) } else { words.shift_right((from - to) as u32) }
}

/// Shifts right by `shift` bits, and keeps the bits of `mask` in each byte.
#[inline(always)]
pub fn bits<S: Isa>(isa: S, words: S::Ints, shift: usize, mask: u8) -> S::Ints {
    words.shift_right(shift as u32) & splat_byte(isa, mask)
}

/// The low (`nibble` = 0) or high (1) nibble of each byte.
#[inline(always)]
pub fn nibbles<S: Isa>(isa: S, words: S::Ints, nibble: usize) -> S::Ints {
    bits(isa, words, 4 * nibble, 15)
}

/// Byte number `byte` of each word, as a number.
#[inline(always)]
pub fn byte<S: Isa>(isa: S, words: S::Ints, byte: usize) -> S::Ints {
    const PATTERNS: [[u8; 16]; 4] = for_each_byte([true, false, false, false]);
    words.shuffle(isa.repeat(&PATTERNS[byte]))
}

/// The shuffle indices that apply `pattern` within each of four words.
const fn in_each_word(pattern: [u8; 4]) -> [u8; 16] {
    let (mut indices, mut at) = ([0; 16], 0);
    while at < 16 {
        indices[at] = pattern[at % 4] + (at / 4 * 4) as u8;
        at += 1;
    }
    indices
}

/// For each byte of a word, the shuffle indices that copy it to the chosen `places` and zero the others.
pub const fn for_each_byte(places: [bool; 4]) -> [[u8; 16]; 4] {
    let (mut patterns, mut at) = ([[ZERO; 4]; 4], 0);
    while at < 16 {
        if places[at % 4] {
            patterns[at / 4][at % 4] = (at / 4) as u8;
        }
        at += 1;
    }
    [in_each_word(patterns[0]), in_each_word(patterns[1]), in_each_word(patterns[2]), in_each_word(patterns[3])]
}

/// Rearranges the bytes within each word: byte `i` of the result is byte `pattern[i]`. The pattern must be a constant.
#[inline(always)]
pub fn pick<S: Isa>(isa: S, words: S::Ints, pattern: [u8; 4]) -> S::Ints {
    words.shuffle(isa.repeat(&in_each_word(pattern)))
}

/// Replaces each byte, which must be below 16, with its entry in `table` plus `bias`.
#[inline(always)]
pub fn look_up<S: Isa>(isa: S, nibbles: S::Ints, table: [i8; 16], bias: u8) -> S::Ints {
    let mut biased = [0; 16];
    for entry in 0..16 {
        biased[entry] = bias.wrapping_add_signed(table[entry]);
    }
    isa.repeat(&biased).shuffle(nibbles)
}

/// Spreads the four bits of nibble number `nibble` of each word over the word's four bytes. A set bit becomes `value`,
/// which is at most 16.
#[inline(always)]
pub fn spread_nibble<S: Isa>(isa: S, words: S::Ints, nibble: usize, value: u8) -> S::Ints {
    let in_high_nibbles = pick(isa, words.shift_left(4 - nibble as u32 % 2 * 4), [nibble as u8 / 2; 4]);
    (in_high_nibbles & isa.splat_word(0x8040_2010)).min_bytes(splat_byte(isa, value))
}

/// The eight nibbles of each word, in order, one in each byte of two words.
#[inline(always)]
pub fn nibbles_in_order<S: Isa>(isa: S, words: S::Ints) -> [S::Ints; 2] {
    let (low, high) = (nibbles(isa, words, 0), nibbles(isa, words, 1));
    [
        pick(isa, low, [0, ZERO, 1, ZERO]) | pick(isa, high, [ZERO, 0, ZERO, 1]),
        pick(isa, low, [2, ZERO, 3, ZERO]) | pick(isa, high, [ZERO, 2, ZERO, 3]),
    ]
}

/// The four consecutive fields of `width` bits from bit `first` of each word on, one in each byte.
#[inline(always)]
pub fn fields_in_bytes<S: Isa>(isa: S, words: S::Ints, first: usize, width: usize) -> S::Ints {
    let mut bytes = isa.splat_word(0);
    for field in 0..4 {
        let mask = isa.splat_word(((1 << width) - 1) << (8 * field));
        bytes = bytes | shift(words, first + field * width, 8 * field) & mask;
    }
    bytes
}

/// Subtracts 32 from each byte, which must be below 64.
#[inline(always)]
pub fn minus_32<S: Isa>(isa: S, bytes: S::Ints) -> S::Ints {
    // Adding 96 never carries into the next byte, and flipping the top bit subtracts 128.
    bytes.add_words(splat_byte(isa, 96)) ^ splat_byte(isa, 128)
}

/// `2 * byte + 1` for each byte, which must be below 128.
#[inline(always)]
pub fn odd<S: Isa>(isa: S, bytes: S::Ints) -> S::Ints {
    bytes.shift_left(1) | splat_byte(isa, 1)
}

/// The two F16 in each word.
#[inline(always)]
pub fn two_f16<V: Ints>(words: V) -> [V::Floats; 2] {
    [words.f16_to_floats(), words.shift_right(16).f16_to_floats()]
}
