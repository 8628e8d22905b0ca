//! The aarch64 build under qemu, with the real Arm build of ggml.

use crate::listing::{LIST, Listing, passed_check, text};
use crate::port::{Application, COMPUTE_OUTPUT, Port};
use ggml_testkit::run;
use std::fs;

/// A CPU with the dot-product and FP16 extensions, but without SVE.
const NEOVERSE_N1: Port = Port::Aarch64("neoverse-n1");

#[test]
fn the_real_variants_are_ranked_for_each_processor() {
    let up_to_sve2 = ["armv8.6_2", "armv8.6_1", "armv8.2_3", "armv8.2_2", "armv8.2_1", "armv8.0_1"];
    let with_sme = [&["armv9.2_2", "armv9.2_1"], &up_to_sve2[..]].concat();
    for (processor, ranking) in [
        ("cortex-a53", &up_to_sve2[5..]),
        ("neoverse-n1", &up_to_sve2[3..]),
        ("max,sme=off", &up_to_sve2[..]),
        ("max", &with_sme),
    ] {
        let application = Application::new(Port::Aarch64(processor));
        assert_eq!(Listing::of(&mut application.host(LIST)).ranking(), ranking, "on {processor}");
    }
}

#[test]
fn check_passes_the_best_real_variant_with_repacked_weights() {
    let application = Application::new(NEOVERSE_N1);
    let device = passed_check(&mut application.host(&["check"]));
    assert!(text(&device["plugin"]).ends_with("libggml-cpu-armv8.2_2.so"), "{}", device["plugin"]);
}

#[test]
fn alone_the_command_uses_its_bundled_core_and_refuses_an_x86_plugin() {
    let application = Application::empty(NEOVERSE_N1);
    let foreign = Port::X86("max").release().join("bin/libggml-cpu-haswell.so");
    application.write("libggml-cpu-haswell.so", fs::read(foreign).unwrap());
    let listing = Listing::of(application.host(LIST).env("XDG_CACHE_HOME", application.path().join("cache")));
    listing.expect("libggml-cpu-haswell.so", "incompatible", &["x86_64", "aarch64"]);
    listing.expect("built-in:cpu-rs", "loaded", &[]);
    assert!(text(&listing.json["core"]["path"]).contains("ggml-host/cores-1"), "{}", listing.run);
}

#[test]
fn stock_ggml_computes_with_the_reference_plugin() {
    let application = Application::new(NEOVERSE_N1);
    let mut compute = application.compute();
    let computed = run(compute.env("GGML_BACKEND_PATH", NEOVERSE_N1.plugin("cpu-ref")).arg("CPU-ref")).success();
    assert_eq!(computed.stdout.trim_end(), COMPUTE_OUTPUT, "{computed}");
}
