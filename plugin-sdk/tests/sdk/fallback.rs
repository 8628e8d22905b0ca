//! Handing nodes to a stock CPU plugin.

use crate::application::Application;
use crate::scripted::Scripted;
use ggml_plugin_sdk::op::BinaryOp;
use ggml_plugin_sdk::{Fallback, ForeignDevice, Op, Type};
use ggml_testkit::{App, Release, in_child, in_each_layout, plugin};
use std::collections::HashSet;
use std::ptr::null_mut;
use std::sync::Mutex;

#[test]
fn runs_of_nodes_alternate_between_a_backend_and_its_fallback() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let stock = ForeignDevice::best_variant(app.core, &release.bin(), "cpu").unwrap();
        let mut fallback = Fallback::new(&stock).unwrap();
        fallback.set_thread_count(1);
        let (x, square) = (app.tensor(Type::F32, &[2]), |x| (app.build.ggml_sqr)(app.context, x));
        let doubled = app.add(square(square(x)), x);
        let result = square(app.add(doubled, doubled));
        let mut graph = app.sdk_graph(&[result]);
        app.allocate(null_mut());
        app.set(x, &[1.0, 2.0]);

        let mut own_runs = Vec::new();
        let is_add = |node: &ggml_plugin_sdk::Node<'_>| matches!(node.op(), Op::Binary { op: BinaryOp::Add, .. });
        let outcome = fallback.run(&mut graph, is_add, |graph, nodes| {
            own_runs.push(nodes.len());
            for node in nodes {
                let Op::Binary { a, b, .. } = *node.op() else { panic!("{node}") };
                let (mut sums, b) = graph.views_in_place(node.output(), a, b)?;
                sums.row_mut::<f32>([0; 3]).iter_mut().zip(b.row::<f32>([0; 3])).for_each(|(sum, b)| *sum += b);
            }
            Ok(())
        });
        assert_eq!((outcome, own_runs, app.get(result)), (Ok(()), vec![2], vec![16.0, 1296.0]));

        // A stock plugin would dereference a device buffer's fake address, so the fallback must refuse the node.
        let mut on_device = app.sdk_graph(&[square(app.tensor(Type::F32, &[2]))]);
        app.allocate(app.start(Scripted::default()).device);
        let refused = fallback.run(&mut on_device, |_| false, |_, _| Ok(())).unwrap_err().to_string();
        assert!(refused.starts_with("neither this backend nor libggml-cpu"), "{refused}");
    });
}

#[test]
fn the_best_variant_is_a_c_plugin_that_loads() {
    in_child(&["variants"], |_| {
        let release = Release("0.29.0");
        let (app, folder) = (Application::new(release), App::new(release, &[]));
        folder.keep_cpu_plugins(&["libggml-cpu-x64.so", "libggml-cpu-sse42.so"]);
        std::fs::write(folder.path().join("libggml-cpu-empty.so"), "").unwrap();
        let best =
            || unsafe { ForeignDevice::best_variant(app.core, folder.path(), "cpu") }.map(|best| best.to_string());
        assert_eq!(best().as_deref(), Some("libggml-cpu-sse42.so"));

        folder.keep_cpu_plugins(&[]);
        folder.add_as(&plugin("example-rust"), "libggml-cpu-rust.so");
        assert_eq!(best(), None);
    });
}

#[test]
fn a_stock_plugin_lends_each_of_its_threads() {
    in_each_layout(|release| {
        let app = Application::new(release);
        let stock = unsafe { ForeignDevice::best_variant(app.core, &release.bin(), "cpu") }.unwrap();
        let mut fallback = Fallback::new(&stock).unwrap();
        fallback.set_thread_count(2);
        let threads = Mutex::new(HashSet::new());
        for _ in 0..3 {
            fallback.broadcast(&|| _ = threads.lock().unwrap().insert(std::thread::current().id())).unwrap();
        }
        let threads = threads.into_inner().unwrap();
        assert!(threads.len() == 2 && threads.contains(&std::thread::current().id()), "{threads:?}");
        assert!(fallback.broadcast(&|| panic!("on purpose")).is_err());
    });
}
