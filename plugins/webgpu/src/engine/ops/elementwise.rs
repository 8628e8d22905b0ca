//! Elementwise operations. Each is a `formula`: a WGSL expression over the `vec4f` values `x` and `y`.

use crate::engine::kernel::Kernel;
use crate::engine::lowering::Lowering;
use crate::engine::operand::Operand;
use ggml_plugin_sdk::Tensor;
use ggml_plugin_sdk::op::{BinaryOp, Glu, GluOp, UnaryOp};

fn map(formula: &'static str, out: Operand) -> Option<Kernel> {
    let eights = out.shape[0].div_ceil(8) * out.row_count();
    Some(Kernel::for_each("map", eights).set("formula", formula).write("out", out.floats()?))
}

pub fn unary<'g>(lowering: &mut Lowering<'_, 'g>, op: UnaryOp, x: Tensor<'g>, out: Operand) -> Option<()> {
    let map = |formula| map(formula, out);
    let kernel = match op {
        UnaryOp::Abs => map("abs(x)")?,
        UnaryOp::Sign => map("sign(x)")?,
        UnaryOp::Neg => map("-x")?,
        UnaryOp::Step => map("select(ZERO, ONE, x > ZERO)")?,
        UnaryOp::Tanh => map("safe_tanh(x)")?,
        UnaryOp::Elu => map("select(expm1(x), x, x > ZERO)")?,
        UnaryOp::Relu => map("max(x, ZERO)")?,
        UnaryOp::Sigmoid => map("sigmoid(x)")?,
        UnaryOp::Gelu => map("gelu(x)")?,
        UnaryOp::GeluQuick => map("x * sigmoid(1.702 * x)")?,
        UnaryOp::GeluErf => map("gelu_erf(x)")?,
        UnaryOp::Silu => map("x * sigmoid(x)")?,
        UnaryOp::HardSwish => map("x * saturate((x + 3.0) / 6.0)")?,
        UnaryOp::HardSigmoid => map("saturate((x + 3.0) / 6.0)")?,
        UnaryOp::Exp => map("exp(x)")?,
        UnaryOp::ExpM1 => map("expm1(x)")?,
        UnaryOp::Softplus => map("softplus(x)")?,
        UnaryOp::Floor => map("floor(x)")?,
        UnaryOp::Ceil => map("ceil(x)")?,
        UnaryOp::Round => map("trunc(x) + select(ZERO, sign(x), abs(x - trunc(x)) >= vec4f(0.5))")?,
        UnaryOp::Trunc => map("trunc(x)")?,
        UnaryOp::Square => map("x * x")?,
        UnaryOp::Sqrt => map("sqrt(x)")?,
        UnaryOp::Log => map("log(x)")?,
        UnaryOp::Sin => map("sin(principal(x))")?,
        UnaryOp::Cos => map("cos(principal(x))")?,
        UnaryOp::Scale { scale, bias } => map("x * p.scale + p.bias")?.float("scale", scale).float("bias", bias),
        UnaryOp::Clamp { min, max } => {
            map("max(min(x, vec4f(p.max)), vec4f(p.min))")?.float("min", min).float("max", max)
        }
        UnaryOp::LeakyRelu { slope } => map("select(x * p.slope, x, x > ZERO)")?.float("slope", slope),
        UnaryOp::Xielu { alpha_n, alpha_p, beta, eps } => {
            map("select((expm1(min(x, vec4f(p.eps))) - x) * p.alpha_n, p.alpha_p * x * x, x > ZERO) + p.beta * x")?
                .float("alpha_n", alpha_n)
                .float("alpha_p", alpha_p)
                .float("beta", beta)
                .float("eps", eps)
        }
        _ => return None,
    };
    let x = lowering.floats(x)?;
    lowering.run(kernel.set("of_nan", result_of_nan(op)).read_in_place("a", x))
}

/// The WGSL expression for what ggml's CPU backend returns for a NaN input. WGSL's built-in functions leave that
/// unspecified.
fn result_of_nan(op: UnaryOp) -> &'static str {
    match op {
        UnaryOp::Sign | UnaryOp::Step | UnaryOp::Relu | UnaryOp::LeakyRelu { .. } | UnaryOp::HardSigmoid => "ZERO",
        UnaryOp::Clamp { .. } => "vec4f(max(p.max, p.min))",
        _ => "x",
    }
}

pub fn binary<'g>(
    lowering: &mut Lowering<'_, 'g>,
    op: BinaryOp,
    a: Tensor<'g>,
    b: Tensor<'g>,
    out: Operand,
) -> Option<()> {
    let formula = match op {
        BinaryOp::Add => "x + y",
        BinaryOp::Sub => "x - y",
        BinaryOp::Mul => "x * y",
        BinaryOp::Div => "x / y",
        _ => return None,
    };
    let (a, b) = (lowering.operand(a)?, lowering.operand(b)?);
    combine(lowering, formula, a, b, out)
}

/// Applies a binary formula to `a` and `b`, broadcasting `b`.
pub fn combine(
    lowering: &mut Lowering<'_, '_>,
    formula: &'static str,
    a: Operand,
    b: Operand,
    out: Operand,
) -> Option<()> {
    lowering.run(map(formula, out)?.read_in_place("a", a.floats()?).read_in_place("b", b.floats()?))
}

pub fn add_id<'g>(
    lowering: &mut Lowering<'_, 'g>,
    a: Tensor<'g>,
    rows: Tensor<'g>,
    ids: Tensor<'g>,
    out: Operand,
) -> Option<()> {
    let (a, rows, ids) = (lowering.floats(a)?, lowering.floats(rows)?, lowering.operand(ids)?);
    lowering.run(map("x + y", out)?.read_in_place("a", a).read("b", rows).read_indices("ids", ids))
}

pub fn glu<'g>(lowering: &mut Lowering<'_, 'g>, glu: Glu<'g>, out: Operand) -> Option<()> {
    let gate = lowering.floats(glu.gate)?.columns(glu.gate_column, out.shape[0]);
    let up = lowering.floats(glu.up)?.columns(glu.up_column, out.shape[0]);
    lowering.run(with_glu(map("glu(x, y)", out)?, glu.op)?.read_in_place("a", gate).read_in_place("b", up))
}

/// Defines the shader function `glu`, whose arguments are the gate `g` and the up projection `u`.
pub fn with_glu(kernel: Kernel, op: GluOp) -> Option<Kernel> {
    Some(match op {
        GluOp::Reglu => kernel.set("glu", "select(ZERO, g * u, (g > ZERO) & !is_nan(g))"),
        GluOp::Geglu => kernel.set("glu", "gelu(g) * u"),
        GluOp::GegluErf => kernel.set("glu", "gelu_erf(g) * u"),
        GluOp::GegluQuick => kernel.set("glu", "g * sigmoid(1.702 * g) * u"),
        GluOp::Swiglu => kernel.set("glu", "g * sigmoid(g) * u"),
        GluOp::SwigluOai { alpha, limit } => kernel
            .set("glu", "limited_silu(g, p.alpha, p.limit) * (limited_linear(u, p.limit) + 1.0)")
            .float("alpha", alpha)
            .float("limit", limit),
        GluOp::SwigluClamp { limit } => {
            kernel.set("glu", "limited_silu(g, 1.0, p.limit) * limited_linear(u, p.limit)").float("limit", limit)
        }
        _ => return None,
    })
}

pub fn fill(lowering: &mut Lowering<'_, '_>, value: f32, out: Operand) -> Option<()> {
    lowering.run(map("vec4f(p.value)", out)?.float("value", value))
}
