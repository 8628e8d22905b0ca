//! The reference backend's plugin file. The exports stand apart so that the backend can be linked beside others.

#![forbid(unsafe_code)]

ggml_plugin_sdk::export_backend!(ggml_backend_cpu_ref::ReferenceBackend, no_score);
