//! Fuzzes the checks on what the bridge's child replies. Run it with `ci/fuzz SECONDS bridge_reply`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::bridge_reply(data);
});
