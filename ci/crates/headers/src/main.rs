//! Generates the C headers in `include/` from Rust source with cbindgen.
//!
//! Run `cargo run -p ggml-headers` to update them. This crate's test fails if a committed header is out of date.

use std::error::Error;
use std::path::{Path, PathBuf};

/// Each header's name, and the Rust module that it is generated from. Its cbindgen settings are in `NAME.toml` in this
/// crate's folder.
const HEADERS: &[(&str, &str)] = &[
    ("ggml-plugin-abi", "plugin-sdk/abi/src/sys/mod.rs"),
    ("ggml-host", "host/c-library/src/lib.rs"),
    ("ggml-cann-rs", "plugins/cann/src/exports.rs"),
];

/// Returns the path of a header and its freshly generated contents.
fn generate(name: &str, module: &str) -> Result<(PathBuf, Vec<u8>), Box<dyn Error>> {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let project = here.join("../../..");
    let settings = cbindgen::Config::from_file(here.join(name).with_extension("toml"))?;
    let mut text = Vec::new();
    cbindgen::Builder::new().with_config(settings).with_src(project.join(module)).generate()?.write(&mut text);
    Ok((project.join("include").join(name).with_extension("h"), text))
}

fn main() -> Result<(), Box<dyn Error>> {
    for (name, module) in HEADERS {
        let (file, text) = generate(name, module)?;
        std::fs::write(file, text)?;
    }
    Ok(())
}

#[test]
fn the_committed_headers_match_the_rust_source() {
    for (name, module) in HEADERS {
        let (file, text) = generate(name, module).unwrap();
        assert!(std::fs::read(file).unwrap() == text, "include/{name}.h is stale: run `cargo run -p ggml-headers`");
    }
}
