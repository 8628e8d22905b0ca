//! `libggml-host`: the host's C API, and a drop-in replacement for ggml's registry library. It is a separate package so
//! that Rust programs that use the host do not export these symbols.
//!
//! The doc comments of the exported items become `include/ggml-host.h`, whose preamble gives the conventions that all
//! functions share.

#![allow(non_camel_case_types)]

// The generated header lists the functions in the order of these modules.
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
