//! Operations that copy or rearrange elements, possibly converting their type.

use super::{elementwise, window};
use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::op::{Im2Col, Insert, Pad, Volumes, Window};
use ggml_plugin_sdk::{Tensor, Type};

/// The quantized types that shaders can write.
pub const QUANTIZED_RESULTS: [Type; 6] = [Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::Q8_0, Type::IQ4_NL];
const BEFORE: [&str; 4] = ["before0", "before1", "before2", "before3"];

/// A kernel that fetches each element of `out` from `a`. `mode` selects the index mapping in `gather.wgsl`.
fn gather(mode: &'static str, a: Operand, out: Operand) -> Option<Kernel> {
    let same_type = a.ty() == out.ty() && !a.format.is_quantized() && a.format.block_bytes <= 4;
    let converts = |operand: Operand| operand.format.is_float() || operand.ty() == Type::I32;
    (same_type || converts(a) && converts(out)).then(|| {
        Kernel::for_each("gather", out.len())
            .set("mode", mode)
            .set("same_type", same_type)
            .read("a", a)
            .write("out", out)
    })
}

/// A kernel that copies whole rows. It iterates over the rows of `a` with `scatter` (SET_ROWS), and otherwise over the
/// rows of `out`.
fn rows(a: Operand, out: Operand, scatter: bool) -> Option<Kernel> {
    let span = match out.ty() {
        Type::I32 if a.ty() == Type::I32 => 1,
        _ if out.format.is_float() => a.decodable().map(|_| 8)?,
        ty if QUANTIZED_RESULTS.contains(&ty) => a.floats().and(out.decodable()).map(|_| 32)?,
        _ => return None,
    };
    let items = a.shape[0].div_ceil(span) * if scatter { a.row_count() } else { out.row_count() };
    Some(Kernel::for_each("rows", items).set("scatter", scatter).read("a", a).write("out", out))
}

pub fn copy<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, mut out: Operand) -> Option<()> {
    let mut x = lowering.operand(x)?;
    let quantized = x.format.is_quantized() || out.format.is_quantized();
    if quantized && x.ty() == out.ty() {
        return lowering.run(gather("copy", x.as_integers()?, out.as_integers()?)?);
    }
    // A contiguous side can be reshaped to match the other side, which allows a vectorized row copy.
    if out == out.reshaped(out.shape) && x.shape[0].is_multiple_of(out.format.block_len) {
        out = out.reshaped(x.shape);
    } else if x == x.reshaped(x.shape) && out.shape[0].is_multiple_of(x.format.block_len) {
        x = x.reshaped(out.shape);
    }
    if x.shape == out.shape && (quantized || x.is_aligned() && out.is_aligned()) {
        return lowering.run(rows(x, out, false)?);
    }
    lowering.run(gather("copy", x, out)?)
}

pub fn get_rows<'g>(
    lowering: &mut Lowering<'_, 'g>,
    table: Tensor<'g>,
    indices: Tensor<'g>,
    out: Operand,
) -> Option<()> {
    let (table, indices) = (lowering.operand(table)?, lowering.operand(indices)?);
    lowering.run(rows(table, out, false)?.read_indices("indices", indices))
}

/// GET_ROWS into scratch memory, for a table of one plane.
pub fn rows_to_scratch(lowering: &mut Lowering<'_, '_>, table: Operand, indices: Operand) -> Option<Operand> {
    let chosen = lowering.scratch(Type::F32, [table.shape[0], indices.len(), 1, 1])?;
    lowering.run(rows(table, chosen, false)?.read_indices("indices", indices)).map(|()| chosen)
}

pub fn set_rows<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, indices: Tensor<'g>, out: Operand) -> Option<()> {
    let (x, indices) = (lowering.operand(x)?, lowering.operand(indices)?);
    lowering.run(rows(x, out, true)?.read_indices("indices", indices))
}

pub fn repeat<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, out: Operand) -> Option<()> {
    let x = lowering.operand(x)?;
    lowering.run(gather("repeat", x, out)?)
}

pub fn concat<'g>(lowering: &mut Lowering<'_, 'g>, a: Tensor<'g>, b: Tensor<'g>, out: Operand) -> Option<()> {
    if a.ty() != out.ty() || b.ty() != out.ty() {
        return None;
    }
    if a.is_empty() || b.is_empty() {
        return copy(lowering, if a.is_empty() { b } else { a }, out);
    }
    let movable = |x: Operand| if x.format.block_bytes > 4 { x.as_integers() } else { Some(x) };
    let (a, b) = (movable(lowering.operand(a)?)?, movable(lowering.operand(b)?)?);
    lowering.run(gather("concat", a, movable(out)?)?.read("b", b))
}

pub fn pad<'g>(lowering: &mut Lowering<'_, 'g>, pad: Pad<'g>, out: Operand) -> Option<()> {
    let kernel = gather(if pad.circular { "wrap" } else { "pad" }, lowering.operand(pad.x)?, out)?;
    lowering.run(kernel.words(BEFORE, pad.before))
}

pub fn pad_reflect<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, before: usize, out: Operand) -> Option<()> {
    let kernel = gather("reflect", lowering.operand(x)?, out)?;
    lowering.run(kernel.word(BEFORE[0], before))
}

pub fn roll<'g>(lowering: &mut Lowering<'_, 'g>, x: Tensor<'g>, shifts: [isize; 4], out: Operand) -> Option<()> {
    let before = std::array::from_fn(|dim| shifts[dim].rem_euclid(out.shape[dim].cast_signed()).cast_unsigned());
    let kernel = gather("wrap", lowering.operand(x)?, out)?;
    lowering.run(kernel.words(BEFORE, before))
}

pub fn insert<'g>(lowering: &mut Lowering<'_, 'g>, insert: Insert<'g>, out: Operand) -> Option<()> {
    let (base, part) = (lowering.operand(insert.base)?, lowering.operand(insert.part)?);
    if base != out {
        // Decline if `part` overlaps the result, since copying `base` would overwrite it.
        lowering.run(gather("copy", base, out).filter(|_| !part.overlaps(&out))?)?;
    }
    let ([rows, planes, volumes], bytes) = (insert.strides, out.format.block_bytes);
    let strides = [1, rows, planes, volumes].map(|elements| elements * bytes);
    let place = Operand { offset: out.offset + insert.offset * bytes, shape: part.shape, strides, ..out };
    match insert.accumulate {
        true => elementwise::combine(lowering, "x + y", place, part, place),
        false => lowering.run(gather("copy", part, place)?),
    }
}

pub fn im2col<'g>(lowering: &mut Lowering<'_, 'g>, patches: Im2Col<'g>, mut out: Operand) -> Option<()> {
    let mut image = lowering.operand(patches.image)?;
    if patches.down.is_none() {
        (image, out) = (window::with_height_of_one(image), out.permuted([0, 1, 3, 2]));
    }
    let windows = [patches.across, patches.down.unwrap_or(Window::POINT)];
    lowering.run(window::with_windows(gather("im2col", image, out)?, &windows))
}

pub fn im2col_3d<'g>(lowering: &mut Lowering<'_, 'g>, volumes: Volumes<'g>, out: Operand) -> Option<()> {
    let x = lowering.operand(volumes.x)?;
    let layers = out.shape[3].checked_div(x.shape[3] / volumes.channels)?;
    let kernel = window::with_windows(gather("im2col_3d", x, out)?, &volumes.windows);
    lowering.run(kernel.words(["layers", "channels"], [layers, volumes.channels]))
}
