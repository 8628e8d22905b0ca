//! Runs wasm-bindgen on a module that Emscripten has linked, and writes `NAME_bg.wasm` and `library_bindgen.js`.

use std::error::Error;
use wasm_bindgen_cli_support::Bindgen;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [module, folder] = &arguments[..] else { return Err("usage: ggml-webgpu-bindgen NAME.wasm FOLDER".into()) };
    // A marker in the module selects Emscripten's output format, whichever mode is set here.
    Ok(Bindgen::new().input_path(module).bundler(true)?.keep_lld_exports(true).typescript(false).generate(folder)?)
}
