//! Fuzzes the checks on what the bridge's child is told to do. Run it with `ci/fuzz SECONDS bridge_commands`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::bridge_commands(data);
});
