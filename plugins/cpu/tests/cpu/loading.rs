//! Loading the plugin file: its score, its library dependencies, and use from Python.

use crate::llama::avx2_app;
use crate::rig::NEWEST;
use ggml_plugin_sdk::Core;
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::abi::sys::ggml_backend_score_t;
use ggml_testkit::{App, RELEASES, Release, in_each_release, plugin, run};
use std::path::Path;
use std::process::Command;

fn score(file: &Path) -> Option<i32> {
    let module = unsafe { Module::open(file) }.unwrap();
    unsafe { module.function::<ggml_backend_score_t>(c"ggml_backend_score").map(|score| score()) }
}

#[test]
fn it_outscores_only_the_variants_that_it_was_measured_to_beat() {
    let processor = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    // Zen 4 and later can run every variant up to `zen4`, and no higher one.
    let beats_all = processor.contains("AuthenticAMD") && processor.contains("avx512_bf16");
    let mut beaten = vec!["x64", "sse42", "sandybridge", "ivybridge", "piledriver", "haswell"];
    if processor.contains("avx512_vnni") {
        beaten.extend(["alderlake", "skylakex", "cannonlake", "cascadelake", "icelake"]);
    }
    in_each_release(|release| {
        unsafe { Core::open(&release.core()) }.unwrap();
        let ours = score(&plugin("cpu")).unwrap();
        assert!(ours > score(&release.avx2_plugin()).unwrap_or(0));
        for file in release.bin().read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let name = file.file_stem().unwrap().to_str().unwrap();
            let Some(variant) = name.strip_prefix("libggml-cpu-") else { continue };
            let theirs = score(&file).unwrap();
            assert!(theirs == 0 || (theirs < ours) == (beats_all || beaten.contains(&variant)), "{variant}: {theirs}");
        }
    });
}

#[test]
fn on_an_emulated_processor_that_lacks_an_extension_it_scores_zero_and_stock_is_loaded() {
    let app = App::new(Release("0.29.0"), &["ops"]);
    app.add(&plugin("cpu"));
    let load = |processor: &str| {
        let mut emulator = Command::new("qemu-x86_64");
        emulator.args(["-cpu", processor]).arg(app.path().join("test-backend-ops")).args(["support", "-b", "none"]);
        run(emulator.current_dir(app.path()).env_remove("GGML_BACKEND_PATH").env_remove("GGML_PLUGIN_LOG"))
    };
    let capable = load("Haswell");
    assert!(capable.stderr.contains("libggml-cpu-rs.so"), "{capable}");
    // Without XSAVE, CPUID still reports AVX2, but the OS cannot enable it.
    for processor in ["Nehalem", "Haswell,-avx2", "Haswell,-fma", "Haswell,-xsave"] {
        let loaded = load(processor);
        assert!(loaded.stderr.contains("scores 0: it needs AVX2, FMA and F16C"), "{loaded}");
        assert!(!loaded.stderr.contains("libggml-cpu-rs.so"), "{loaded}");
    }
}

#[test]
fn the_switch_takes_a_name_as_people_type_it_and_an_unusable_one_leaves_stock_in_place() {
    let app = avx2_app(NEWEST, &["ops"]);
    app.add(&plugin("cpu"));
    let load =
        |name: &str| run(app.command("test-backend-ops").args(["support", "-b", "none"]).env("GGML_CPU_RS_ISA", name));
    for name in ["", " ", "avx2", " AVX_2\r"] {
        let loaded = load(name);
        assert!(loaded.stderr.contains("libggml-cpu-rs.so"), "{name:?}: {loaded}");
    }
    for name in ["i8mm", "fastest"] {
        let loaded = load(name);
        let reason = format!("GGML_CPU_RS_ISA is \"{name}\", and this CPU has only: ");
        assert!(loaded.stderr.contains(&reason) && loaded.stderr.contains("libggml-cpu.so"), "{loaded}");
        assert!(!loaded.stderr.contains("libggml-cpu-rs.so"), "{loaded}");
    }
}

#[test]
fn it_needs_no_cxx_runtime_no_openmp_and_no_ggml_library() {
    let dynamic = run(Command::new("readelf").args(["--dynamic", "--wide"]).arg(plugin("cpu"))).success();
    let needed: Vec<_> = dynamic.stdout.lines().filter(|line| line.contains("(NEEDED)")).collect();
    let allowed = ["libc.so", "libm.so", "libgcc_s.so", "libdl.so", "libpthread.so", "ld-linux"];
    assert!(
        !needed.is_empty() && needed.iter().all(|line| allowed.iter().any(|name| line.contains(name))),
        "{needed:?}"
    );
}

#[test]
fn it_loads_and_computes_inside_python() {
    for release in [RELEASES[0], Release("0.29.0"), NEWEST] {
        let app = avx2_app(release, &[]);
        app.add(&plugin("cpu"));
        let mut python = Command::new("python3");
        python.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cpu/compute.py")).env("GGML_PLUGIN_LOG", "info");
        let computed = run(python.arg(app.path().join(release.registry().file_name().unwrap()))).success();
        assert_eq!(computed.stdout, "[4064, -1, 12192]\n", "{computed}");
        assert_eq!([computed.counter("mul_mat"), computed.counter("handed_over")], [1, 1], "{computed}");
    }
}
