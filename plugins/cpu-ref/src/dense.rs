//! A whole tensor decoded to f64, for kernels that read elements repeatedly or in arbitrary order.

use crate::values::{Read, Row};
use ggml_plugin_sdk::{Error, Result, View};
use std::ops::{Index, IndexMut, Range};

/// A contiguous f64 tensor, indexed as in ggml with the innermost dimension first.
pub struct Dense {
    pub shape: [usize; 4],
    pub values: Vec<f64>,
}

impl Dense {
    pub fn zeros(shape: [usize; 4]) -> Result<Self> {
        let values = bytemuck::try_zeroed_vec(shape.iter().product());
        Ok(Self { shape, values: values.map_err(|()| Error::OutOfMemory(format!("an f64 copy of {shape:?}")))? })
    }

    pub fn read(view: &View<'_>) -> Result<Self> {
        let mut dense = Self::zeros(view.shape())?;
        view.rows().for_each(|row| view.read(row, dense.row_mut(row)));
        Ok(dense)
    }

    pub fn row(&self, row: Row) -> &[f64] {
        &self.values[self.range(row)]
    }

    pub fn row_mut(&mut self, row: Row) -> &mut [f64] {
        let range = self.range(row);
        &mut self.values[range]
    }

    #[inline]
    fn range(&self, [i, j, k]: Row) -> Range<usize> {
        let [width, rows, planes, _] = self.shape;
        let start = ((k * planes + j) * rows + i) * width;
        start..start + width
    }
}

impl Index<[usize; 4]> for Dense {
    type Output = f64;

    #[inline]
    fn index(&self, [column, row @ ..]: [usize; 4]) -> &f64 {
        &self.values[self.range(row).start + column]
    }
}

impl IndexMut<[usize; 4]> for Dense {
    #[inline]
    fn index_mut(&mut self, [column, row @ ..]: [usize; 4]) -> &mut f64 {
        let start = self.range(row).start;
        &mut self.values[start + column]
    }
}
