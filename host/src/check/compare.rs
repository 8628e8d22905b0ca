//! Compares a device's results with the reference backend's.

use super::data::decode;
use super::report::{Difference, Failure, FailureKind};
use crate::{Result, Tensor, Type};

/// How far a result may differ from the reference backend's. Both the overall and the per-element limit must hold.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    /// The limit on the normalized mean squared error (NMSE). It catches small errors spread over the whole result.
    overall: f64,
    /// The limit on one element's error, relative to its magnitude plus the result's RMS. It catches a single wrong
    /// element among millions.
    element: f64,
    /// A lower bound on that RMS. In a small result every sum may cancel by chance, while the rounding errors do not.
    floor: f64,
    /// Whether the elements of a row may come in any order.
    unordered: bool,
}

impl Tolerance {
    /// For operations that only move or select elements.
    pub const EXACT: Self = Self::new(0.0, 0.0);
    /// The same elements in each row, in any order.
    pub const UNORDERED: Self = Self { unordered: true, ..Self::EXACT };
    /// For arithmetic in F32.
    pub const ROUNDED: Self = Self::new(1e-7, 1e-3);
    /// Allows one rounding to F16, as in the stock CPU backend's GELU lookup table.
    pub const HALF: Self = Self::new(1e-6, 4e-3);
    /// Allows one rounding to BF16.
    const BRAIN: Self = Self::new(3e-5, 1e-2);
    /// For quantized outputs, where a value halfway between two levels may round either way.
    const QUANTIZED: Self = Self::new(1e-4, 0.3);
    /// For matmuls, where a backend may quantize the activations to 8 bits.
    pub const PRODUCT: Self = Self { floor: 0.4, ..Self::new(5e-4, 5e-2) };
    /// Like the matmul tolerance, but without a floor, because attention outputs are weighted means and so are smaller.
    pub const ATTENTION: Self = Self::new(5e-4, 8e-2);
    /// For several matmuls in sequence.
    pub const BLOCK: Self = Self::new(1e-3, 1e-1);

    const fn new(overall: f64, element: f64) -> Self {
        Self { overall, element, floor: 0.0, unordered: false }
    }

    /// Loosens the tolerance to the precision of the tensor's type. An exact tolerance stays exact.
    fn stored_as(self, tensor: &Tensor) -> Self {
        let storage = match tensor.ty() {
            _ if self.element == 0.0 => return self,
            Type::F32 | Type::I32 => return self,
            Type::F16 => Self::HALF,
            Type::BF16 => Self::BRAIN,
            _ => Self::QUANTIZED,
        };
        Self { overall: self.overall.max(storage.overall), element: self.element.max(storage.element), ..self }
    }
}

/// Reads a tensor's elements as `f32` in logical order, whatever its type and strides.
pub fn read_values(tensor: &Tensor) -> Result<Vec<f32>> {
    let (info, mut bytes) = (tensor.type_info(), vec![0; tensor.bytes()]);
    tensor.read_bytes(0, &mut bytes)?;
    if !tensor.is_contiguous() {
        bytes = tensor.block_offsets().flat_map(|offset| &bytes[offset..][..info.block_bytes()]).copied().collect();
    }
    Ok(decode(info, &bytes))
}

pub fn compare(tensor: &Tensor, expected: &[f32], tolerance: Tolerance) -> Result<(), Failure> {
    let (mut expected, mut actual) = (expected.to_vec(), read_values(tensor)?);
    let tolerance = tolerance.stored_as(tensor);
    if tolerance.unordered {
        let rows = expected.chunks_mut(tensor.shape()[0]).chain(actual.chunks_mut(tensor.shape()[0]));
        rows.for_each(|row| row.sort_by(f32::total_cmp));
    }
    let Some(mismatch) = measure(&expected, &actual, tolerance) else { return Ok(()) };
    let Mismatch { measure, error, limit, first, count } = mismatch;
    let mut rest = first;
    let position = tensor.shape().map(|extent| {
        let index = rest % extent;
        rest /= extent;
        index
    });
    let message = format!("{tensor:?} differs from the reference in {count} of {} elements", expected.len());
    let (expected, actual) = (expected[first].into(), actual[first].into());
    let difference = Difference { measure: measure.into(), error, limit, position, expected, actual };
    Err(Failure { difference: Some(Box::new(difference)), ..Failure::new(FailureKind::WrongResult, message) })
}

#[derive(Debug, PartialEq)]
struct Mismatch {
    measure: &'static str,
    error: f64,
    limit: f64,
    first: usize,
    count: usize,
}

fn measure(expected: &[f32], actual: &[f32], tolerance: Tolerance) -> Option<Mismatch> {
    let finite = expected.iter().filter(|value| value.is_finite());
    let power = finite.map(|&value| f64::from(value).powi(2)).sum::<f64>() / expected.len() as f64;
    let typical = power.sqrt().max(tolerance.floor).max(f64::MIN_POSITIVE.sqrt());
    let errors = || {
        expected.iter().zip(actual).map(|(&expected, &actual)| match (f64::from(expected), f64::from(actual)) {
            (expected, actual) if expected == actual || (expected.is_nan() && actual.is_nan()) => (0.0, 0.0),
            (expected, actual) if !(expected - actual).is_finite() => (f64::INFINITY, f64::INFINITY),
            (expected, actual) => ((expected - actual).abs(), (expected - actual).abs() / (expected.abs() + typical)),
        })
    };
    let (squares, worst) = errors().fold((0.0, 0.0), |(sum, worst), (gap, share)| (sum + gap * gap, share.max(worst)));
    let overall = squares / (typical * typical * expected.len() as f64);
    let (measure, error, limit, outliers): (_, _, _, Vec<bool>) = if worst > tolerance.element {
        ("element error", worst, tolerance.element, errors().map(|(_, share)| share > tolerance.element).collect())
    } else if overall > tolerance.overall {
        let usual = tolerance.overall.sqrt() * typical;
        ("NMSE", overall, tolerance.overall, errors().map(|(gap, _)| gap > usual).collect())
    } else {
        return None;
    };
    let first = outliers.iter().position(|&outlier| outlier).unwrap_or(0);
    Some(Mismatch { measure, error, limit, first, count: outliers.iter().filter(|&&outlier| outlier).count() })
}

/// Fails unless the two byte slices are equal. `what` describes them in the failure message.
pub fn same_bytes(what: &str, expected: &[u8], actual: &[u8]) -> Result<(), Failure> {
    if expected == actual {
        return Ok(());
    }
    let differs = |index: &usize| expected[*index] != actual[*index];
    let (first, count) = ((0..expected.len()).find(differs).unwrap_or(0), (0..expected.len()).filter(differs).count());
    let message = format!(
        "{what}: {count} of {} bytes differ, where none may. The first, at offset {first}, is {:#04x} and not {:#04x}",
        expected.len(),
        actual[first],
        expected[first]
    );
    Err(Failure::new(FailureKind::WrongBytes, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_element_shows_among_a_million() {
        let (expected, mut actual) = (vec![1.0; 1 << 20], vec![1.0; 1 << 20]);
        actual[777] = 1.2;
        let mismatch = measure(&expected, &actual, Tolerance::PRODUCT).unwrap();
        assert_eq!((mismatch.measure, mismatch.first, mismatch.count), ("element error", 777, 1));
    }

    #[test]
    fn a_small_error_everywhere_shows() {
        assert_eq!(measure(&[1.0; 8], &[1.03; 8], Tolerance::PRODUCT).unwrap().measure, "NMSE");
        assert_eq!(measure(&[1.0; 8], &[1.01; 8], Tolerance::PRODUCT), None);
    }

    #[test]
    fn values_that_are_not_finite_must_match() {
        let odd = [f32::NAN, f32::NEG_INFINITY, 0.0];
        assert_eq!(measure(&odd, &odd, Tolerance::EXACT), None);
        for (expected, actual) in [(1.0, f32::NAN), (f32::NAN, 1.0), (f32::INFINITY, f32::MAX), (0.0, 1e-30)] {
            assert!(measure(&[expected], &[actual], Tolerance::ROUNDED).is_some(), "{expected} and {actual}");
        }
    }
}
