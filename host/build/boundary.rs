//! Compiles the C++ `try`/`catch` with which `ggml::boundary` stops exceptions from plugins.

const SOURCE: &str = "host/src/ggml/boundary/catch.cpp";

pub fn compile() {
    println!("cargo::rerun-if-changed={SOURCE}");
    let mut build = cc::Build::new();
    build.cpp(true).std("c++17").file(SOURCE);
    // Windows does not come with MinGW's C++ runtime, so it is linked in.
    let is_mingw = std::env::var("TARGET").is_ok_and(|target| target.ends_with("windows-gnu"));
    if is_mingw {
        build.cpp_link_stdlib(None);
    }
    build.compile("ggml_host_boundary");
    if is_mingw {
        println!("cargo::rustc-link-lib=static:-bundle=stdc++");
    }
}
