//! Reads and writes tensor rows of any type as f64, and checks indices that are read from tensors.

use ggml_plugin_sdk::half::f16;
use ggml_plugin_sdk::{Error, Geometry, Result, Type, View, ViewMut};

/// The position of a row along dimensions 1 to 3.
pub type Row = [usize; 3];

fn is_plain(ty: Type) -> bool {
    matches!(ty, Type::F32 | Type::F16 | Type::BF16 | Type::F64 | Type::I8 | Type::I16 | Type::I32 | Type::I64)
}

pub fn is_readable(tensor: &Geometry) -> bool {
    is_plain(tensor.ty()) || tensor.type_info().can_decode()
}

pub fn is_writable(tensor: &Geometry) -> bool {
    is_plain(tensor.ty()) || tensor.type_info().can_encode()
}

/// Checks that an index read from a tensor is in `0..length`.
pub fn index_below(index: i64, length: usize) -> Result<usize> {
    let valid = usize::try_from(index).ok().filter(|&index| index < length);
    valid.ok_or_else(|| Error::Failed(format!("index {index} is outside 0..{length}")))
}

/// Like [`index_below`], but -1 gives `None`.
pub fn optional_index_below(index: i64, length: usize) -> Result<Option<usize>> {
    (index != -1).then(|| index_below(index, length)).transpose()
}

pub trait Read {
    /// Decodes a row into `values`, which must be as long as the row.
    fn read(&self, row: Row, values: &mut [f64]);

    /// Decodes a row into a new vector.
    fn values(&self, row: Row) -> Vec<f64>;

    /// An element of an I32 or I64 tensor.
    fn integer(&self, index: [usize; 4]) -> i64;
}

impl Read for View<'_> {
    fn read(&self, row @ [i, j, k]: Row, values: &mut [f64]) {
        let columns = values.iter_mut().enumerate();
        match self.ty() {
            // F64, I32 and I64 would lose precision if they were converted through f32.
            Type::F64 => columns.for_each(|(column, value)| *value = self.get([column, i, j, k])),
            Type::I32 | Type::I64 => {
                columns.for_each(|(column, value)| *value = self.integer([column, i, j, k]) as f64)
            }
            Type::F32 if self.has_contiguous_rows() => widen(self.row(row), values),
            _ => {
                let mut floats = vec![0.0; values.len()];
                self.read_row(row, &mut floats);
                widen(&floats, values);
            }
        }
    }

    fn values(&self, row: Row) -> Vec<f64> {
        let mut values = vec![0.0; self.shape()[0]];
        self.read(row, &mut values);
        values
    }

    fn integer(&self, index: [usize; 4]) -> i64 {
        if self.ty() == Type::I64 { self.get(index) } else { self.get::<i32>(index).into() }
    }
}

fn widen(floats: &[f32], values: &mut [f64]) {
    values.iter_mut().zip(floats).for_each(|(value, &float)| *value = float.into());
}

pub trait Write {
    /// Converts `values` to the tensor's type and stores them as a row. Integer types truncate and saturate.
    fn write(&mut self, row: Row, values: &[f64]);
}

impl Write for ViewMut<'_> {
    fn write(&mut self, row @ [i, j, k]: Row, values: &[f64]) {
        let columns = values.iter().enumerate();
        match self.ty() {
            Type::F64 => columns.for_each(|(column, &value)| self.set([column, i, j, k], value)),
            Type::I32 => columns.for_each(|(column, &value)| self.set([column, i, j, k], value as i32)),
            Type::I64 => columns.for_each(|(column, &value)| self.set([column, i, j, k], value as i64)),
            Type::Q8_0 => self.write_packed_row(row, &encode_q8_0(values)),
            _ => self.write_row(row, &values.iter().map(|&value| value as f32).collect::<Vec<_>>()),
        }
    }
}

/// Quantizes to Q8_0 with ties rounded to even, as the stock AVX CPU backends do.
///
/// The quantizer in ggml's core library breaks ties differently. Neither is more accurate, but F16 and BF16 sources
/// produce many ties, and upstream's `test-backend-ops` tolerates only the stock CPU's choice.
fn encode_q8_0(values: &[f64]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for block in values.as_chunks::<32>().0 {
        let block = block.map(|value| value as f32);
        let largest = block.iter().fold(0f32, |largest, value| largest.max(value.abs()));
        let steps_per_unit = if largest == 0.0 { 0.0 } else { 127.0 / largest };
        bytes.extend(f16::from_f32(largest / 127.0).to_ne_bytes());
        bytes.extend(block.map(|value| (value * steps_per_unit).round_ties_even() as i8 as u8));
    }
    bytes
}
