//! Dot products of several matrix rows with one vector, vectorized without changing the order of any sum.

use crate::values::{Read, Row};
use ggml_plugin_sdk::View;

/// Rows in a band. Their f64 sums fill half of the 16 SSE2 registers of baseline x86-64.
pub const BAND: usize = 16;

/// Up to [`BAND`] rows, decoded and transposed, so that one vector operation advances the dot products of several rows.
pub struct Band {
    columns: Vec<[f64; BAND]>,
}

impl Band {
    /// Decodes at most [`BAND`] rows of a tensor, and pads the band with rows of zeros.
    pub fn decode(view: &View<'_>, rows: impl Iterator<Item = Row>) -> Self {
        let length = view.shape()[0];
        let mut decoded = vec![0.0; BAND * length];
        rows.enumerate().for_each(|(lane, row)| view.read(row, &mut decoded[lane * length..][..length]));
        let column = |column| std::array::from_fn(|lane| decoded[lane * length + column]);
        Self { columns: (0..length).map(column).collect() }
    }

    /// The dot product of each row with `input`, summed from first element to last.
    pub fn dots(&self, input: &[f64]) -> [f64; BAND] {
        let mut sums = [0.0; BAND];
        for (column, value) in self.columns.iter().zip(input) {
            sums.iter_mut().zip(column).for_each(|(sum, element)| *sum += element * value);
        }
        sums
    }
}
