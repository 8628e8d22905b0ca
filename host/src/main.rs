//! The `ggml-host` command. It is also the probe: the child process in which the loader tries plugins.

fn main() {
    if ggml_host::is_probe() {
        ggml_host::serve_probe()
    }
    ggml_host::cli::main()
}
