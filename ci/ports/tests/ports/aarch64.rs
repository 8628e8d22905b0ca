//! The aarch64 build under qemu, with the real Arm build of ggml.

use crate::port::{Application, PRODUCT, Port};
use ggml_testkit::run;

/// It has dot products and half floats, and no SVE.
const NEOVERSE_N1: Port = Port::Aarch64("neoverse-n1");

#[test]
fn stock_ggml_computes_with_the_reference_plugin() {
    let application = Application::new(NEOVERSE_N1);
    let mut compute = application.compute();
    let computed = run(compute.env("GGML_BACKEND_PATH", NEOVERSE_N1.plugin("cpu-ref")).arg("CPU-ref")).success();
    assert_eq!(computed.stdout.trim_end(), PRODUCT, "{computed}");
}
