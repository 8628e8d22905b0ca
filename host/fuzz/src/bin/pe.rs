//! A fuzz target: `ci/fuzz SECONDS pe`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::pe(data);
});
