//! `libggml-host`. It is a package of its own so that a Rust program that uses the host gets none of these symbols.
//!
//! The comments on the exported items become `include/ggml-host.h`, whose preamble is the safety contract of them all.

#![allow(non_camel_case_types)]

// The header has its functions in this order.
mod error;
mod host;
mod ladder;
mod options;
mod report;

mod fallback;
mod helpers;

mod logger;
mod marshal;
/// cbindgen:ignore
#[cfg(target_os = "linux")]
mod preloaded;
/// cbindgen:ignore
mod registry;
/// cbindgen:ignore
mod standard_error;
/// cbindgen:ignore
#[cfg(windows)]
mod windows;

use ggml_plugin_abi::sys;

type ggml_backend_t = *mut sys::ggml_backend;
type ggml_backend_buffer_t = *mut sys::ggml_backend_buffer;
type ggml_backend_dev_t = *mut sys::ggml_backend_device;
type ggml_backend_reg_t = *mut sys::ggml_backend_reg;
