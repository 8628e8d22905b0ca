//! The C example, and through it the headers for C plugin authors.

use ggml_plugin_abi::Module;
use ggml_plugin_abi::sys::{ggml_backend_init_t, ggml_backend_score_t};
use ggml_testkit::{App, RELEASES, SuiteRun, in_child, plugin};

#[test]
fn one_binary_passes_upstreams_suite_in_every_release() {
    for release in RELEASES {
        let app = App::new(release, &["ops"]);
        let mut suite = app.suite_command(&plugin("example-c"), "ExampleC0");
        suite.args(["-o", "ADD,MUL,MUL_MAT", "-p", r"type=f32,ne=\[10,|type_a=f32,type_b=f32,m=16,n=16,"]);
        let passed = SuiteRun::passing(suite.env("OMP_WAIT_POLICY", "passive")).passed;
        for op in ["ADD(", "MUL(", "MUL_MAT("] {
            assert!(passed.iter().any(|case| case.starts_with(op)), "{release} ran no {op}");
        }
    }
}

#[test]
fn it_refuses_a_process_without_a_core() {
    in_child(&["no core"], |_| {
        // SAFETY: our own plugin, and its exports' signatures.
        unsafe {
            let module = Module::open(&plugin("example-c")).unwrap();
            assert_eq!(module.function::<ggml_backend_score_t>(c"ggml_backend_score").unwrap()(), 0);
            assert!(module.function::<ggml_backend_init_t>(c"ggml_backend_init").unwrap()().is_null());
        }
    });
}
