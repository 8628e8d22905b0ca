//! Convolutions and their helpers.

use crate::job::Job;
use ggml_plugin_sdk::Result;
use ggml_plugin_sdk::op::{Im2Col, Window};

pub fn im2col<'g>(job: Job<'_, 'g>, Im2Col { image, across, down }: Im2Col<'g>) -> Result<()> {
    let (out, [mut image]) = job.open_dense([image])?;
    if down.is_none() {
        image.shape = [image.shape[0], 1, image.shape[1], image.shape[2]];
    }
    let [width, height, ..] = image.shape;
    out.fill(4, |[tap, x, j, k]| {
        let (window, y, batch) = down.map_or((Window::POINT, 0, j), |down| (down, j, k));
        let channel = tap / across.size / window.size;
        match (across.source(x, tap % across.size, width), window.source(y, tap / across.size % window.size, height)) {
            (Some(x), Some(y)) => image[[x, y, channel, batch]],
            _ => 0.0,
        }
    })
}
