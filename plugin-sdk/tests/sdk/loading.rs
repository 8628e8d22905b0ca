//! Loads one build of the Rust example into ggml's own loaders, and into processes where it must refuse to start.

use ggml_testkit::{App, Finished, RELEASES, Release, SuiteRun, plugin, run};
use std::path::Path;
use std::process::Command;

/// Runs a Python script with the example's path in `plugin` and the given paths in `files`. Python's `ctypes` opens
/// libraries with `RTLD_LOCAL`.
fn python(script: &str, files: &[&Path]) -> Finished {
    let script = format!("import ctypes, sys\nplugin, *files = sys.argv[1:]\n{script}");
    let mut python = Command::new("python3");
    run(python.args(["-c", &script]).arg(plugin("example-rust")).args(files).env_remove("GGML_PLUGIN_LOG")).success()
}

#[test]
fn the_example_passes_upstreams_suite_in_every_release() {
    for release in RELEASES {
        let app = App::new(release, &["ops"]);
        let mut suite = app.suite_command(&plugin("example-rust"), "ExampleRust0");
        // The small shapes only: the example's kernels are plain loops.
        let small = r"type=f32,ne=\[10,5,|type_a=f32,type_b=f32,m=16,n=[1-9],";
        let passed = SuiteRun::passing(suite.args(["-o", "ADD,MUL,MUL_MAT", "-p", small])).passed;
        for op in ["ADD(", "MUL(", "MUL_MAT("] {
            assert!(passed.iter().filter(|case| case.starts_with(op)).count() >= 9, "{op} in {release}");
        }
    }
}

#[test]
fn of_two_cores_a_plugin_takes_that_of_its_loader() {
    let script = "
old, new = (ctypes.CDLL(file) for file in files)
new.ggml_backend_load.restype = ctypes.POINTER(ctypes.c_int)
print('api_version', new.ggml_backend_load(plugin.encode())[0])";
    let loaded = python(script, &[&Release("0.9.4").registry(), &Release("1.0.0").registry()]);
    assert_eq!(loaded.stdout, "api_version 3\n", "{loaded}");
}

#[test]
fn without_a_core_the_score_is_zero_and_says_why() {
    let scored = python("print(ctypes.CDLL(plugin).ggml_backend_score())", &[]);
    assert!(scored.stdout == "0\n" && scored.stderr.contains("ExampleRust: scores 0: no ggml core"), "{scored}");
}

#[test]
fn in_ollamas_patched_core_a_plugin_scores_zero_and_says_why() {
    let script = "
core, plugin = ctypes.CDLL(files[0]), ctypes.CDLL(plugin)
print('score', plugin.ggml_backend_score(), 'init', plugin.ggml_backend_init())";
    let refused = python(script, &[&ggml_testkit::conda("ollama").join("lib/ollama/libggml-base.so")]);
    assert_eq!(refused.stdout, "score 0 init 0\n");
    assert!(refused.stderr.contains("16 device slots, 17 stream slots, 7 buffer-type slots"), "{refused}");
}

#[test]
fn an_unknown_layout_scores_zero_and_tells_the_applications_log() {
    // Simulates a future release: a real core, except that its buffers have two more slots.
    let folder = tempfile::tempdir().unwrap();
    let (source, core) = (folder.path().join("future.c"), folder.path().join("libfuture.so"));
    let future = "void *ggml_backend_buffer_get_type(void **buffer) { return buffer[16]; }
        void *ggml_backend_buffer_init(void) { return 0; }";
    std::fs::write(&source, future).unwrap();
    let real = Release("0.29.0");
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", "-Wl,--no-as-needed", "-o"]).args([&core, &source, &real.core()]);
    run(compile.arg(format!("-Wl,-rpath,{}", real.bin().display()))).success();

    let script = "
core = ctypes.CDLL(files[0], ctypes.RTLD_GLOBAL)
log = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda _, text, __: print(text.decode()))
core.ggml_log_set(log, None)
plugin = ctypes.CDLL(plugin)
print('score', plugin.ggml_backend_score(), 'init', plugin.ggml_backend_init())";
    let refused = python(script, &[&core]);
    assert!(
        refused.stdout.contains("has an unknown layout") && refused.stdout.contains("16 buffer slots"),
        "{refused}"
    );
    assert!(refused.stdout.ends_with("score 0 init 0\n"), "{refused}");
}
