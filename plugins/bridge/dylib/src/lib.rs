//! The bridge as a plugin file. It does nothing until `ggml-host install --isolate` has appended a manifest to a copy.

#![forbid(unsafe_code)]

ggml_plugin_sdk::export_backend!(ggml_backend_bridge::Bridge);
