//! The matrix product in f32, with both operands stored as rows along the summed dimension.

use std::ops::Range;

/// Rows of the second operand that are unpacked at once: few enough to stay in the cache.
const PANEL: usize = 48;

/// Gives the `m` by `n` products of the rows of `a` with the rows that `panel` unpacks.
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

fn strip<const M: usize>(a: &[f32], b: &[f32], k: usize, out: &mut [f32], n: usize) {
    let a: [&[f32]; M] = std::array::from_fn(|row| &a[row * k..][..k]);
    for (group, b) in b.chunks(3 * k).enumerate() {
        let columns = b.len() / k;
        // A short group repeats its last row, and drops those sums.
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
        // SAFETY: the processor has the features, and `strip` cuts all rows to one length.
        return unsafe { tile_avx2(a, b) };
    }
    a.map(|a| b.map(|b| dot(a, b)))
}

/// Four by three sums and their operands fill AVX2's sixteen registers.
///
/// # Safety
/// All rows have the same length.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,fma")]
unsafe fn tile_avx2<const M: usize>(a: [&[f32]; M], b: [&[f32]; 3]) -> [[f32; 3]; M] {
    use std::arch::x86_64::{_mm256_fmadd_ps, _mm256_loadu_ps, _mm256_setzero_ps};
    let whole = a[0].len() / 8 * 8;
    let mut sums = [[_mm256_setzero_ps(); 3]; M];
    for at in (0..whole).step_by(8) {
        // SAFETY: every row has eight elements from `at` on.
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
