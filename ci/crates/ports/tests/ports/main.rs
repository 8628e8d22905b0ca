//! Tests of the Windows and aarch64 builds, and of older x86-64 CPUs. They run under Wine and qemu, against real ggml
//! releases for each platform.

mod aarch64;
mod archives;
mod c_library;
mod instruction_sets;
mod listing;
mod older_x86;
mod port;
mod windows_bridge;
mod windows_dependencies;
mod windows_doctor;
mod windows_host;
mod windows_plugins;
mod windows_probe;
mod windows_tuning;
