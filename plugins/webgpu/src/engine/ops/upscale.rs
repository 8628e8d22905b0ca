//! Image resampling.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{ScaleMode, Upscale};

pub fn upscale<'g>(lowering: &mut Lowering<'_, 'g>, upscale: Upscale<'g>, out: Operand) -> Option<()> {
    let mode = match upscale.mode {
        ScaleMode::Nearest => "nearest",
        ScaleMode::Bilinear => "bilinear",
        ScaleMode::BilinearAntialiased => "antialiased",
        ScaleMode::Bicubic => "bicubic",
        _ => return None,
    };
    let x = lowering.floats(upscale.x)?;
    let mut kernel = Kernel::for_each("upscale", out.len()).set("mode", mode);
    for (dim, name) in ["factor0", "factor1", "factor2", "factor3"].into_iter().enumerate() {
        let (from, to) = (x.shape[dim], out.shape[dim]);
        // With aligned corners, the gaps between the elements are scaled, of which there is one fewer.
        let fewer = usize::from(upscale.align_corners && dim < 2 && from > 1 && to > 1);
        kernel = kernel.float(name, (to - fewer) as f32 / (from - fewer) as f32);
    }
    let centre = if upscale.align_corners { 0.0 } else { 0.5 };
    lowering.run(kernel.float("centre", centre).read("a", x).write("out", out.floats()?))
}
