//! The probe's F32 test cases: single nodes with known answers, from the early, middle and late parts of ggml's enum of
//! operations.
//!
//! A plugin from a release with other numbering mistakes an operation for a nearby one, so the operations next to the
//! common ones are tested too.

use super::release::{Drift, Numbering};
use crate::{Context, Glu, Result, Rope, RopeMode, SoftMax, Tensor, Unary};
use ggml_plugin_abi::Type;

const WIDTH: usize = 32;
const ROWS: usize = 4;
const EPSILON: f32 = 1e-5;
/// The row indices for GET_ROWS, and the positions for ROPE.
const INDICES: [i32; ROWS] = [3, 1, 2, 1];

const EARLY: Drift = Drift::Number(0);
const MIDDLE: Drift = Drift::Number(1);
const LATE: Drift = Drift::Number(2);

pub struct Case {
    pub name: &'static str,
    pub drift: Drift,
    node: fn(&Context, &Inputs) -> Result<Tensor>,
    /// The result at a column and a row.
    answer: fn(usize, usize) -> f32,
}

/// The input tensors. `a` and `b` are filled by the functions of those names, and `indices` holds [`INDICES`].
struct Inputs {
    a: Tensor,
    b: Tensor,
    indices: Tensor,
    /// Expert 0 for each row.
    experts: Tensor,
}

pub struct Built {
    inputs: Inputs,
    pub result: Tensor,
    pub expected: Vec<f32>,
}

/// From -1.375 to 1.375, exact in half precision.
fn a(column: usize, row: usize) -> f32 {
    ((column * 7 + row * 5) % 23) as f32 / 8.0 - 1.375
}

/// From 1.5 to 3.
fn b(column: usize, row: usize) -> f32 {
    ((column * 3 + row * 2) % 13) as f32 / 8.0 + 1.5
}

fn sum(term: impl Fn(usize) -> f32) -> f32 {
    (0..WIDTH).map(term).sum()
}

fn matmul(column: usize, row: usize) -> f32 {
    sum(|k| a(k, column) * b(k, row))
}

fn silu(x: f32) -> f32 {
    x / (1.0 + (-x).exp())
}

fn rope(context: &Context, inputs: &Inputs, dimensions: usize, offset: usize) -> Result<Tensor> {
    let settings = Rope { offset, ..Rope::new(RopeMode::Normal, dimensions) };
    context.rope(&context.reshape(&inputs.a, &[WIDTH, 1, ROWS])?, &inputs.indices, settings)
}

fn rotated(column: usize, row: usize, dimensions: usize, offset: usize) -> f32 {
    let Some(inside) = column.checked_sub(offset).filter(|inside| *inside < dimensions) else { return a(column, row) };
    let angle = INDICES[row] as f32 * 10_000_f32.powf(-((inside & !1) as f32) / dimensions as f32);
    let sign = if column.is_multiple_of(2) { -1.0 } else { 1.0 };
    a(column, row) * angle.cos() + sign * a(column ^ 1, row) * angle.sin()
}

const fn case(
    name: &'static str,
    drift: Drift,
    node: fn(&Context, &Inputs) -> Result<Tensor>,
    answer: fn(usize, usize) -> f32,
) -> Case {
    Case { name, drift, node, answer }
}

pub const CASES: [Case; 19] = [
    case("ADD", Drift::None, |c, i| c.add(&i.a, &i.b), |x, y| a(x, y) + b(x, y)),
    case("MUL", EARLY, |c, i| c.mul(&i.a, &i.b), |x, y| a(x, y) * b(x, y)),
    case("SUB", EARLY, |c, i| c.sub(&i.a, &i.b), |x, y| a(x, y) - b(x, y)),
    case("DIV", EARLY, |c, i| c.div(&i.a, &i.b), |x, y| a(x, y) / b(x, y)),
    case("SUM_ROWS", EARLY, |c, i| c.sum_rows(&i.b), |_, y| sum(|k| b(k, y))),
    case(
        "RMS_NORM",
        MIDDLE,
        |c, i| c.rms_norm(&i.b, EPSILON),
        |x, y| b(x, y) / (sum(|k| b(k, y).powi(2)) / WIDTH as f32 + EPSILON).sqrt(),
    ),
    case(
        "NORM",
        MIDDLE,
        |c, i| c.norm(&i.b, EPSILON),
        |x, y| {
            let mean = sum(|k| b(k, y)) / WIDTH as f32;
            (b(x, y) - mean) / (sum(|k| (b(k, y) - mean).powi(2)) / WIDTH as f32 + EPSILON).sqrt()
        },
    ),
    case("L2_NORM", MIDDLE, |c, i| c.l2_norm(&i.b, EPSILON), |x, y| b(x, y) / sum(|k| b(k, y).powi(2)).sqrt()),
    case("MUL_MAT", MIDDLE, |c, i| c.mul_mat(&i.a, &i.b), matmul),
    case("MUL_MAT_ID", MIDDLE, |c, i| c.mul_mat_id(&i.a, &c.reshape(&i.b, &[WIDTH, 1, ROWS])?, &i.experts), matmul),
    case("SCALE", MIDDLE, |c, i| c.scale(&i.a, 3.0, 0.0), |x, y| 3.0 * a(x, y)),
    case("GET_ROWS", MIDDLE, |c, i| c.get_rows(&i.a, &i.indices), |x, y| a(x, INDICES[y] as usize)),
    case(
        "SOFT_MAX",
        MIDDLE,
        |c, i| c.soft_max(&i.a, SoftMax::new(4.0, None)),
        |x, y| (4.0 * a(x, y)).exp() / sum(|k| (4.0 * a(k, y)).exp()),
    ),
    case("ROPE", MIDDLE, |c, i| rope(c, i, WIDTH, 0), |x, y| rotated(x, y, WIDTH, 0)),
    case(
        "ROPE with an offset",
        Drift::Meaning("a ggml before 0.21"),
        |c, i| rope(c, i, 16, 8),
        |x, y| rotated(x, y, 16, 8),
    ),
    case("LEAKY_RELU", LATE, |c, i| c.leaky_relu(&i.a, 0.25), |x, y| a(x, y).max(0.25 * a(x, y))),
    case("RELU", LATE, |c, i| c.unary(Unary::Relu, &i.a), |x, y| a(x, y).max(0.0)),
    case("SILU", LATE, |c, i| c.unary(Unary::Silu, &i.a), |x, y| silu(a(x, y))),
    case("SWIGLU", LATE, |c, i| c.glu(Glu::Swiglu, &i.a, &i.b), |x, y| silu(a(x, y)) * b(x, y)),
];

fn table(width: usize, rows: usize, value: fn(usize, usize) -> f32) -> Vec<f32> {
    (0..width * rows).map(|index| value(index % width, index / width)).collect()
}

impl Inputs {
    fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            a: context.tensor(Type::F32, &[WIDTH, ROWS])?,
            b: context.tensor(Type::F32, &[WIDTH, ROWS])?,
            indices: context.tensor(Type::I32, &[ROWS])?,
            experts: context.tensor(Type::I32, &[1, ROWS])?,
        })
    }
}

impl Case {
    pub fn build(&self, context: &Context) -> Result<Built> {
        let inputs = Inputs::new(context)?;
        let result = (self.node)(context, &inputs)?;
        let expected = table(result.shape()[0], ROWS, self.answer);
        Ok(Built { inputs, result, expected })
    }
}

impl Built {
    pub fn write_inputs(&self) -> Result<()> {
        // A plugin that computes nothing must not pass on what an earlier case left in memory.
        self.result.write(&vec![f32::NAN; self.expected.len()])?;
        self.inputs.a.write(&table(WIDTH, ROWS, a))?;
        self.inputs.b.write(&table(WIDTH, ROWS, b))?;
        self.inputs.indices.write(&INDICES)?;
        self.inputs.experts.write(&[0_i32; ROWS])
    }
}

/// The numbers that this core gives to the three operations of a [`Numbering`].
pub fn numbering(context: &Context) -> Result<Numbering> {
    let Inputs { a, b, .. } = Inputs::new(context)?;
    let nodes = [context.mul(&a, &b)?, context.rms_norm(&a, EPSILON)?, context.unary(Unary::Relu, &a)?];
    // SAFETY: each handle keeps its tensor alive while the field is read.
    Ok(nodes.map(|node| unsafe { (*node.as_raw()).op }))
}
