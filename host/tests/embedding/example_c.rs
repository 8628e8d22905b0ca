//! Tests the example C plugin, and with it the headers for C plugin authors.

use crate::product::utf8;
use crate::support::{RELEASE, compile, scratch, write};
use ggml_plugin_abi::Module;
use ggml_plugin_abi::sys::{ggml_backend_init_t, ggml_backend_score_t};
use ggml_testkit::{App, RELEASES, SuiteRun, conda, in_child, plugin, run};
use std::process::Command;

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
        // SAFETY: the library is our own example plugin, and its exports are called with the signatures that it
        // defines.
        unsafe {
            let module = Module::open(&plugin("example-c")).unwrap();
            assert_eq!(module.function::<ggml_backend_score_t>(c"ggml_backend_score").unwrap()(), 0);
            assert!(module.function::<ggml_backend_init_t>(c"ggml_backend_init").unwrap()().is_null());
        }
    });
}

#[test]
fn in_a_patched_core_it_scores_zero_and_says_why() {
    let folder = scratch();
    let patched = |name: &str, patch: &str| {
        let (core, rpath) = (folder.path().join(name), format!("-Wl,-rpath,{}", RELEASE.bin().display()));
        compile(&write(folder.path().join("patch.c"), patch), &core, &[utf8(&RELEASE.core()), &rpath]);
        core
    };
    let larger_properties = "void ggml_backend_dev_get_props(void *d, void *props) { __builtin_memset(props, 0, 88); }";
    let cores = [
        (conda("ollama").join("lib/ollama/libggml-base.so"), "unknown layout"),
        (patched("libversion.so", "void *ggml_version(void) { return 0; }"), "ggml_version"),
        (patched("libnames.so", "void *ggml_op_name(int op) { return 0; }"), "ggml_op_name"),
        (patched("libproperties.so", larger_properties), "device properties"),
    ];
    let script =
        "import ctypes, sys; core, plugin = map(ctypes.CDLL, sys.argv[1:]); print(plugin.ggml_backend_score())";
    for (core, words) in cores {
        let scored = run(Command::new("python3").args(["-c", script]).arg(core).arg(plugin("example-c"))).success();
        assert!(scored.stdout == "0\n" && scored.stderr.contains(words), "{scored}");
    }
}
