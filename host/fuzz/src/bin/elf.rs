//! Fuzzes the ELF parser. Run it with `ci/fuzz SECONDS elf`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::elf(data);
});
