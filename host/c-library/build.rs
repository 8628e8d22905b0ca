//! Sets the shared library's soname to `libggml-host.so`. Cargo cannot put a hyphen in a library's name.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // `nodelete` keeps the library mapped after `dlclose`, because ggml holds pointers into it.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libggml-host.so,-z,nodelete");
    }
}
