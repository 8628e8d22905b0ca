//! Fuzzes the decoder of the probe process's messages. Run it with `ci/fuzz SECONDS probe_message`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    ggml_host::fuzzing::probe_message(data);
});
