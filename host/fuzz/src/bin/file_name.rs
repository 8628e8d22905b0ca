//! Fuzzes the parser of plugin file names. Run it with `ci/fuzz SECONDS file_name`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::file_name(data);
});
