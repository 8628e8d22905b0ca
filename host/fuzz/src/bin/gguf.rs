//! Fuzzes the GGUF parser. Run it with `ci/fuzz SECONDS gguf`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::gguf(data);
});
