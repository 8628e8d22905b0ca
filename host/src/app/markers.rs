//! Strings that show what is compiled into a binary.

/// Any program that uses ggml's registry either defines or imports this function.
pub const DEVICE_COUNT: &str = "ggml_backend_dev_count";
/// The registry's assertions contain this file name, which survives in a stripped program.
pub const REGISTRY_SOURCE: &str = "ggml-backend-reg.cpp";
/// A program that contains this string has our loader linked in, and so reads the `GGML_HOST_*` variables itself.
pub const OUR_VARIABLE: &str = "GGML_HOST_REQUIRE";
