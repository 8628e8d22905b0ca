//! Several dot products at once.

use crate::values::{Read, Row};
use ggml_plugin_sdk::View;

/// Rows in a band. Their sums fill half of x86-64's baseline vector registers.
pub const BAND: usize = 16;

/// Some rows, decoded side by side, so that one step of all their sums is a vector operation.
pub struct Band {
    columns: Vec<[f64; BAND]>,
}

impl Band {
    /// At most [`BAND`] rows. Zeros stand in for the missing ones.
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
