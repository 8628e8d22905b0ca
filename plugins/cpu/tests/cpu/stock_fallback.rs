//! Which stock backend becomes the fallback when the files beside the plugin are from another release or damaged.

use crate::rig::{Backend, NEWEST, Rig, relative_error};
use ggml_backend_cpu_ref::ReferenceBackend;
use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::{Type, entry_points};
use ggml_testkit::{App, Finished, RELEASES, Release, dist, in_child, in_releases, plugin, run};
use std::ffi::{CString, c_char};
use std::path::Path;
use std::process::Command;

const HASWELL: &str = "libggml-cpu-haswell.so";

/// The release's stock CPU plugin with the lowest score.
fn lowest(release: Release) -> &'static str {
    if release == NEWEST { "libggml-cpu.so" } else { "libggml-cpu-x64.so" }
}

/// An application with our plugin and only the lowest-scoring stock CPU plugin.
fn app_with_ours(release: Release) -> App {
    let app = App::new(release, &["ops"]);
    app.keep_cpu_plugins(&[lowest(release)]);
    app.add(&plugin("cpu"));
    app
}

fn stale_pairs() -> Vec<(Release, Release)> {
    let pairs = RELEASES.into_iter().flat_map(|core| RELEASES.map(|stale| (core, stale)));
    pairs.filter(|(core, stale)| core != stale).collect()
}

/// Lets the application's own loader pick its CPU backend.
fn rig_under_stock_loader(app: &App, release: Release) -> Rig {
    let registry = unsafe { Module::open(&app.path().join(release.registry().file_name().unwrap())) }.unwrap();
    let folder = CString::new(app.path().as_os_str().as_encoded_bytes()).unwrap();
    unsafe {
        let load: extern "C" fn(*const c_char) = registry.function(c"ggml_backend_load_all_from_path").unwrap();
        load(folder.as_ptr());
    }
    registry.keep_loaded();
    let ours = app.path().join("libggml-cpu-rs.so");
    assert!(Module::loaded().iter().any(|module| module.path() == ours), "the loader chose another plugin");
    Rig::with_files(&app.path().join("libggml-base.so"), &ours)
}

fn fallback_of(rig: &Rig) -> String {
    rig.cpu.diagnostics().kernels.into_iter().find(|(what, _)| what == "other operations").unwrap().1
}

/// Checks three operations that go to the fallback and that a mismatched release would get wrong: one early in ggml's
/// numbering, one late, and one whose meaning changed.
fn check_handed_over_nodes(rig: &Rig) {
    let x = rig.random(Type::F32, &[256, 2, 3]);
    let rotated = node!(rig.rope(rig.random(Type::F16, &[64, 2, 3]), rig.tensor(Type::I32, &[3], &[1, 2, 3]), 16, 0));
    if rig.core.has(c"ggml_rope_set_offset") {
        unsafe { rig.function::<unsafe extern "C" fn(_, i32) -> usize>(c"ggml_rope_set_offset")(rotated, 32) };
    }
    let matmul = node!(rig.mul_mat(rig.random(Type::TQ2_0, &[256, 8]), x));
    let reference = Backend::start(rig.core, entry_points::<ReferenceBackend>().init());
    for result in [matmul, node!(rig.elu(x)), node!(rig.cast(rotated, Type::F32.0))] {
        let error = relative_error(&rig.compute(result), &rig.compute_on(&reference, result));
        assert!(error < 5e-4, "{error}");
    }
    assert!(rig.cpu.counter("handed_over") >= 3);
}

#[test]
fn under_the_stock_loader_a_variant_of_any_other_release_gets_no_node() {
    let pairs = stale_pairs();
    let names: Vec<_> = pairs.iter().map(|(core, stale)| format!("core {core}, variant of {stale}")).collect();
    in_child(&Vec::from_iter(names.iter().map(String::as_str)), |index| {
        let (release, stale) = pairs[index];
        let app = app_with_ours(release);
        app.add_as(&stale.avx2_plugin(), HASWELL);
        let rig = &rig_under_stock_loader(&app, release);
        assert_eq!(fallback_of(rig), lowest(release));
        check_handed_over_nodes(rig);
    });
}

fn under_the_host(app: &App, arguments: &[&str]) -> Finished {
    let mut command = Command::new(dist("host").join("bin/ggml-host"));
    run(command.args(arguments).arg("--path").arg(app.path()).env_remove("GGML_BACKEND_PATH"))
}

#[test]
fn under_the_host_it_is_not_blamed_for_a_variant_of_any_other_release_and_that_one_is_named() {
    for (release, stale) in stale_pairs() {
        let app = app_with_ours(release);
        app.add_as(&stale.avx2_plugin(), HASWELL);
        let report = under_the_host(&app, &["doctor", "--json"]);
        let json: serde_json::Value = serde_json::from_str(&report.stdout).unwrap();
        let verdict = |file: &str| {
            let mut plugins = json["plugins"].as_array().unwrap().iter();
            plugins.find(|plugin| plugin["path"].as_str().unwrap().ends_with(file)).unwrap()["verdict"].clone()
        };
        assert_eq!(verdict("libggml-cpu-rs.so"), "loaded", "{release} with {stale}: {report}");
        // A newer variant may pass the host's probe, and be rejected only by the plugin's own checks.
        let is_named = verdict(HASWELL) != "outranked" || report.stderr.contains(&format!("{HASWELL} is no fallback"));
        assert!(is_named, "{release} with {stale}: {report}");
    }
}

/// What the application prints as it loads its backends.
fn load_log(app: &App) -> String {
    run(app.command("test-backend-ops").args(["support", "-b", "none"]).env_remove("GGML_PLUGIN_LOG")).stderr
}

#[test]
fn a_stale_variant_is_named_with_what_differs() {
    for (core, stale, difference) in [
        ("0.23.0", "0.17.0", "it computes ROPE differently"),
        ("0.9.7", "0.9.4", "it numbers the operations differently"),
        ("0.17.0", "0.9.7", "its streams have another layout"),
    ] {
        let app = app_with_ours(Release(core));
        app.add(&Release(stale).avx2_plugin());
        let (log, expected) = (load_log(&app), "is no fallback: it is from another ggml release");
        assert!(log.contains(&format!("{HASWELL} {expected}: {difference}")), "{log}");
    }
}

#[test]
fn a_damaged_file_that_the_stock_loader_ignores_is_ignored() {
    let release = Release("0.29.0");
    let app = app_with_ours(release);
    let whole = std::fs::read(release.avx2_plugin()).unwrap();
    std::fs::write(app.path().join("libggml-cpu-haswell.so.1"), &whole[..whole.len() / 2]).unwrap();
    std::fs::write(app.path().join("libggml-cpu.so"), [&whole[..4096], &vec![0; whole.len() - 4096]].concat()).unwrap();
    let log = load_log(&app);
    assert!(log.contains("libggml-cpu-rs.so") && !log.contains("no fallback"), "{log}");

    // With no intact stock plugin left, the damaged file is tried, and must be rejected with a reason.
    app.keep_cpu_plugins(&["libggml-cpu-rs.so", "libggml-cpu-haswell.so.1"]);
    let log = load_log(&app);
    assert!(log.contains("libggml-cpu-rs.so") && log.contains("so.1 is no fallback: it is truncated"), "{log}");
}

#[test]
fn a_build_for_a_newer_processor_is_not_started() {
    let app = App::new(Release("0.29.0"), &["ops"]);
    // Hide the score function, to imitate a build for one specific CPU, which has none.
    let mut bytes = std::fs::read(app.path().join("libggml-cpu-skylakex.so")).unwrap();
    let name = bytes.windows(19).position(|name| name == b"ggml_backend_score\0").unwrap();
    bytes[name] = b'G';
    app.keep_cpu_plugins(&[]);
    std::fs::write(app.path().join("libggml-cpu.so"), bytes).unwrap();
    app.add(&plugin("cpu"));
    let mut emulator = Command::new("qemu-x86_64");
    emulator.args(["-cpu", "Haswell"]).arg(app.path().join("test-backend-ops")).args(["support", "-b", "none"]);
    let loaded = run(emulator.current_dir(app.path()).env_remove("GGML_BACKEND_PATH"));
    assert!(loaded.stderr.contains("built for AVX512, which this processor lacks"), "{loaded}");
    assert!(loaded.stderr.contains("libggml-cpu-rs.so"), "{loaded}");
}

#[test]
fn a_stock_backend_that_the_process_has_loaded_comes_before_the_reference() {
    in_releases(&[Release("0.29.0")], |release| {
        let app = App::new(release, &[]);
        app.keep_cpu_plugins(&[]);
        // Wheels rename their libraries like this.
        let renamed = app.add_as(&release.avx2_plugin(), "libwhisper_cpu-1a2b3c4d.so");
        let _linked = unsafe { Module::open(&renamed) }.unwrap();
        let rig = &Rig::with_core(&app.path().join("libggml-base.so"));
        assert_eq!(Some(Path::new(&fallback_of(rig)).as_os_str()), renamed.file_name());
        check_handed_over_nodes(rig);
    });
}
