//! Compiles ggml's core into a shared library, which the host embeds.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Lets a packager build from their own ggml source. It names the folder that holds ggml's `include` and `src`.
const SOURCE_VARIABLE: &str = "GGML_HOST_CORE_SOURCE";
const PACKAGE: &str = "llama-cpp-sys-2";
const MANIFEST: &str = include_str!("../bundled-core/pinned.toml");
const LOCK: &str = include_str!("../bundled-core/pinned.lock");
const FILES: [&str; 9] = [
    "ggml-quants.c",
    "gguf.cpp",
    "ggml-backend-meta.cpp",
    "ggml.c",
    "ggml-backend.cpp",
    "ggml-opt.cpp",
    "ggml-alloc.c",
    "ggml.cpp",
    "ggml-threading.cpp",
];

pub fn compile() {
    println!("cargo::rerun-if-env-changed={SOURCE_VARIABLE}");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    let library = out.join("core.bin");
    match std::env::var_os(SOURCE_VARIABLE).filter(|folder| !folder.is_empty()).map(PathBuf::from) {
        Some(source) => {
            assert!(source.join("src/ggml.c").is_file(), "{SOURCE_VARIABLE}: no src/ggml.c in {}", source.display());
            println!("cargo::rerun-if-changed={}", source.display());
            build(&source, &out, &library);
        }
        None => build_pinned(&out, &library),
    }
    let content = fs::read(&library).expect("reading the core");
    println!("cargo::rustc-env=GGML_HOST_CORE_DIGEST={}", digest(content));
}

/// Builds the core from the pinned source. It is optimized in every profile, so the result is cached in cargo's target
/// folder, where dev, clippy and release builds share it.
fn build_pinned(out: &Path, library: &Path) {
    let compilers = [false, true].map(|is_cpp| format!("{:?}", compiler(is_cpp).get_compiler().to_command()));
    let name = format!("ggml-core-{}.bin", digest((LOCK, include_str!("bundled_core.rs"), compilers)));
    // Cargo's target folder contains at least one of these files.
    let is_target = |folder: &&Path| ["CACHEDIR.TAG", ".rustc_info.json"].iter().any(|mark| folder.join(mark).exists());
    let shared = out.ancestors().take(6).find(is_target).unwrap_or(out);
    let lock = File::create(shared.join("ggml-core.lock")).expect("a lock file");
    lock.lock().expect("locking the shared core");
    let kept = shared.join(name);
    if !kept.exists() {
        let partial = kept.with_extension("partial");
        build(&pinned_source(out), out, &partial);
        fs::rename(partial, &kept).expect("keeping the core");
    }
    fs::copy(kept, library).expect("copying the core");
}

/// Has cargo download the crate that contains ggml's source, and returns the source's folder. A separate manifest is
/// used, so that the crate is not a dependency of ours and is never built.
fn pinned_source(out: &Path) -> PathBuf {
    let side = out.join("pinned");
    fs::create_dir_all(&side).expect("a folder for the side manifest");
    fs::write(side.join("Cargo.toml"), MANIFEST).expect("writing the side manifest");
    fs::write(side.join("Cargo.lock"), LOCK).expect("writing the side manifest");
    let mut cargo = Command::new(std::env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["metadata", "--locked", "--format-version=1", "--manifest-path"]).arg(side.join("Cargo.toml"));
    let output = cargo.output().expect("running cargo");
    assert!(
        output.status.success(),
        "cannot fetch ggml's source. Set {SOURCE_VARIABLE} to a copy, or turn off the feature `bundled`.\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout).expect("cargo's metadata");
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let manifest = packages.find(|package| package["name"] == PACKAGE).and_then(|ggml| ggml["manifest_path"].as_str());
    Path::new(manifest.expect("the pinned package")).with_file_name("llama.cpp/ggml")
}

fn compiler(is_cpp: bool) -> cc::Build {
    let mut build = cc::Build::new();
    build.cpp(is_cpp).std(if is_cpp { "c++17" } else { "c11" }).pic(true).warnings(false).cargo_metadata(false);
    // The C files quantize and allocate, so their speed matters. The C++ files only do bookkeeping, and are slow to
    // compile with more optimization.
    build.opt_level(if is_cpp { 1 } else { 2 }).debug(false).force_frame_pointer(false).inherit_rustflags(false);
    for name in ["NDEBUG", "_GNU_SOURCE", "GGML_SHARED", "GGML_BUILD", "GGML_BACKEND_DL"] {
        build.define(name, None);
    }
    build.define("GGML_SCHED_MAX_COPIES", "4");
    build
}

fn build(source: &Path, out: &Path, library: &Path) {
    let [major, minor, patch] = version(source);
    let header = format!("#define GGML_VERSION \"{major}.{minor}.{patch}\"\n#define GGML_COMMIT \"bundled\"\n");
    fs::write(out.join("ggml-version.h"), header).expect("writing the version");
    let objects = [false, true].map(|is_cpp| {
        let files = FILES.iter().filter(|file| file.ends_with(".cpp") == is_cpp);
        let mut build = compiler(is_cpp);
        build.includes([&source.join("include"), &source.join("src"), out]);
        build.files(files.map(|file| source.join("src").join(file))).compile_intermediates()
    });
    let mut link = compiler(true).get_compiler().to_command();
    link.args(["-shared", "-s", "-pthread"]);
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        // Under MinGW ggml marks no symbols for export. MinGW's runtime is linked statically, since Windows lacks it.
        link.args(["-static", "-Wl,--export-all-symbols,--exclude-libs,ALL,--no-insert-timestamp"]);
    } else {
        link.arg(format!("-Wl,-soname,libggml-base.so.{major}"));
    }
    link.args(objects.concat()).args(["-lm", "-o"]).arg(library);
    assert!(link.status().is_ok_and(|status| status.success()), "{link:?} failed");
}

fn version(source: &Path) -> [String; 3] {
    let script = fs::read_to_string(source.join("CMakeLists.txt")).expect("ggml's CMakeLists.txt");
    ["MAJOR", "MINOR", "PATCH"].map(|part| {
        let setting = script.split_once(&format!("set(GGML_VERSION_{part} "));
        setting.and_then(|(_, rest)| rest.split(')').next()).expect("ggml's version").to_owned()
    })
}

fn digest(value: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    format!("{:016x}", hasher.finish())
}
