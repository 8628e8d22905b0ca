//! The plugin file, `libggml-cpu-ref.so`. ggml's entry points are exported from this separate crate, so that a program
//! can link the backend beside others without their symbols clashing.

#![forbid(unsafe_code)]

ggml_plugin_sdk::export_backend!(ggml_backend_cpu_ref::ReferenceBackend, no_score);
