//! The product on other platforms, under Wine and qemu, against ggml releases that were built for them.

mod aarch64;
mod port;
mod windows_plugins;
