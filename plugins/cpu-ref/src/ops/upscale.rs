//! Image resizing. Every filter is separable, so its weights are computed for each dimension alone.

use super::undefined;
use crate::job::Job;
use ggml_plugin_sdk::Result;
use ggml_plugin_sdk::op::{ScaleMode, Upscale};

/// The source indices along one dimension that contribute to an output element, each with its weight.
type Taps = Vec<(usize, f64)>;

pub fn upscale<'g>(job: Job<'_, 'g>, Upscale { x, mode, align_corners }: Upscale<'g>) -> Result<()> {
    let (out, [x]) = job.open_dense([x])?;
    let samples = |dim: usize, mode| {
        let axis = Axis::new(x.shape[dim], out.shape()[dim], align_corners && dim < 2);
        (0..out.shape()[dim]).map(|index| axis.taps(mode, index)).collect::<Result<Vec<_>>>()
    };
    let (across, down) = (samples(0, mode)?, samples(1, mode)?);
    let (planes, volumes) = (samples(2, ScaleMode::Nearest)?, samples(3, ScaleMode::Nearest)?);
    out.fill(8, |[column, row, plane, volume]| {
        let along = |row| x.row([row, planes[plane][0].0, volumes[volume][0].0]);
        let sample = |row: &[f64]| across[column].iter().map(|&(column, weight)| row[column] * weight).sum::<f64>();
        down[row].iter().map(|&(row, weight)| sample(along(row)) * weight).sum()
    })
}

/// The resampling along one dimension. Coordinates are F32, as in ggml, since their rounding decides which source
/// element is taken.
struct Axis {
    length: usize,
    factor: f32,
    /// The offset from an element's index to its centre: 0.5, or 0 with `align_corners`.
    centre: f32,
}

impl Axis {
    fn new(length: usize, scaled: usize, align_corners: bool) -> Self {
        let ends = usize::from(align_corners && length > 1 && scaled > 1);
        let factor = (scaled - ends) as f32 / (length - ends) as f32;
        Self { length, factor, centre: if align_corners { 0.0 } else { 0.5 } }
    }

    fn taps(&self, mode: ScaleMode, index: usize) -> Result<Taps> {
        let place = (index as f32 + self.centre) / self.factor;
        Ok(match mode {
            ScaleMode::Nearest => vec![(self.clamp((index as f32 / self.factor) as isize), 1.0)],
            ScaleMode::Bilinear => self.neighbours(place, 1, triangle),
            ScaleMode::Bicubic => self.neighbours(place, 2, cubic),
            ScaleMode::BilinearAntialiased => self.widened_triangle(place),
            _ => return Err(undefined(mode)),
        })
    }

    fn clamp(&self, index: isize) -> usize {
        index.clamp(0, self.length as isize - 1) as usize
    }

    /// Taps for the `reach` elements on either side of `place`, weighted by their distance from it.
    fn neighbours(&self, place: f32, reach: isize, weight: fn(f64) -> f64) -> Taps {
        let place = f64::from(place - self.centre);
        let below = place.floor() as isize;
        let tap = |index: isize| (self.clamp(index), weight((index as f64 - place).abs()));
        (below + 1 - reach..=below + reach).map(tap).collect()
    }

    /// Taps for antialiased bilinear filtering: a triangle filter that widens by the downscaling factor.
    fn widened_triangle(&self, place: f32) -> Taps {
        let reach = self.factor.recip().max(1.0);
        let [first, end] = [-reach, reach].map(|side| ((place + side + self.centre) as usize).min(self.length));
        let weight = |index: usize| triangle((index as f64 + f64::from(self.centre - place)).abs() / f64::from(reach));
        let total: f64 = (first..end).map(weight).sum();
        (first..end).filter(|&index| weight(index) > 0.0).map(|index| (index, weight(index) / total)).collect()
    }
}

fn triangle(distance: f64) -> f64 {
    (1.0 - distance).max(0.0)
}

/// Keys's cubic convolution kernel, for distances up to 2.
fn cubic(distance: f64) -> f64 {
    const A: f64 = -0.75;
    let past_one = distance - 1.0;
    if past_one <= 0.0 {
        past_one * ((A + 2.0) * distance * distance - distance - 1.0)
    } else {
        A * past_one * (distance - 2.0).powi(2)
    }
}
