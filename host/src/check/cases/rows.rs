//! Cases for operations on whole rows: norms, sums and sorting.

use super::{Cases, Dims, Form, POSITIVE, SIGNED};
use crate::check::compare::Tolerance;
use crate::check::data::Fill;
use crate::{Context, Result, SortOrder, Tensor, Type};

const F32: Type = Type::F32;

pub(super) fn add(cases: &mut Cases) {
    let shapes = cases.pick(
        &[[7, 1, 1, 1], [32, 4, 1, 1], [96, 5, 3, 2], [161, 3, 1, 1], [2880, 7, 1, 1]],
        &[[1024, 65, 1, 1], [1025, 3, 2, 1], [16_384, 2, 1, 1]],
    );
    norms(cases, &shapes);
    for &shape in &shapes {
        type Reduce = fn(&Context, &Tensor) -> Result<Tensor>;
        let reductions: [(&str, Reduce); 4] = [
            ("SUM", Context::sum),
            ("SUM_ROWS", Context::sum_rows),
            ("MEAN", Context::mean),
            ("CUMSUM", Context::cumsum),
        ];
        for (op, reduce) in reductions {
            for form in [Form::Plain, Form::Window] {
                let name = format!("shape={},form={form:?}", Dims(shape));
                cases.add(op, name, move |s| reduce(s, &form.input(s, F32, shape, POSITIVE)?));
            }
        }
        let name = format!("shape={}", Dims(shape));
        let matrix = [shape[0], shape[1] * shape[2]];
        let distinct = move |s: &crate::check::case::Setup| s.filled(F32, &shape, Fill::Distinct);
        cases
            .add("ARGMAX", name.clone(), move |s| s.argmax(&s.filled(F32, &matrix, Fill::Distinct)?))
            .within(Tolerance::EXACT);
        for order in [SortOrder::Ascending, SortOrder::Descending] {
            let name = format!("{name},order={order:?}");
            cases.add("ARGSORT", name, move |s| s.argsort(&distinct(s)?, order)).within(Tolerance::EXACT);
        }
        for count in [1, 4, shape[0].min(40)] {
            let name = format!("{name},k={count}");
            cases.add("TOP_K", name, move |s| s.top_k(&distinct(s)?, count)).within(Tolerance::UNORDERED);
        }
    }
}

fn norms(cases: &mut Cases, shapes: &[[usize; 4]]) {
    type Norm = fn(&Context, &Tensor, f32) -> Result<Tensor>;
    let norms: [(&str, Norm, Norm); 3] = [
        ("NORM", Context::norm, |c, a, epsilon| c.in_place().norm(a, epsilon)),
        ("RMS_NORM", Context::rms_norm, |c, a, epsilon| c.in_place().rms_norm(a, epsilon)),
        ("L2_NORM", Context::l2_norm, |c, a, epsilon| c.in_place().l2_norm(a, epsilon)),
    ];
    for (op, new, overwrite) in norms {
        for &shape in shapes {
            for form in Form::ALL {
                let name = format!("shape={},form={form:?}", Dims(shape));
                cases.add(op, name.clone(), move |s| new(s, &form.input(s, F32, shape, SIGNED)?, 1e-5));
                cases.add(op, name + ",in_place", move |s| overwrite(s, &form.input(s, F32, shape, POSITIVE)?, 0.1));
            }
        }
        // The squares of these values overflow F16.
        cases.add(op, "extreme".into(), move |s| new(s, &s.filled(F32, &[576, 3], Fill::Blocks(3e4))?, 1e-6));
        cases.add(op, "zero_rows".into(), move |s| new(s, &s.filled(F32, &[256, 4], Fill::Gaps)?, 1e-6));
        cases.add(op, "empty".into(), move |s| new(s, &s.input(F32, &[64, 0])?, 1e-6));
        let threads = cases.some_threads();
        cases.add(op, "shape=160x13".into(), move |s| new(s, &s.input(F32, &[160, 13])?, 1e-6)).threads(&threads);
    }
    for (shape, groups) in [([9, 7, 32, 2], 8), ([16, 16, 6, 1], 3), ([5, 3, 4, 1], 1)] {
        let name = format!("shape={},groups={groups}", Dims(shape));
        cases.add("GROUP_NORM", name, move |s| s.group_norm(&s.filled(F32, &shape, POSITIVE)?, groups, 1e-6));
    }
}
