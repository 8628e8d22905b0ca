//! Convolutions over all channels, and transposed convolutions.

use super::window::{self, with_windows};
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{Conv2d, ConvTranspose, Volumes, Window};

/// The operands and sizes of `convolution.wgsl`.
struct Convolution {
    taps: Operand,
    x: Operand,
    out: Operand,
    windows: [Window; 3],
    /// How many positions the kernel takes along the width, the height and the depth, and then the batch size.
    positions: [usize; 4],
    channels: usize,
    outputs: usize,
    /// 1, except in a transposed convolution.
    phases: usize,
}

impl Convolution {
    fn planar(taps: Operand, x: Operand, [across, down]: [Window; 2], out: Operand) -> Self {
        let [width, height, outputs, batch] = out.shape;
        let (windows, positions) = ([across, down, Window::POINT], [width, height, 1, batch]);
        Self { taps, x, out, windows, positions, channels: x.shape[2], outputs, phases: 1 }
    }

    fn kernel(&self) -> Option<Kernel> {
        let ([across, down, deep, _], positions) = (self.positions, self.positions.iter().product::<usize>());
        let groups = positions.div_ceil(128) * self.outputs.div_ceil(64) * self.phases;
        let taps = self.windows.iter().map(|window| window.size).product();
        let kernel = with_windows(Kernel::new("convolution", 256, groups), &self.windows)
            .multiply_adds([groups, 128 * 64, taps, self.channels])
            .words(["positions", "positions_x", "positions_y", "positions_z"], [positions, across, down, deep])
            .words(["channels", "outputs"], [self.channels, self.outputs]);
        Some(kernel.read("w", self.taps.floats()?).read("x", self.x.floats()?).write("out", self.out.floats()?))
    }
}

pub fn conv_2d<'g>(lowering: &mut Lowering<'_, 'g>, convolution: Conv2d<'g>, out: Operand) -> Option<()> {
    let (taps, image) = (lowering.operand(convolution.kernel)?, lowering.operand(convolution.image)?);
    if convolution.depthwise {
        return window::depthwise(lowering, image, taps, convolution.windows, out);
    }
    lowering.run(Convolution::planar(taps, image, convolution.windows, out).kernel()?)
}

pub fn conv_3d<'g>(
    lowering: &mut Lowering<'_, 'g>,
    taps: Tensor<'g>,
    volumes: Volumes<'g>,
    out: Operand,
) -> Option<()> {
    let (taps, x) = (lowering.operand(taps)?, lowering.operand(volumes.x)?);
    let (Volumes { channels, windows, .. }, [width, height, depth, all_outputs]) = (volumes, out.shape);
    let outputs = taps.shape[3] / channels;
    let positions = [width, height, depth, all_outputs / outputs];
    let convolution = Convolution { taps, x, out, windows, positions, channels, outputs, phases: 1 };
    lowering.run(convolution.kernel()?.set("volumes", true))
}

pub fn transposed<'g>(lowering: &mut Lowering<'_, 'g>, convolution: ConvTranspose<'g>, mut out: Operand) -> Option<()> {
    let (mut taps, mut x) = (lowering.operand(convolution.kernel)?, lowering.operand(convolution.x)?);
    if convolution.down.is_none() {
        [taps, x, out] = [taps, x, out].map(window::with_height_of_one);
    }
    let windows = [convolution.across, convolution.down.unwrap_or(Window::POINT)];
    windows.iter().all(|window| (window.padding, window.dilation) == (0, 1)).then_some(())?;
    let [across, down] = windows.map(|window| Window { size: window.size.div_ceil(window.stride), ..window });
    let convolution = Convolution {
        positions: [out.shape[0].div_ceil(across.stride), out.shape[1].div_ceil(down.stride), 1, out.shape[3]],
        phases: across.stride * down.stride,
        ..Convolution::planar(taps.permuted([0, 1, 3, 2]), x, [across, down], out)
    };
    lowering.run(convolution.kernel()?.set("transposed", true))
}
