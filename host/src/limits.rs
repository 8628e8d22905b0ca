//! Limits past which the loader refuses a plugin or a load. Each is far above real use.

/// Plugin files in one load.
pub const CANDIDATES: usize = 4096;
/// Devices of one plugin.
pub const DEVICES: usize = 1024;
/// Faulty devices of a plugin whose others still load. Each costs another probe.
pub const DROPPED_DEVICES: usize = 16;
/// How many of a plugin's faulty devices may hang. Each costs a whole timeout.
pub const HUNG_DEVICES: usize = 2;
/// Bytes in a name, description, id or feature from a plugin.
pub const NAME_BYTES: usize = 4096;
/// Features of one plugin.
pub const FEATURES: usize = 1024;
/// Libraries that one plugin needs, nested ones included.
pub const DEPENDENCIES: usize = 1024;
/// Bytes in one message between the host and the probe.
pub const MESSAGE_BYTES: usize = ggml_host_process::MAX_MESSAGE_BYTES;
