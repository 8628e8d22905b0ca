//! `libggml-cpu-rs.so`. The exports live apart from the backend, so that a program can link it without them.

ggml_plugin_sdk::export_backend!(ggml_backend_cpu::CpuBackend);
