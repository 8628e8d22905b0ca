//! Gives the shared library the name under which it is shipped, which cargo cannot spell.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        // ggml keeps pointers into the library, so it is never unmapped.
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libggml-host.so,-z,nodelete");
    }
}
