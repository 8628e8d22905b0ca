//! What reaches the plugin is what would reach it in the application's own process.

use crate::rig::{NEW, OLD, RECENT, Vendor, device_of, isolating, llama, options, small_model};
use ggml_device_testkit::{Job, assert_close, assert_fusion_is_invisible, assert_ranges_read_back, assert_same_on};
use ggml_device_testkit::{bytes_of, noise, pattern, stream_on};
use ggml_host::{Context, Graph, Host, Result, Scheduler, Tensor, Type, Unary};
use ggml_testkit::{RELEASES, in_releases, run};
use std::fs;
use std::process::Command;

pub fn layer(context: &Context) -> Result<Tensor> {
    let (weights, input) = (context.tensor(Type::Q8_0, &[64, 24])?, context.tensor(Type::F32, &[64, 3])?);
    // GELU_ERF has another number in 0.9.4.
    context.rms_norm(&context.unary(Unary::GeluErf, &context.mul_mat(&weights, &input)?)?, 1e-5)
}

/// The record has each node's order, parameters, use count, flags, strides, offset and buffer usage.
#[test]
fn a_plugin_sees_the_same_graphs_as_in_process() {
    let (app, vendor) = (llama(RECENT), Vendor::npu(RECENT));
    let record = vendor.folder.path().join("graphs");
    let generate = |mut command: Command| {
        fs::write(&record, "").unwrap();
        // The probe's graphs would be recorded too.
        let logits =
            run(command.env("GGML_HOST_PROBE", "off").arg("generate").arg(small_model()).arg("3")).success().stdout;
        (logits, fs::read_to_string(&record).unwrap())
    };
    let mut direct = app.command("llama");
    direct.env("GGML_BACKEND_PATH", &vendor.plugin);
    let (expected, actual) = (generate(direct), generate(isolating(&vendor.plugin, &app, "llama")));
    assert!(expected.1.lines().count() > 300 && expected.1.contains("uses=2"), "{}", expected.1);
    expected.1.lines().zip(actual.1.lines()).for_each(|(expected, actual)| assert_eq!(actual, expected));
    assert_eq!((actual.0, actual.1.len()), (expected.0, expected.1.len()));
}

#[test]
fn transfers_of_any_range_and_size_arrive() {
    in_releases(&[NEW], |release| {
        let vendor = Vendor::npu(OLD);
        let host = Host::load(&options(release, &[&vendor.plugin])).unwrap();
        let npu = device_of(&host, &vendor.plugin);
        // The plugin's core lacks the last type.
        assert_ranges_read_back(&npu, &[Type::F32, Type::Q8_0, Type::F8_E4M3], &[32, 96], 40);

        // This is more than the whole window, and the NPU aborts unless it gets the transfer in one piece.
        let context = Context::new(npu.core());
        let [large, copy] = [(); 2].map(|()| context.tensor(Type::I8, &[41 << 20]).unwrap());
        context.allocate(&npu.buffer_type().unwrap()).unwrap();
        let bytes = Vec::from_iter(pattern(1021, 1).repeat(large.bytes() / 1021 + 1).drain(..large.bytes()));
        large.write_bytes(0, &bytes).unwrap();
        large.copy_to(&copy).unwrap();
        assert!(bytes_of(&copy) == bytes);
        copy.fill_bytes(2, 3, 7).unwrap();
        assert_eq!(bytes_of(&copy)[1..6], [bytes[1], 7, 7, 7, bytes[5]]);
        assert!(npu.buffer_type().unwrap().allocate(1 << 40).is_err());
    });
}

#[test]
fn random_graphs_with_views_and_in_place_results_are_the_same_node_by_node() {
    in_releases(&[RELEASES[0]], |release| {
        // This release's CPU plugin fuses nothing, so it writes every result.
        let vendor = Vendor::npu(OLD);
        let host = Host::load(&options(release, &[&vendor.plugin])).unwrap();
        let npu = device_of(&host, &vendor.plugin);
        assert_same_on([&npu, &device_of(&host, &release.avx2_plugin())], 1e-9, layer);
        assert_fusion_is_invisible(&npu, 0..6);
    });
}

#[test]
fn the_scheduler_runs_a_declined_node_elsewhere() {
    in_releases(&[NEW], |release| {
        let vendor = Vendor::npu(RELEASES[0]);
        let host = Host::load(&options(release, &[&vendor.plugin])).unwrap();
        let (npu, cpu) = (device_of(&host, &vendor.plugin), device_of(&host, &release.avx2_plugin()));
        let context = Context::new(npu.core());
        let x = context.tensor(Type::F32, &[4]).unwrap();
        context.allocate_weights(&npu.buffer_type().unwrap()).unwrap();
        let doubled = context.add(&x, &x).unwrap();
        let sums = context.cumsum(&doubled).unwrap();
        let result = context.mul(&sums, &x).unwrap();
        let scheduler = Scheduler::new(&[stream_on(&npu), stream_on(&cpu)], &Graph::new(&[&result]).unwrap()).unwrap();
        assert_eq!([&doubled, &sums, &result].map(|node| scheduler.device_of(node).unwrap()), [&npu, &cpu, &npu]);
        for scale in [1.0_f32, 2.0] {
            x.write(&[1.0, 2.0, 3.0, 4.0].map(|value| value * scale)).unwrap();
            scheduler.compute().unwrap();
            assert_eq!(result.read::<f32>().unwrap(), [2.0, 12.0, 36.0, 80.0].map(|value| value * scale * scale));
        }
    });
}

#[test]
fn an_isolated_cpu_computes_on_the_applications_own_memory() {
    in_releases(&[NEW], |release| {
        let host = Host::load(&options(release, &[&OLD.avx2_plugin()])).unwrap();
        let (bridged, stock) = (device_of(&host, &OLD.avx2_plugin()), device_of(&host, &release.avx2_plugin()));
        let [first, second] = [(); 2].map(|()| Job::new(&stock, layer));
        let stream = stream_on(&bridged);
        for seed in [5, 6] {
            for job in [&first, &second] {
                job.leaves[1].write_f32(&noise(job.leaves[1].elements(), seed)).unwrap();
            }
            assert_close(&first.run(&stream), &second.run(&stream_on(&stock)), 1e-9);
        }
    });
}

#[test]
fn threads_share_several_bridged_plugins() {
    in_releases(&[RECENT], |release| {
        let vendors = [OLD, NEW].map(Vendor::npu);
        let plugins = [&*vendors[0].plugin, &vendors[1].plugin, &RELEASES[0].avx2_plugin()];
        let host = Host::load(&options(release, &plugins)).unwrap();
        let stock = device_of(&host, &release.avx2_plugin());
        std::thread::scope(|scope| {
            for (seed, plugin) in plugins.iter().cycle().take(9).enumerate() {
                let (device, stock) = (device_of(&host, plugin), &stock);
                scope.spawn(move || {
                    let [(job, stream), (twin, cpu)] = [&device, stock].map(|it| (Job::new(it, layer), stream_on(it)));
                    for round in 0..30 {
                        let input = noise(job.leaves[1].elements(), 100 * seed + round);
                        [&job, &twin].into_iter().for_each(|job| job.leaves[1].write_f32(&input).unwrap());
                        assert_close(&job.run(&stream), &twin.run(&cpu), 1e-9);
                    }
                });
            }
        });
    });
}
