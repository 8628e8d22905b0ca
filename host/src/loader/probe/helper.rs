//! Finding the `ggml-host` command, which is the probe.

use crate::os::variable;
use ggml_plugin_abi::Module;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

/// Set by the command at its start, so that it uses itself as the helper even if it has been renamed.
pub static IS_THE_COMMAND: AtomicBool = AtomicBool::new(false);

/// The files that may be the command, nearest first.
pub fn candidates() -> impl Iterator<Item = PathBuf> {
    let executable = std::env::current_exe().ok();
    let own = executable.clone().filter(|_| IS_THE_COMMAND.load(Ordering::Relaxed));
    let others = std::iter::once_with(|| {
        let library = Module::this().and_then(|module| module.path().canonicalize().ok());
        let homes = library.into_iter().chain(executable).filter_map(|file| file.parent().map(PathBuf::from));
        // `..` and `../../bin` are for programs in cargo's `deps` and `examples`, and libraries in `lib/ARCHITECTURE`.
        let near = homes.flat_map(|home| ["", "../bin", "..", "../../bin"].map(|step| home.join(step)));
        let on_path = Vec::from_iter(variable("PATH").iter().flat_map(std::env::split_paths));
        near.chain(on_path.into_iter().filter(|folder| folder.is_absolute()))
    });
    let name = format!("ggml-host{}", std::env::consts::EXE_SUFFIX);
    own.into_iter().chain(others.flatten().map(move |folder| folder.join(&name)).filter(|file| file.is_file()))
}
