//! Fuzzes the parsers of environment variable values. Run it with `ci/fuzz SECONDS variables`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::variables(data);
});
