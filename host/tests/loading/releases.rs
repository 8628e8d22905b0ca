//! Tests the loader against real ggml releases.

use crate::support::*;
use ggml_host::{Attention, Context, Device, Graph, Host, Rope, RopeMode, SortOrder, Type, Unary, Verdict};
use ggml_testkit::{RELEASES, Release, conda, in_each_release, plugin, project, run};
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

#[test]
fn each_release_gets_the_stock_loaders_variant_and_the_rust_example() {
    let (folder, example) = (scratch(), plugin("example-rust"));
    let stock_loader = folder.path().join("stock-loader");
    for release in RELEASES {
        let rpath = format!("-Wl,-rpath,{}", release.bin().display());
        let mut cc = Command::new("cc");
        run(cc
            .arg(project().join("ci/upstream/stock-loader.c"))
            .arg(release.registry())
            .args([&rpath, "-o"])
            .arg(&stock_loader))
        .success();
        let stock = run(command_at(&stock_loader).arg(release.bin())).success();
        let picked = stock.stderr.lines().find_map(|line| line.split_once("loaded CPU backend from ")).unwrap().1;

        let mut list = command();
        let listed = Diagnosis::of(
            list.args(["--list-devices", "--json", "--path"]).arg(release.bin()).arg("--plugin").arg(&example),
        );
        assert_eq!(listed.devices(), ["CPU", "ExampleRust0"], "{release}");
        assert_eq!(listed.column("devices", "plugin")[0], picked, "{release}");
        assert_eq!(listed.json["core"]["version"], release.0);
        assert_eq!(listed.run.stderr, "");
    }
}

/// Copies the CPU plugin of `other` into `folder`, beside a link to the core of `core` under the name that the plugin
/// needs.
fn transplant(core: Release, other: Release, folder: &std::path::Path) -> std::path::PathBuf {
    let file = write(folder.join(format!("{other}/libggml-cpu.so")), fs::read(other.avx2_plugin()).unwrap());
    for name in ["libggml-base.so", "libggml-base.so.1"] {
        symlink(core.core(), file.with_file_name(name)).unwrap();
    }
    file
}

/// Computes operations, types and sizes that the probe does not try, and returns the results.
fn beyond_the_probe(device: &Device) -> Vec<Vec<f32>> {
    let context = Context::new(device.core());
    let tensor = |ty, shape: &[usize]| context.tensor(ty, shape).unwrap();
    let (weights, x, cache) =
        (tensor(Type::Q8_0, &[64, 64]), tensor(Type::F32, &[64, 6]), tensor(Type::F16, &[64, 256]));
    let positions = tensor(Type::I32, &[6]);
    let product = context.mul_mat(&weights, &x).unwrap();
    let heads = context.reshape(&product, &[64, 1, 6]).unwrap();
    let mut neox = Rope::new(RopeMode::Neox, 32);
    neox.offset = if device.core().has(c"ggml_rope_set_offset") { 16 } else { 0 };
    let order = context.argsort(&x, SortOrder::Descending).unwrap();
    let results = [
        context.rope(&heads, &positions, neox),
        context.flash_attention(&product, &cache, &cache, Attention::new(0.125, None)),
        context.unary(Unary::GeluErf, &product),
        context.concat(&x, &product, 0),
        context.pad(&x, [3, 1, 0, 0]),
        context.get_rows(&cache, &context.view(&order, &[8], &[], 0).unwrap()),
    ]
    .map(Result::unwrap);
    let _buffers = context.allocate(&device.buffer_type().unwrap()).unwrap();
    for input in [&weights, &x, &cache] {
        input.write_f32(&Vec::from_iter((0..input.elements()).map(|index| (index as f32 * 0.37).sin()))).unwrap();
    }
    positions.write(&[0, 1, 2, 30, 40, 500]).unwrap();
    device.stream().unwrap().compute(&Graph::new(&results.each_ref()).unwrap()).unwrap();
    results.iter().map(|result| result.read_f32().unwrap()).collect()
}

#[test]
fn a_plugin_of_another_release_is_refused_or_computes_correctly() {
    in_each_release(|release| {
        let folder = scratch();
        let host = Host::load(&options().plugin(release.avx2_plugin())).unwrap();
        let expected = beyond_the_probe(&host.select("cpu").unwrap());
        for other in RELEASES.into_iter().filter(|other| *other != release) {
            let file = transplant(release, other, folder.path());
            let report = host.load_more(&options().plugin(&file)).unwrap().remove(0);
            println!("core {release}, plugin {other}: {}: {:?}", report.verdict, report.reason);
            assert!(report.probed, "the core's name must resolve");
            if report.verdict == Verdict::Loaded {
                let got = beyond_the_probe(&host.backend_of(&file).unwrap().devices().unwrap()[0]).concat();
                assert!(got.iter().zip(expected.concat()).all(|(got, expected)| (got - expected).abs() < 1e-2));
            } else {
                assert_eq!(report.verdict, Verdict::Incompatible);
                assert!(report.reason.unwrap().contains("ggml "));
            }
        }
    });
}

#[test]
fn ollamas_patched_core_is_refused_with_the_reason_also_without_a_probe() {
    let folder = conda("ollama").join("lib/ollama");
    for more in [&[][..], &["--no-probe"]] {
        let refused = run(command().arg("--list-devices").arg("--core").arg(&folder).args(more));
        assert!(refused.status.code() == Some(1) && refused.stderr.contains("16 device slots"), "{refused}");
    }
}
