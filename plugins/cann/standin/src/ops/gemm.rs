//! An f32 GEMM that computes `A * B^T`, so that both operands are contiguous along `k`.

use std::ops::Range;

/// The number of rows of `B` that are converted to f32 at a time, chosen to fit in the CPU cache.
const PANEL: usize = 48;

/// Returns the `m` by `n` matrix `A * B^T`. `panel` returns a range of the rows of `B`, converted to f32.
pub fn multiply(a: &[f32], m: usize, n: usize, panel: impl Fn(Range<usize>) -> Vec<f32>) -> Vec<f32> {
    let mut out = vec![0.0; m * n];
    if a.is_empty() {
        return out;
    }
    let k = a.len() / m;
    for first in (0..n).step_by(PANEL) {
        let b = panel(first..n.min(first + PANEL));
        let (fours, rest) = a.split_at(m / 4 * 4 * k);
        for (a, out) in fours.chunks(4 * k).zip(out.chunks_mut(4 * n)) {
            strip::<4>(a, &b, k, &mut out[first..], n);
        }
        for (a, out) in rest.chunks(k).zip(out[m / 4 * 4 * n..].chunks_mut(n)) {
            strip::<1>(a, &b, k, &mut out[first..], n);
        }
    }
    out
}

/// Multiplies `M` rows of `A` with one panel of `B`, three rows of `B` at a time. `n` is the row stride of `out`.
fn strip<const M: usize>(a: &[f32], b: &[f32], k: usize, out: &mut [f32], n: usize) {
    let a: [&[f32]; M] = std::array::from_fn(|row| &a[row * k..][..k]);
    for (group, b) in b.chunks(3 * k).enumerate() {
        let columns = b.len() / k;
        // If fewer than three rows of `B` remain, repeat the last row to fill the tile, and discard the extra sums.
        let sums = tile(a, std::array::from_fn(|row| &b[row.min(columns - 1) * k..][..k]));
        for (row, sums) in sums.iter().enumerate() {
            out[row * n + 3 * group..][..columns].copy_from_slice(&sums[..columns]);
        }
    }
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn tile<const M: usize>(a: [&[f32]; M], b: [&[f32]; 3]) -> [[f32; 3]; M] {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        // SAFETY: AVX2 and FMA were just detected, and `strip`, the only caller, slices every row to length `k`.
        return unsafe { tile_avx2(a, b) };
    }
    a.map(|a| b.map(|b| dot(a, b)))
}

/// Computes an `M` by 3 tile of dot products. With `M = 4`, the 12 accumulators and 4 operands fill AVX2's 16
/// registers.
///
/// # Safety
/// The CPU must support AVX2 and FMA, and all rows of `a` and `b` must have the same length.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn tile_avx2<const M: usize>(a: [&[f32]; M], b: [&[f32]; 3]) -> [[f32; 3]; M] {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_loadu_ps, _mm256_setzero_ps};
    let whole = a[0].len() / 8 * 8;
    let mut sums = [[_mm256_setzero_ps(); 3]; M];
    for at in (0..whole).step_by(8) {
        // SAFETY: `at + 8 <= whole <= a[0].len()`, and the caller guarantees that every row has that same length.
        let load = |row: &[f32]| unsafe { _mm256_loadu_ps(row.as_ptr().add(at)) };
        let right = [load(b[0]), load(b[1]), load(b[2])];
        for (sums, a) in sums.iter_mut().zip(a) {
            let left = load(a);
            for (sum, right) in sums.iter_mut().zip(right) {
                *sum = _mm256_fmadd_ps(left, right, *sum);
            }
        }
    }
    let mut out = [[0.0; 3]; M];
    for ((out, sums), a) in out.iter_mut().zip(sums).zip(a) {
        for ((out, sum), b) in out.iter_mut().zip(sums).zip(b) {
            let s: [f32; 8] = bytemuck::cast(sum);
            *out = ((s[0] + s[4]) + (s[2] + s[6])) + ((s[1] + s[5]) + (s[3] + s[7])) + dot(&a[whole..], &b[whole..]);
        }
    }
    out
}
