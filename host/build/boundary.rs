//! Compiles the C++ `try`/`catch` that `crate::boundary` calls.

const SOURCE: &str = "host/src/boundary/catch.cpp";

pub fn compile() {
    println!("cargo::rerun-if-changed={SOURCE}");
    cc::Build::new().cpp(true).std("c++17").file(SOURCE).compile("ggml_host_boundary");
}
