//! Pins this DLL in memory, because ggml holds pointers into it. Windows has no linker flag like `-z nodelete`.

use ggml_plugin_abi::Module;

/// The C runtime calls the functions in this section when the DLL is loaded.
#[used]
#[unsafe(link_section = ".CRT$XCU")]
static ON_LOAD: extern "C" fn() = keep_loaded;

extern "C" fn keep_loaded() {
    Module::this().into_iter().for_each(Module::keep_loaded);
}
