//! The `ggml-host` command.

fn main() {
    ggml_host::cli::main()
}
