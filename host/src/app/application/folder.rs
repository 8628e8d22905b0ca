//! Searching a folder for every ggml in it, within limits of depth and count.

use super::build::Build;
use super::embedded::Scanner;
use super::files::{self, folder_of, hints_at_ggml};
use super::{Error, node, ollama, python};
use crate::loader::dependencies::Resolver;
use crate::loader::file_name::{PluginName, is_core};
use crate::os::library::Library;
use crate::os::{FileId, file_name};
use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

/// How many folders deep a search goes. pnpm keeps node-llama-cpp's builds eight deep.
const DEPTH: usize = 10;
/// How many files and folders a search looks at.
const ENTRIES: usize = 200_000;
/// Folders that hold no application, or only the parts of one that is being built.
const PASSED_OVER: [&str; 6] = [".git", "__pycache__", "include", "CMakeFiles", "ggml-host", "proc"];
/// The folders of a conda installation that belong to its other environments.
const OTHER_ENVIRONMENTS: [&str; 2] = ["envs", "pkgs"];

/// The builds in a folder. One that has a core at its top is not searched further, unless it is a `site-packages`.
pub fn builds_in(folder: &Path) -> Result<Vec<Build>, Error> {
    let folder = files::real(folder);
    let at_top = || files::core_in(&folder).or_else(|| core_of_plugins_in(&folder));
    if let Some(core) = at_top().filter(|_| python::packages_folder(&folder) != Some(&folder)) {
        return Ok(vec![recognize(Build::of_core(&core))]);
    }
    let tree = Tree::walk(&folder);
    let mut builds = Vec::from_iter(tree.cores.iter().map(|core| Build::of_core(core)));
    builds.sort_by(|one, other| one.core.cmp(&other.core));
    builds.dedup_by(|one, other| one.core == other.core);
    builds.extend(tree.embedded_builds(&folder, builds.is_empty()));
    if builds.is_empty() && tree.is_cut_short {
        let advice = "name the application's program, or a folder nearer to it";
        return Err(Error::TooLarge(format!(
            "found no ggml in the first {ENTRIES} files of {}; {advice}",
            folder.display()
        )));
    }
    Ok(node::merge(python::without_spare_copies(builds.into_iter().map(recognize).collect())))
}

/// Adds what the place of a build says about the application that it belongs to.
pub fn recognize(build: Build) -> Build {
    python::recognize(node::recognize(ollama::recognize(build)))
}

/// For a folder of plugins alone, such as Debian's `ggml/backends0`: the core that they link.
fn core_of_plugins_in(folder: &Path) -> Option<PathBuf> {
    // Our own plugins work in any core, so they belong to none.
    let mut plugins = files::plugins_in(folder);
    plugins.retain(|plugin| !Library::read(plugin).is_ok_and(|library| library.is_sdk_plugin()));
    let above = plugins.first().and_then(|_| folder.ancestors().skip(1).take(2).find_map(files::core_in));
    let linked = || {
        let resolver = Resolver::new(None);
        plugins.iter().find_map(|plugin| resolver.own_core(&Library::read(plugin).ok()?))
    };
    above.or_else(linked).map(|core| files::in_real_folder(&core))
}

#[derive(Default)]
struct Tree {
    /// One core for each folder that has any.
    cores: Vec<PathBuf>,
    /// The files that may be programs or libraries, in folders without a core.
    binaries: Vec<PathBuf>,
    is_cut_short: bool,
}

impl Tree {
    /// Goes breadth first, so that the limit on entries cuts off the deepest folders.
    fn walk(root: &Path) -> Self {
        let (mut tree, mut entries_left) = (Self::default(), ENTRIES);
        let (mut queue, mut visited) = (VecDeque::from([(root.to_owned(), 0)]), HashSet::new());
        while let Some((folder, depth)) = queue.pop_front() {
            let Some(entries) = visited.insert(FileId::of(&folder)).then(|| folder.read_dir().ok()).flatten() else {
                continue;
            };
            let entries = Vec::from_iter(entries.flatten().take(entries_left));
            entries_left -= entries.len();
            // A link is followed only at the top, where it is the user's own. Deeper ones may lead anywhere.
            let is_folder = |entry: &std::fs::DirEntry| {
                entry.file_type().is_ok_and(|kind| kind.is_dir() || depth == 0 && entry.path().is_dir())
            };
            let (subfolders, others): (Vec<_>, Vec<_>) = entries.into_iter().partition(is_folder);
            tree.add_files(others.iter().map(std::fs::DirEntry::path).collect());
            let subfolders =
                subfolders.iter().map(std::fs::DirEntry::path).filter(|it| depth < DEPTH && is_searched(it));
            queue.extend(subfolders.map(|it| (if depth == 0 { files::real(&it) } else { it }, depth + 1)));
            if entries_left == 0 {
                tree.is_cut_short = true;
                break;
            }
        }
        tree.cores.sort();
        tree
    }

    fn add_files(&mut self, folder: Vec<PathBuf>) {
        match folder.iter().filter(|file| is_core(&file_name(file)) && file.is_file()).min() {
            Some(core) => self.cores.push(core.clone()),
            None => self.binaries.extend(folder.into_iter().filter(|file| may_be_binary(file))),
        }
    }

    /// The builds that have ggml compiled in. Files whose paths do not hint at ggml are read only if `is_last_resort`.
    fn embedded_builds(&self, root: &Path, is_last_resort: bool) -> Vec<Build> {
        let is_likely = |file: &&PathBuf| hints_at_ggml(&file.strip_prefix(root).unwrap_or(file).to_string_lossy());
        let (likely, others): (Vec<_>, Vec<_>) = self.binaries.iter().partition(is_likely);
        let mut scanner = Scanner::default();
        let mut scan = |binaries: Vec<&PathBuf>| {
            // The programs of one folder are tools of one application, each with a copy of the same ggml.
            let by_folder = binaries.chunk_by(|one, other| folder_of(one) == folder_of(other));
            let native = |file: &&&PathBuf| is_native(file) && !ollama::owns_one_of(file, &self.cores);
            Vec::from_iter(by_folder.filter_map(|files| files.iter().filter(native).find_map(|it| scanner.in_file(it))))
        };
        let mut found = scan(likely);
        if found.is_empty() && is_last_resort {
            found = scan(others);
        }
        found.into_iter().map(Build::of_embedded).collect()
    }
}

fn is_searched(folder: &Path) -> bool {
    let is_one_of = |names: &[&str]| names.iter().any(|name| folder.ends_with(name));
    !(is_one_of(&PASSED_OVER) || is_one_of(&OTHER_ENVIRONMENTS) && folder.with_file_name("conda-meta").is_dir())
}

/// Judges by the name alone, since asking the system about every file is slow.
fn may_be_binary(file: &Path) -> bool {
    let is_program_name = file.extension().is_none() || files::has_extension(file, &["exe", "llamafile"]);
    (is_program_name || files::is_library(file)) && PluginName::parse(&file_name(file)).is_none()
}

/// Whether a file is a program or a library in this system's format.
pub fn is_native(file: &Path) -> bool {
    files::start_of(file, 4).starts_with(if cfg!(windows) { b"MZ" } else { b"\x7fELF" })
}
