//! Cases for elementwise operations: arithmetic, unary functions and GLUs.

use super::{Cases, Dims, Form, POSITIVE, SIGNED};
use crate::check::compare::Tolerance;
use crate::check::data::Fill;
use crate::{Context, Glu, InPlace, Result, Tensor, Type, Unary};

const SHAPES: [[usize; 4]; 3] = [[7, 1, 1, 1], [67, 5, 3, 2], [2880, 9, 1, 1]];
const MORE_SHAPES: [[usize; 4]; 3] = [[1, 33, 2, 1], [4096, 33, 1, 1], [3, 70_001, 1, 1]];

pub(super) fn add(cases: &mut Cases) {
    arithmetic(cases);
    functions(cases);
    gated(cases);
    for shape in cases.pick(&SHAPES, &MORE_SHAPES) {
        let name = format!("shape={}", Dims(shape));
        cases.add("SCALE", name.clone(), move |s| s.scale(&s.input(Type::F32, &shape)?, 1.7, 0.0));
        cases.add("SCALE", format!("{name},bias,in_place"), move |s| {
            s.in_place().scale(&s.input(Type::F32, &shape)?, -0.3, 2.0)
        });
        for ty in [Type::F32, Type::F16] {
            let name = format!("type={ty},{name}");
            cases
                .add("CLAMP", name.clone(), move |s| s.clamp(&s.input(ty, &shape)?, -0.5, 0.25))
                .within(Tolerance::EXACT);
            cases.add("LEAKY_RELU", name, move |s| s.leaky_relu(&s.input(ty, &shape)?, 0.1));
        }
    }
}

fn arithmetic(cases: &mut Cases) {
    type New = fn(&Context, &Tensor, &Tensor) -> Result<Tensor>;
    type Overwrite = fn(InPlace<'_>, &Tensor, &Tensor) -> Result<Tensor>;
    let operations: [(&str, New, Overwrite); 4] = [
        ("ADD", Context::add, |c, a, b| c.add(a, b)),
        ("SUB", Context::sub, |c, a, b| c.sub(a, b)),
        ("MUL", Context::mul, |c, a, b| c.mul(a, b)),
        ("DIV", Context::div, |c, a, b| c.div(a, b)),
    ];
    let whole = [66, 6, 4, 2];
    let mut pairs: Vec<_> = cases.pick(&SHAPES, &MORE_SHAPES).into_iter().map(|shape| (shape, shape)).collect();
    let tiles = [[66, 1, 1, 1], [1, 6, 4, 2], [1; 4], [33, 3, 2, 1], [66, 1, 4, 1]];
    pairs.extend(tiles.map(|tile| (whole, tile)));
    pairs.push(([8, 0, 1, 1], [8, 1, 1, 1]));
    let types = cases.pick(&[(Type::F32, Type::F32), (Type::F16, Type::F16)], &[(Type::F16, Type::F32)]);
    for (op, new, overwrite) in operations {
        for &(left, right) in &types {
            for &(a, b) in &pairs {
                let name = format!("type={left},{right},a={},b={}", Dims(a), Dims(b));
                cases.add(op, name, move |s| new(s, &s.input(left, &a)?, &s.filled(right, &b, POSITIVE)?));
            }
            for form in Form::ALL {
                let operands = move |s: &_| -> Result<_> {
                    Ok((form.input(s, left, [35, 5, 3, 1], SIGNED)?, form.input(s, right, [35, 5, 3, 1], POSITIVE)?))
                };
                let name = format!("type={left},{right},form={form:?}");
                cases.add(op, name.clone(), move |s| operands(s).and_then(|(a, b)| new(s, &a, &b)));
                cases.add(op, name + ",in_place", move |s| {
                    operands(s).and_then(|(a, b)| overwrite(s.in_place(), &a, &b))
                });
            }
        }
        let threads = cases.some_threads();
        let same = move |s: &crate::check::case::Setup| {
            let a = s.filled(Type::F32, &[130, 11], POSITIVE)?;
            overwrite(s.in_place(), &a, &a)
        };
        cases.add(op, "type=F32,itself,in_place".into(), same).threads(&threads);
    }
}

fn functions(cases: &mut Cases) {
    for &function in Unary::ALL {
        let op = function.name();
        let (usual, extreme) = match function {
            Unary::Sqrt | Unary::Log => (POSITIVE, Fill::Uniform(1e-3, 1e4)),
            Unary::Exp | Unary::Expm1 | Unary::Sin | Unary::Cos => {
                (Fill::Uniform(-3.0, 3.0), Fill::Uniform(-60.0, 60.0))
            }
            // The extreme range is wide enough to overflow a naive `exp`.
            _ => (Fill::Uniform(-5.0, 5.0), Fill::Uniform(-150.0, 150.0)),
        };
        let tolerance =
            if matches!(function, Unary::Gelu | Unary::GeluQuick) { Tolerance::HALF } else { Tolerance::ROUNDED };
        let mut add = |name: String, ty, shape: [usize; 4], fill| {
            cases.add(op, name, move |s| s.unary(function, &s.filled(ty, &shape, fill)?)).within(tolerance);
        };
        for ty in [Type::F32, Type::F16] {
            SHAPES.into_iter().for_each(|shape| add(format!("type={ty},shape={}", Dims(shape)), ty, shape, usual));
        }
        add("type=F32,extreme".into(), Type::F32, [515, 3, 1, 1], extreme);
        add("type=F32,empty".into(), Type::F32, [8, 0, 1, 1], usual);
        let spaced = move |s: &crate::check::case::Setup| s.window(Type::F32, [37, 6, 1, 1], usual);
        cases.add(op, "type=F32,form=Window".into(), move |s| s.unary(function, &spaced(s)?)).within(tolerance);
        if !matches!(function, Unary::HardSwish | Unary::HardSigmoid) {
            let name = "type=F32,form=Window,in_place".into();
            cases.add(op, name, move |s| s.in_place().unary(function, &spaced(s)?)).within(tolerance);
        }
    }
}

fn gated(cases: &mut Cases) {
    const WIDE: Fill = Fill::Uniform(-5.0, 5.0);
    for shape in cases.pick(&SHAPES, &MORE_SHAPES) {
        for &function in Glu::ALL {
            let tolerance =
                if matches!(function, Glu::Geglu | Glu::GegluQuick) { Tolerance::HALF } else { Tolerance::ROUNDED };
            for ty in [Type::F32, Type::F16] {
                let (op, name) = (function.name(), format!("type={ty},shape={}", Dims(shape)));
                let split = move |s: &crate::check::case::Setup| {
                    s.glu(function, &s.filled(ty, &shape, WIDE)?, &s.input(ty, &shape)?)
                };
                cases.add(op, name.clone(), split).within(tolerance);
                for swapped in [false, true] {
                    let both = [2 * shape[0], shape[1], shape[2], shape[3]];
                    let name = format!("{name},halves,swapped={swapped}");
                    cases
                        .add(op, name, move |s| s.glu_halves(function, &s.filled(ty, &both, WIDE)?, swapped))
                        .within(tolerance);
                }
            }
        }
        cases.add("SWIGLU_OAI", format!("shape={}", Dims(shape)), move |s| {
            s.swiglu_oai(&s.filled(Type::F32, &shape, WIDE)?, &s.filled(Type::F32, &shape, WIDE)?, 1.702, 3.0)
        });
    }
    cases.add("SWIGLU", "type=F32,form=Window,extreme".into(), |s| {
        let operand = || s.window(Type::F32, [130, 6, 1, 1], Fill::Uniform(-150.0, 150.0));
        s.glu(Glu::Swiglu, &operand()?, &operand()?)
    });
}
