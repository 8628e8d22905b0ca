//! Small questions about files and their names.

pub use crate::loader::core_in;
use crate::loader::file_name::PluginName;
use crate::os::{FileId, absolute, file_name, variable};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

/// The extensions by which Windows finds a program.
const PROGRAM_EXTENSIONS: [&str; 3] = ["exe", "cmd", "bat"];
/// Words in the names of files and packages that often hold a ggml.
const HINTS: [&str; 6] = ["ggml", "llama", "whisper", "diffusion", "gguf", "kobold"];

/// The entries of a folder, sorted. Empty if it cannot be read.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
    entries.sort();
    entries
}

/// The files in a folder that are named like plugins.
pub fn plugins_in(folder: &Path) -> Vec<PathBuf> {
    Vec::from_iter(entries(folder).into_iter().filter(|file| PluginName::parse(&file_name(file)).is_some()))
}

pub fn folder_of(file: &Path) -> PathBuf {
    file.parent().unwrap_or(file).to_owned()
}

/// The path without links and `..`.
pub fn real(path: &Path) -> PathBuf {
    // On Windows a canonical path starts with `\\?\`, which people do not expect and many programs refuse.
    let is_wanted = cfg!(target_os = "linux") || path.is_symlink();
    is_wanted.then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| absolute(path))
}

/// The file under its own name, which may be a link, in its [`real`] folder.
pub fn in_real_folder(file: &Path) -> PathBuf {
    real(&folder_of(&absolute(file))).join(file.file_name().unwrap_or_default())
}

pub fn is_same(one: &Path, other: &Path) -> bool {
    one == other || FileId::of(one).is_some_and(|id| FileId::of(other) == Some(id))
}

/// Whether a file is named as a shared library or a language's native module.
pub fn is_library(file: &Path) -> bool {
    file_name(file).to_ascii_lowercase().split('.').skip(1).any(|part| ["so", "dll", "node", "pyd"].contains(&part))
}

pub fn is_program(file: &Path) -> bool {
    #[cfg(target_os = "linux")]
    let may_run = file.metadata().is_ok_and(|it| std::os::unix::fs::MetadataExt::mode(&it) & 0o111 != 0);
    #[cfg(windows)]
    let may_run = has_extension(file, &PROGRAM_EXTENSIONS);
    may_run && !is_library(file) && file.is_file()
}

pub fn has_extension(file: &Path, extensions: &[&str]) -> bool {
    file.extension().is_some_and(|own| extensions.iter().any(|extension| own.eq_ignore_ascii_case(extension)))
}

/// Whether a name suggests ggml. That only decides where to look first.
pub fn hints_at_ggml(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    HINTS.iter().any(|hint| name.contains(hint))
}

/// The file's name without `.exe` or the like, in lower case.
pub fn program_name(file: &Path) -> String {
    let is_windows_program = has_extension(file, &PROGRAM_EXTENSIONS);
    file_name(&if is_windows_program { file.with_extension("") } else { file.to_owned() }).to_ascii_lowercase()
}

/// The first `limit` bytes of a file.
pub fn start_of(file: &Path, limit: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    // Opening a named pipe would block.
    let _ = file.is_file().then(|| File::open(file)?.take(limit).read_to_end(&mut bytes));
    bytes
}

pub fn path_folders() -> Vec<PathBuf> {
    Vec::from_iter(variable("PATH").iter().flat_map(std::env::split_paths))
}

/// The program at a path, to which Windows may have to add an extension.
pub fn program_at(path: &Path) -> Option<PathBuf> {
    let extended = PROGRAM_EXTENSIONS.iter().filter(|_| cfg!(windows)).map(|it| path.with_added_extension(it));
    [path.to_owned()].into_iter().chain(extended).find(|file| is_program(file))
}

/// The program that a shell would start for a bare name.
pub fn on_path(name: &Path) -> Option<PathBuf> {
    let is_bare = name.file_name() == Some(name.as_os_str());
    path_folders().iter().filter(|_| is_bare).find_map(|folder| program_at(&folder.join(name))).map(|it| absolute(&it))
}

/// Replaces a leading `~`, which a shell leaves in a quoted argument.
pub fn with_home(path: &Path) -> PathBuf {
    let expanded = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    expanded.filter(|_| !path.exists()).unwrap_or_else(|| path.to_owned())
}
