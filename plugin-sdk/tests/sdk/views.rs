//! Views of tensors in system memory.

use crate::application::Application;
use crate::scripted::Scripted;
use ggml_plugin_sdk::{Op, Tensor, Type};
use ggml_testkit::{Release, in_child, in_each_layout};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::ptr::null_mut;

#[test]
fn a_source_under_the_result_is_read_as_it_was() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let x = app.tensor(Type::F32, &[4]);
        let [low, high] = [0, 4].map(|offset| (app.api.ggml_view_1d)(app.context, x, 3, offset));
        let mut graph = app.sdk_graph(&[(app.build.ggml_add_inplace)(app.context, high, low)]);
        app.allocate(null_mut());
        app.set(x, &[1.0, 2.0, 3.0, 4.0]);

        let node = graph.nodes().next().unwrap();
        let Op::Binary { a, b, .. } = *node.op() else { panic!("{node}") };
        let (mut result, b) = graph.views_in_place(node.output(), a, b).unwrap();
        for column in 0..3 {
            result.row_mut::<f32>([0; 3])[column] += b.get::<f32>([column, 0, 0, 0]);
        }
        assert_eq!(app.get(x), [1.0, 3.0, 5.0, 7.0]);
    });
}

#[test]
fn a_devices_address_never_becomes_a_view() {
    in_each_layout(|release| {
        let app = Application::new(release);
        let x = app.tensor(Type::F32, &[4]);
        let mut graph = app.sdk_graph(&[app.add(x, x)]);
        let output = graph.nodes().next().unwrap().output();
        assert!(graph.view(*output).err().unwrap().to_string().ends_with("is not allocated in system memory"));
        app.allocate(app.start(Scripted::default()).device);
        assert!(
            graph.views(output, ()).err().unwrap().to_string().ends_with("lies in Scripted0, not in system memory")
        );
    });
}

#[test]
fn geometry_and_rows_agree_with_the_core_for_any_permutation() {
    in_child(&["permutations"], |_| {
        let app = Application::new(Release("1.0.0"));
        let cases = (
            prop::sample::select(&[Type::F32, Type::F16, Type::BF16, Type::I32, Type::Q8_0][..]),
            [1..4i64, 1..4i64, 1..4i64, 1..4i64],
            Just(vec![0, 1, 2, 3]).prop_shuffle(),
        );
        let config = Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        let outcome = TestRunner::new(config).run(&cases, |(ty, mut shape, mut axes)| unsafe {
            if ty == Type::Q8_0 {
                // Quantized blocks run along dimension 0, so that dimension must stay first.
                shape[0] *= 32;
                axes.sort_by_key(|&axis| axis != 0);
            }
            let raw = (app.build.ggml_permute)(app.context, app.tensor(ty, &shape), axes[0], axes[1], axes[2], axes[3]);
            let mut graph = app.sdk_graph(&[(app.build.ggml_add_inplace)(app.context, raw, raw)]);
            app.allocate(null_mut());
            let tensor = Tensor::from_raw(app.core, raw).unwrap();
            prop_assert_eq!(tensor.byte_len(), (app.api.ggml_nbytes)(raw));
            prop_assert_eq!(tensor.is_contiguous(), (app.build.ggml_is_contiguous)(raw));

            // 127 in every block keeps Q8_0's scale at 1, so that these small integers are exact in every type.
            let geometry = tensor.geometry();
            let value =
                |row: usize, column: usize| if column % 32 == 31 { 127.0 } else { (row * 3 + column % 32) as f32 };
            let values = |row| (0..geometry.shape()[0]).map(|column| value(row, column)).collect::<Vec<_>>();
            let output = graph.nodes().next().unwrap().output();
            let (mut result, ()) = graph.views(output, ()).unwrap();
            geometry.rows().enumerate().for_each(|(number, row)| result.write_row(row, &values(number)));
            for (number, row) in geometry.rows().enumerate() {
                let mut read = vec![0.0; geometry.shape()[0]];
                graph.view(tensor).unwrap().read_row(row, &mut read);
                prop_assert_eq!(read, values(number));
            }
            Ok(())
        });
        outcome.unwrap();
    });
}
