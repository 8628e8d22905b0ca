//! Fuzzes the parser of Windows DLLs (PE files). Run it with `ci/fuzz SECONDS pe`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::pe(data);
});
