//! f64 arithmetic that several families of operations share.

/// A dot product keeps this many partial sums, so that the compiler can vectorize it without reordering additions.
const LANES: usize = 8;

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    let ((a_runs, a_rest), (b_runs, b_rest)) = (a.as_chunks::<LANES>(), b.as_chunks::<LANES>());
    let mut sums = [0.0; LANES];
    for (a, b) in a_runs.iter().zip(b_runs) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sum(&sums) + a_rest.iter().zip(b_rest).map(|(a, b)| a * b).sum::<f64>()
}

pub fn sum(values: &[f64]) -> f64 {
    values.iter().sum()
}

pub fn mean(values: &[f64]) -> f64 {
    sum(values) / values.len() as f64
}

pub fn max(values: &[f64]) -> f64 {
    values.iter().copied().fold(f64::NEG_INFINITY, f64::max)
}

pub fn scale(values: &mut [f64], factor: f64) {
    values.iter_mut().for_each(|value| *value *= factor);
}

/// `sums += factor * values`
pub fn add_scaled(sums: &mut [f64], factor: f64, values: &[f64]) {
    assert_eq!(sums.len(), values.len());
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += factor * value);
}

pub fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

/// `ln(1 + e^x)`, in a form that cannot overflow.
pub fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

/// Softmax in place. `sink` is an extra logit that counts in the denominator but has no output. If every logit is -∞,
/// the result is all zeros.
pub fn soft_max(logits: &mut [f64], sink: Option<f64>) {
    let sink = sink.unwrap_or(f64::NEG_INFINITY);
    let largest = max(logits).max(sink);
    let weight = |logit: f64| if logit == f64::NEG_INFINITY { 0.0 } else { (logit - largest).exp() };
    logits.iter_mut().for_each(|logit| *logit = weight(*logit));
    let total = sum(logits) + weight(sink);
    if total != 0.0 {
        scale(logits, total.recip());
    }
}
