//! Rust and C plugins side by side in one process.

use ggml_host::{Context, Graph, Host, LoadOptions, Probe, Scheduler, Type, Unary};
use ggml_testkit::{in_each_release, plugin};

#[test]
fn one_graph_is_split_over_a_rust_plugin_a_c_plugin_and_the_stock_cpu() {
    in_each_release(|release| {
        let options = LoadOptions::new().path(release.bin()).plugin(plugin("example-rust")).plugin(plugin("example-c"));
        let host = Host::load(&options.probe(Probe::Helper(env!("CARGO_BIN_EXE_ggml-host").into()))).unwrap();
        let devices = ["ExampleRust0", "ExampleC0", "CPU"].map(|name| host.select(name).unwrap());
        let weights = |device: usize, values: [f32; 4]| {
            let context = Context::new(host.core().unwrap());
            let weights = context.tensor(Type::F32, &[2, 2]).unwrap();
            context.allocate_weights(&devices[device].buffer_type().unwrap()).unwrap();
            weights.write(&values).unwrap();
            weights
        };

        // The scheduler runs each matmul on the device that holds its weights. Neither example plugin supports RELU.
        let context = Context::new(host.core().unwrap());
        let input = context.tensor(Type::F32, &[2]).unwrap();
        let first = context.mul_mat(&weights(0, [1.0, 2.0, -3.0, 4.0]), &input).unwrap();
        let rectified = context.unary(Unary::Relu, &first).unwrap();
        let second = context.mul_mat(&weights(1, [5.0, 6.0, -7.0, 8.0]), &rectified).unwrap();
        let graph = Graph::new(&[&second]).unwrap();
        let scheduler = Scheduler::new(&devices.each_ref().map(|device| device.stream().unwrap()), &graph).unwrap();

        for (values, expected) in [([10.0_f32, 1.0], [60.0, -84.0]), ([1.0, 10.0], [327.0, 149.0])] {
            input.write(&values).unwrap();
            scheduler.compute().unwrap();
            assert_eq!(second.read::<f32>().unwrap(), expected);
        }
        let places = [&first, &rectified, &second].map(|node| scheduler.device_of(node).unwrap().name());
        assert_eq!(places, ["ExampleRust0", "CPU", "ExampleC0"]);
    });
}
