//! The product on other platforms, under Wine and qemu, against ggml releases that were built for them.

mod aarch64;
mod c_library;
mod listing;
mod older_x86;
mod port;
mod windows_dependencies;
mod windows_host;
mod windows_plugins;
mod windows_probe;
