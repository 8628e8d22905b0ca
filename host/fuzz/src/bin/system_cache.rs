//! Fuzzes the parser of `/etc/ld.so.cache`. Run it with `ci/fuzz SECONDS system_cache`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::system_cache(data);
});
