//! Nodes are decoded by name, and a node with anything unknown in it is declined.

use crate::application::{Application, RawTensor};
use ggml_plugin_sdk::abi::sys::GGML_TENSOR_FLAG_COMPUTE;
use ggml_plugin_sdk::op::{BinaryOp, Glu, GluOp, Rope, RopeMode, UnaryOp, Unknown};
use ggml_plugin_sdk::{Op, Type};
use ggml_testkit::in_each_layout;

fn decode(app: &Application, result: RawTensor) -> Op<'_> {
    *app.sdk_graph(&[result]).nodes().last().unwrap().op()
}

#[test]
fn operations_decode_alike_under_every_numbering() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let (build, context) = (&app.build, app.context);
        let (x, positions) = (app.tensor(Type::F32, &[8, 2, 3]), app.tensor(Type::I32, &[3]));
        assert!(matches!(decode(&app, (build.ggml_mul)(context, x, x)), Op::Binary { op: BinaryOp::Mul, .. }));
        assert!(matches!(decode(&app, (build.ggml_gelu_erf)(context, x)), Op::Unary { op: UnaryOp::GeluErf, .. }));
        let glu = decode(&app, (build.ggml_swiglu_swapped)(context, x));
        assert!(matches!(glu, Op::Glu(Glu { op: GluOp::Swiglu, gate_column: 4, up_column: 0, .. })));

        let rope = (build.ggml_rope)(context, x, positions, 4, 2);
        assert!(matches!(decode(&app, rope), Op::Rope(Rope { mode: RopeMode::Neox, dims: 4, offset: 0, .. })));
        if let Some(set_offset) = app.core.module().function::<extern "C" fn(RawTensor, i32)>(c"ggml_rope_set_offset") {
            set_offset(rope, 2);
            assert!(matches!(decode(&app, rope), Op::Rope(Rope { offset: 2, .. })));
        }
    });
}

#[test]
fn what_a_later_release_may_add_is_declined() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let x = app.tensor(Type::F32, &[8, 2]);
        let changed = |change: &dyn Fn(RawTensor)| {
            let product = (app.build.ggml_mul_mat)(app.context, x, x);
            let graph = app.sdk_graph(&[product]);
            change(product);
            *graph.nodes().next().unwrap().op()
        };
        assert!(matches!(changed(&|_| {}), Op::MulMat(_)));
        assert_eq!(changed(&|node| (*node).op_params[9] = 1), Op::Unknown(Unknown::Parameter(9)));
        assert_eq!(changed(&|node| (*node).op_params[0] = 11), Op::Unknown(Unknown::Parameter(0)));
        assert_eq!(changed(&|node| (*node).src[2] = x), Op::Unknown(Unknown::Source(2)));
        assert_eq!(changed(&|node| (*node).ne[0] = 3), Op::Unknown(Unknown::Operands));
        assert_eq!(changed(&|node| (*node).op = 100_000), Op::Unknown(Unknown::Operation));
    });
}

#[test]
fn the_compute_flag_counts_only_where_the_core_has_it() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let (x, empty) = (app.tensor(Type::F32, &[4]), app.tensor(Type::F32, &[0]));
        let (kept, unselected) = (app.add(x, x), app.add(x, x));
        let view = (app.api.ggml_view_1d)(app.context, kept, 2, 0);
        let graph = app.sdk_graph(&[view, unselected, app.add(empty, empty)]);
        (*unselected).flags &= !GGML_TENSOR_FLAG_COMPUTE;
        let computed: Vec<_> = graph.nodes().map(|node| node.output().as_raw()).collect();
        assert_eq!(computed, if release.0 == "0.9.4" { vec![kept, unselected] } else { vec![kept] });
    });
}

#[test]
fn only_a_result_that_is_read_once_and_then_overwritten_is_intermediate() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let x = app.tensor(Type::F32, &[4]);
        let [overwritten, read_twice, kept] = [(); 3].map(|()| app.add(x, x));
        let in_place = |a, b| (app.build.ggml_add_inplace)(app.context, a, b);
        let graph = app.graph(&[in_place(overwritten, x), in_place(read_twice, read_twice), app.add(kept, x)]);
        let answers = || {
            let graph = ggml_plugin_sdk::Graph::from_raw(app.core, graph);
            [overwritten, read_twice, kept]
                .map(|raw| graph.is_intermediate(graph.tensors().find(|tensor| tensor.as_raw() == raw).unwrap()))
        };
        assert_eq!(answers(), [false; 3], "they have no memory yet");
        app.allocate(std::ptr::null_mut());
        assert_eq!(answers(), [true, false, false]);
    });
}
