//! Convolutions, transposed convolutions, im2col and col2im.

use crate::dense::Dense;
use crate::job::Job;
use crate::math::{add_scaled, dot};
use crate::sliding::Sliding;
use crate::values::Write;
use ggml_plugin_sdk::op::{Conv2d, ConvTranspose, Im2Col, Volumes, Window};
use ggml_plugin_sdk::{Result, Tensor};

/// Copies the elements under the window at one position of one image into `patch`, channel by channel. `patch` must
/// start as zeros, which remain as the padding.
fn extract_patch(sliding: &Sliding, images: &Dense, image: usize, position: usize, patch: &mut [f64]) {
    let taps: Vec<_> = sliding.taps(position).collect();
    let channels = patch.len() / sliding.tap_count().max(1);
    for (channel, patch) in patch.chunks_mut(sliding.tap_count().max(1)).enumerate() {
        let plane = sliding.plane(&images.values, image * channels + channel);
        taps.iter().for_each(|&(tap, element)| patch[tap] = plane[element]);
    }
}

/// im2col: writes one row with the patch for each position in each image.
fn extract_patches<'g>(job: Job<'_, 'g>, images: Tensor<'g>, sliding: &Sliding) -> Result<()> {
    let (out, [images]) = job.open_dense([images])?;
    let positions = sliding.position_count();
    out.fill_chunks(out.shape()[0], 2, |row, patch| {
        extract_patch(sliding, &images, row / positions, row % positions, patch)
    })
}

pub fn im2col<'g>(job: Job<'_, 'g>, Im2Col { image, across, down }: Im2Col<'g>) -> Result<()> {
    let sliding = Sliding::flat(across, down, &job.output.shape()[1..], &image.shape());
    extract_patches(job, image, &sliding)
}

pub fn im2col_3d<'g>(job: Job<'_, 'g>, Volumes { x, channels, windows }: Volumes<'g>) -> Result<()> {
    let ([_, across, down, layers], batch) = (job.output.shape(), x.shape()[3] / channels);
    extract_patches(job, x, &Sliding::new(windows, &[across, down, layers / batch], &x.shape()))
}

pub fn col2im<'g>(job: Job<'_, 'g>, patches: Tensor<'g>, across: Window, down: Option<Window>) -> Result<()> {
    let (out, [patches]) = job.open_dense([patches])?;
    let sliding = Sliding::flat(across, down, &patches.shape[1..], &out.shape());
    let (taps, channels) = (sliding.tap_count(), out.shape()[if down.is_some() { 2 } else { 1 }]);
    out.fill_chunks(sliding.plane_len(), taps, |number, plane| {
        let (first_row, channel) = (number / channels * sliding.position_count(), number % channels);
        sliding
            .scatter(plane, |position, tap| patches.values[((first_row + position) * channels + channel) * taps + tap]);
    })
}

/// Each element of the result is the dot product of a patch with the kernel of an output channel.
fn convolve<'g>(
    job: Job<'_, 'g>,
    kernels: Tensor<'g>,
    images: Tensor<'g>,
    sliding: &Sliding,
    outputs: usize,
) -> Result<()> {
    let (out, [kernels, images]) = job.open_dense([kernels, images])?;
    let (width, patch_len) = (out.shape()[0], kernels.values.len() / outputs);
    let rows_per_plane = sliding.position_count() / width;
    // Each task computes one output row for all channels, so that each patch is extracted only once.
    out.threads.run(out.row_count() / outputs, width * kernels.values.len(), |task| {
        let (image, row) = (task / rows_per_plane, task % rows_per_plane);
        let mut patches = Dense::zeros([patch_len, width, 1, 1])?;
        (0..width).for_each(|x| extract_patch(sliding, &images, image, row * width + x, patches.row_mut([x, 0, 0])));
        for channel in 0..outputs {
            let kernel = &kernels.values[channel * patch_len..][..patch_len];
            let values: Vec<_> = (0..width).map(|x| dot(patches.row([x, 0, 0]), kernel)).collect();
            out.lock().write(out.row_index((image * outputs + channel) * rows_per_plane + row), &values);
        }
        Ok(())
    })
}

pub fn conv_2d<'g>(job: Job<'_, 'g>, Conv2d { kernel, image, windows, depthwise }: Conv2d<'g>) -> Result<()> {
    let (sliding, outputs) = (Sliding::new(windows, &job.output.shape(), &image.shape()), kernel.shape()[3]);
    if !depthwise {
        return convolve(job, kernel, image, &sliding, outputs);
    }
    let (out, [kernels, images]) = job.open_dense([kernel, image])?;
    out.fill_chunks(sliding.position_count(), sliding.tap_count(), |number, values| {
        let plane = sliding.plane(&images.values, number);
        let kernel = &kernels.values[number % outputs * sliding.tap_count()..];
        for (position, value) in values.iter_mut().enumerate() {
            *value = sliding.taps(position).map(|(tap, element)| kernel[tap] * plane[element]).sum();
        }
    })
}

pub fn conv_3d<'g>(job: Job<'_, 'g>, kernel: Tensor<'g>, Volumes { x, channels, windows }: Volumes<'g>) -> Result<()> {
    let sliding = Sliding::new(windows, &job.output.shape(), &x.shape());
    convolve(job, kernel, x, &sliding, kernel.shape()[3] / channels)
}

pub fn conv_transpose<'g>(
    job: Job<'_, 'g>,
    ConvTranspose { kernel, x, across, down }: ConvTranspose<'g>,
) -> Result<()> {
    let (out, [kernel, x]) = job.open_dense([kernel, x])?;
    let (sliding, channel_dim) =
        (Sliding::flat(across, down, &x.shape, &out.shape()), if down.is_some() { 2 } else { 1 });
    let (channels, outputs) = (x.shape[channel_dim], out.shape()[channel_dim]);
    let (taps, positions) = (sliding.tap_count(), sliding.position_count());
    out.fill_chunks(sliding.plane_len(), channels * taps, |number, plane| {
        let (image, output) = (number / outputs, number % outputs);
        // What each tap adds at each position, summed over the channels.
        let mut sums = vec![vec![0.0; positions]; taps];
        for channel in 0..channels {
            let input = &x.values[(image * channels + channel) * positions..][..positions];
            let weights = &kernel.values[(channel * outputs + output) * taps..];
            sums.iter_mut().zip(weights).for_each(|(sums, &weight)| add_scaled(sums, weight, input));
        }
        sliding.scatter(plane, |position, tap| sums[tap][position]);
    })
}
