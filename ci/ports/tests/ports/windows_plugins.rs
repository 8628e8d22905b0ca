//! Our DLLs in the real Windows build of ggml and llama.cpp, which Visual C++'s runtime serves.

use crate::port::{Application, Port};
use ggml_testkit::SuiteRun;

#[test]
fn upstreams_suite_passes_the_reference_dll() {
    let application = Application::new(Port::Windows);
    application.add(&Port::Windows.plugin("cpu-ref"));
    let mut suite = application.command("test-backend-ops.exe");
    suite.env("GGML_BACKEND_PATH", "ggml-cpu-ref.dll").args(["test", "-b", "CPU-ref"]);
    let run = SuiteRun::passing(suite.args(["-o", "RMS_NORM,SILU,SCALE,ARGMAX"]));
    assert!(run.passed.len() >= 20, "{}", run.finished);
}
