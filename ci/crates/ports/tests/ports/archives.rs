//! The whole Windows and aarch64 archives, as they are shipped.

use crate::listing::{LIST, Listing, text};
use crate::port::{Application, Port};
use ggml_testkit::{run, script};
use serde_json::Value;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Builds a platform's archive and unpacks it into the application's folder. Returns its prefix, relative to that.
fn unpack(application: &Application, platform: &str, system: &str, extension: &str) -> PathBuf {
    let name = format!("ggml-host-{}-{system}", env!("CARGO_PKG_VERSION"));
    let archive = script("dist", &[platform]).with_file_name(format!("{name}-{extension}"));
    let unpacking = "import shutil, sys; shutil.unpack_archive(*sys.argv[1:])";
    run(Command::new("python3").args(["-c", unpacking]).arg(archive).arg(application.path())).success();
    name.into()
}

/// Inspects every plugin in a folder, and returns the reports by file name.
fn inspect_all(folder: &Path, host: impl Fn() -> Command) -> BTreeMap<String, Value> {
    let files = folder.read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let plugins = files.filter(|name| name.contains("ggml-") && !name.starts_with("ggml-host"));
    let inspect = |name: String| {
        let inspected = run(host().args(["inspect", "--json"]).arg(folder.join(&name)));
        (name, serde_json::from_str(&inspected.stdout).unwrap_or_else(|error| panic!("{error}: {inspected}")))
    };
    plugins.map(inspect).collect()
}

#[track_caller]
fn assert_all_load(reports: &BTreeMap<String, Value>, expected: &[&str]) {
    assert!(expected.iter().all(|name| reports.contains_key(*name)), "{:?}", reports.keys());
    for (name, report) in reports {
        // The bridge scores 0 until `install --isolate` gives it a plugin.
        let verdict = if name.contains("ggml-bridge") { "unsupported" } else { "loaded" };
        assert!(report["verdict"] == verdict && report["probed"] == true, "{report:#}");
    }
}

#[test]
#[ignore = "builds the whole product again, optimized"]
fn the_windows_archive_loads_each_of_its_plugins() {
    let application = Application::empty(Port::Windows);
    let bin = unpack(&application, "--windows", "x86_64", "windows.zip").join("bin");
    let host = || application.command(bin.join("ggml-host.exe").to_str().unwrap());
    assert!(text(&Listing::of(host().args(LIST)).json["devices"][0]["plugin"]).ends_with("ggml-cpu-rs.dll"));
    let reports = inspect_all(&application.path().join(&bin), host);
    assert_all_load(&reports, &["ggml-cpu-rs.dll", "ggml-cpu-ref.dll", "ggml-webgpu.dll", "ggml-bridge.dll"]);
}

#[test]
#[ignore = "builds the whole product again, optimized"]
fn the_aarch64_archive_loads_each_of_its_plugins() {
    let application = Application::empty(Port::Aarch64("neoverse-n1"));
    let prefix = unpack(&application, "--aarch64", "aarch64", "linux-glibc2.28.tar.gz");
    let toolkit = script("dist", &["--aarch64"]).with_file_name("acl-standin-aarch64");
    let host = || {
        let mut host = application.command(prefix.join("bin/ggml-host").to_str().unwrap());
        host.env("ASCEND_TOOLKIT_HOME", &toolkit);
        host
    };
    Listing::of(host().args(LIST)).expect("libggml-cpu-rs.so", "loaded", &[]);
    let reports = inspect_all(&application.path().join(&prefix).join("lib/ggml-host"), host);
    assert_all_load(
        &reports,
        &["libggml-cpu-rs.so", "libggml-cpu-ref.so", "libggml-webgpu.so", "libggml-cann-rs.so", "libggml-bridge.so"],
    );
    assert_eq!(reports["libggml-cann-rs.so"]["devices"][0]["name"], "CANN0");
}
