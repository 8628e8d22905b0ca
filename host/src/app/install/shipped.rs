//! Finding the plugins and the library that are shipped with the command.

use super::missing::Missing;
use super::naming::file_of;
use crate::loader::file_name::PluginName;
use crate::{Error, Result};
use std::path::{Path, PathBuf};

/// Each alias that a user may type for one of our plugins, with that plugin's short name.
const PLUGINS: [(&str, &str); 6] = [
    ("cpu", "cpu-rs"),
    ("cpu-rs", "cpu-rs"),
    ("cpu-ref", "cpu-ref"),
    ("webgpu", "webgpu"),
    ("cann", "cann-rs"),
    ("cann-rs", "cann-rs"),
];

fn short_name(word: &str) -> Option<PluginName> {
    PLUGINS
        .iter()
        .find(|plugin| plugin.0.eq_ignore_ascii_case(word.trim()))
        .map(|plugin| PluginName::from_short(plugin.1))
}

/// The plugin that an alias, a short name or a file name refers to.
pub fn plugin_name(given: &str) -> PluginName {
    let is_file_name = given.contains('.');
    short_name(given)
        .unwrap_or_else(|| if is_file_name { PluginName::of_any(given) } else { PluginName::from_short(given) })
}

/// Whether this is an alias for one of our plugins, such as `webgpu`.
pub fn is_alias(given: &Path) -> bool {
    given.to_str().and_then(short_name).is_some()
}

/// The shipped plugin for an alias such as `webgpu`, and otherwise the given path, which must exist.
pub fn plugin(given: &Path) -> Result<PathBuf> {
    let wrong = |reason| Error::Setting { name: given.display().to_string(), reason };
    match given.to_str().and_then(short_name) {
        Some(name) => {
            let file = file_of(&name);
            find(&file, &["lib/ggml-host"]).ok_or_else(|| wrong(Missing::plugin(&name.to_string()).explain(&file)))
        }
        None if given.symlink_metadata().is_ok() => Ok(given.to_owned()),
        None => Err(wrong("there is no such file, and it is not cpu, webgpu or cann".into())),
    }
}

/// The bridge's plugin file, or the reason why there is none.
pub fn bridge() -> Result<PathBuf, String> {
    let file = file_of(&PluginName::from_short("bridge"));
    find(&file, &["lib/ggml-host"]).ok_or_else(|| Missing::plugin("bridge").explain(&file))
}

/// Looks for a file in `folders`, which are relative to the command's installation prefix, and then beside the command.
pub fn find(file: &str, folders: &[&str]) -> Option<PathBuf> {
    let command = std::env::current_exe().ok()?;
    let home = command.parent()?;
    let installed = folders.iter().filter_map(|folder| Some(home.parent()?.join(folder)));
    installed.chain([home.to_owned()]).map(|folder| folder.join(file)).find(|file| file.is_file())
}
