//! Cases for copies, type conversions, and operations that only move elements.

use super::{Cases, Dims, Form, SIGNED};
use crate::Type;
use crate::check::compare::Tolerance;
use crate::check::data::Fill;

const FLOATS: [Type; 3] = [Type::F32, Type::F16, Type::BF16];
/// The quantized types that llama.cpp supports for its KV cache.
const QUANTIZED_CACHES: [Type; 6] = [Type::Q8_0, Type::Q4_0, Type::Q4_1, Type::Q5_0, Type::Q5_1, Type::IQ4_NL];

pub(super) fn add(cases: &mut Cases) {
    copies(cases);
    lookups(cases);
    for ty in [Type::F32, Type::F16, Type::I32] {
        let fill = if ty == Type::I32 { Fill::Indices(1000) } else { SIGNED };
        for form in Form::ALL {
            for axis in 0..4 {
                let mut second = [11, 5, 3, 2];
                second[axis] = 4;
                let case = cases.add("CONCAT", format!("type={ty},axis={axis},form={form:?}"), move |s| {
                    s.concat(&form.input(s, ty, [11, 5, 3, 2], fill)?, &form.input(s, ty, second, fill)?, axis)
                });
                case.within(Tolerance::EXACT);
            }
        }
        for shape in [[14, 3, 2, 1], [7, 9, 2, 1], [21, 6, 4, 3]] {
            let name = format!("type={ty},to={}", Dims(shape));
            cases
                .add("REPEAT", name, move |s| s.repeat(&s.filled(ty, &[7, 3, 2], fill)?, &shape))
                .within(Tolerance::EXACT);
        }
    }
    for after in [[3, 0, 0, 0], [0, 5, 0, 0], [1, 2, 3, 1]] {
        let name = format!("after={}", after.map(|count| count.to_string()).join("x"));
        cases.add("PAD", name, move |s| s.pad(&s.input(Type::F32, &[33, 7, 2])?, after)).within(Tolerance::EXACT);
    }
}

fn copies(cases: &mut Cases) {
    for shape in cases.pick(&[[33, 5, 3, 2], [64, 67, 1, 1]], &[[1, 1, 1, 1], [515, 130, 2, 1]]) {
        for from in FLOATS {
            for axes in [[0, 1, 2, 3], [1, 0, 2, 3], [0, 2, 1, 3], [1, 2, 0, 3], [3, 1, 0, 2]] {
                let name =
                    format!("type={from},shape={},axes={}", Dims(shape), axes.map(|axis| axis.to_string()).concat());
                cases
                    .add("CONT", name, move |s| s.cont(&s.permute(&s.input(from, &shape)?, axes)?))
                    .within(Tolerance::EXACT);
            }
            for to in FLOATS {
                let tolerance = if from == to || to == Type::F32 { Tolerance::EXACT } else { Tolerance::ROUNDED };
                let name = format!("type={from},{to},shape={}", Dims(shape));
                for form in Form::ALL {
                    let case = cases.add("CPY", format!("{name},form={form:?}"), move |s| {
                        s.cpy(&form.input(s, from, shape, SIGNED)?, &s.window(to, shape, SIGNED)?)
                    });
                    case.within(tolerance);
                }
                let case = cases.add("CPY", name + ",transposed,flat", move |s| {
                    let source = s.transpose(&s.input(from, &shape)?)?;
                    s.cpy(&source, &s.input(to, &[source.elements()])?)
                });
                case.within(tolerance);
            }
        }
    }
    for ty in QUANTIZED_CACHES {
        cases.add("CPY", format!("type=F32,{ty}"), move |s| s.cast(&s.input(Type::F32, &[160, 9, 3])?, ty));
        cases.add("CPY", format!("type={ty},F32"), move |s| s.cast(&s.input(ty, &[160, 9, 3])?, Type::F32));
    }
    let case = cases.add("CPY", "type=F32,I32".into(), |s| {
        s.cast(&s.filled(Type::F32, &[67, 3], Fill::Uniform(-99.0, 99.0))?, Type::I32)
    });
    case.within(Tolerance::EXACT);
    cases.add("CPY", "empty".into(), |s| s.cast(&s.input(Type::F32, &[32, 0])?, Type::F16));
}

fn lookups(cases: &mut Cases) {
    for ty in cases.weight_types() {
        let length = if cases.block_len(ty) == 1 { 67 } else { 3 * cases.block_len(ty) };
        for (rows, picked, batch) in cases.pick(&[(16, 1, 1), (40, 50, 1), (8, 3, 2)], &[(1000, 512, 1), (16, 0, 1)]) {
            cases.add("GET_ROWS", format!("type={ty},table={length}x{rows}x{batch},rows={picked}"), move |s| {
                let table = s.weights(ty, &[length, rows, batch])?;
                s.get_rows(&table, &s.filled(Type::I32, &[picked, batch], Fill::Indices(rows))?)
            });
        }
    }
    let case = cases.add("GET_ROWS", "type=I32".into(), |s| {
        s.get_rows(&s.filled(Type::I32, &[5, 9], Fill::Indices(1000))?, &s.filled(Type::I32, &[4], Fill::Indices(9))?)
    });
    case.within(Tolerance::EXACT);
    cases.add("GET_ROWS", "type=F32,empty".into(), |s| {
        s.get_rows(&s.input(Type::F32, &[64, 4])?, &s.filled(Type::I32, &[0], Fill::Indices(4))?)
    });

    for ty in FLOATS.into_iter().chain(QUANTIZED_CACHES) {
        let length = if cases.block_len(ty) == 1 { 67 } else { 160 };
        for index_type in [Type::I64, Type::I32] {
            for (stored, batch, form) in
                [(1, 1, Form::Plain), (11, 1, Form::Window), (5, 3, Form::Heads), (0, 1, Form::Plain)]
            {
                let name = format!("type={ty},indices={index_type},rows={stored}x{batch},form={form:?}");
                cases.add("SET_ROWS", name, move |s| {
                    let values = form.input(s, Type::F32, [length, stored, batch, 1], SIGNED)?;
                    let rows = s.filled(index_type, &[stored], Fill::Indices(16))?;
                    s.set_rows(&s.input(ty, &[length, 16, batch])?, &values, &rows)
                });
            }
        }
    }
}
