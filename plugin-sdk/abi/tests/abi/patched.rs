//! Patched cores, which match no ggml release. Each must be refused with the reason, and none may crash the
//! measurement.

use ggml_plugin_abi::Core;
use ggml_testkit::{Release, conda, in_child, run};
use std::process::Command;

/// Pairs of C code that overrides some functions of a real core, and text that the refusal must contain.
const PATCHES: [(&str, &str); 14] = [
    ("void *ggml_version(void) { return 0; }", "ggml_version returns NULL"),
    ("void *ggml_op_name(int op) { return 0; }", "ggml_op_name returns NULL"),
    ("void *ggml_unary_op_name(int op) { return 0; }", "ggml_unary_op_name returns NULL"),
    ("void *ggml_glu_op_name(int op) { return 0; }", "ggml_glu_op_name returns NULL"),
    ("void *ggml_get_type_traits(int type) { return 0; }", "traits of F32"),
    ("void *ggml_get_type_traits(int type) { static long traits[8] = {0, 1, 0, 4}; return traits; }", "traits of F32"),
    // Once a vtable size is unknown, the measurement must not run any function that calls a slot.
    (
        "void *ggml_backend_dev_backend_reg(void **device) { return device[16]; }
         void ggml_backend_graph_compute_async(void) { __builtin_trap(); }",
        "16 device slots",
    ),
    // A stream that reaches its device through another object.
    ("void *ggml_backend_get_device(void ***stream) { return stream[17][3]; }", "unknown layout"),
    ("void *ggml_backend_reg_dev_get(void *(**entry)(void)) { return entry[5](); }", "ggml_backend_reg_dev_get"),
    ("int ggml_backend_dev_supports_op(int (**device)(void)) { return device[10](); }", "ggml_backend_dev_supports_op"),
    (
        "void ggml_backend_dev_get_props(void (**device)(void), void *props) {
             __builtin_memset(props, 0, 88);
             device[4]();
         }",
        "have 88 bytes, not 56",
    ),
    ("long ggml_backend_buffer_get_size(long *buffer) { return buffer[17]; }", "buffers' fields have moved"),
    ("void *ggml_get_data(void **tensor) { return tensor[1]; }", "tensors' fields have moved"),
    ("void ggml_set_input(int *tensor) { tensor[1] |= 1; }", "tensors' fields have moved"),
];

#[test]
fn a_core_with_one_patch_is_refused_with_what_differs() {
    in_child(&["patches"], |_| {
        let (real, folder) = (Release("0.29.0"), tempfile::tempdir().unwrap());
        for (index, (patch, words)) in PATCHES.iter().enumerate() {
            let (source, core) = (folder.path().join("patch.c"), folder.path().join(format!("libpatched{index}.so")));
            std::fs::write(&source, patch).unwrap();
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", "-Wl,--no-as-needed", "-o"]).args([&core, &source, &real.core()]);
            run(cc.arg(format!("-Wl,-rpath,{}", real.bin().display()))).success();
            // SAFETY: the library holds only the test's own patch, in front of a core from one of ggml's releases.
            let refusal = unsafe { Core::open(&core) }.expect_err(patch).to_string();
            assert!(refusal.contains(words), "{patch}: {refusal}");
        }
    });
}

#[test]
fn ollamas_core_is_refused_with_its_sizes() {
    in_child(&["ollama"], |_| {
        // SAFETY: this is the core of the packaged Ollama, which the tests trust.
        let refusal = unsafe { Core::open(&conda("ollama").join("lib/ollama/libggml-base.so")) }.unwrap_err();
        assert!(refusal.to_string().contains("16 device slots, 17 stream slots, 7 buffer-type slots"), "{refusal}");
    });
}
