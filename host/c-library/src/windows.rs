//! ggml keeps pointers into the library, so it is never unmapped. Windows has no linker flag for that.

use ggml_plugin_abi::Module;

/// The C runtime calls what is in this section when the library is loaded.
#[used]
#[unsafe(link_section = ".CRT$XCU")]
static ON_LOAD: extern "C" fn() = keep_loaded;

extern "C" fn keep_loaded() {
    Module::this().into_iter().for_each(Module::keep_loaded);
}
