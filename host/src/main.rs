//! The `ggml-host` command. It is also the probe, in which the loader tries plugins, and the bridge's child.

fn main() {
    if ggml_host::is_probe() {
        ggml_host::serve_probe()
    }
    ggml_host::cli::main()
}
