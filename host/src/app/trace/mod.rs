//! Running a command to see which ggml and which plugins it really loads.
//!
//! Nothing is put into the command's processes. glibc's dynamic linker logs each library of each process when `LD_DEBUG`
//! asks it to. Afterwards a child of ours loads exactly those files again, and lists their devices.

mod linker_log;
mod supervise;

pub use supervise::Ran;

use super::application::build::Build;
use super::application::embedded::Scanner;
use super::application::files::{self, in_real_folder, is_same};
use super::application::folder::recognize;
use super::application::linkage::Linkage;
use super::application::view::{Attempt, Loading, Search};
use super::application::{Application, View, exports_plugin, locate};
use crate::loader::file_name::{PluginName, is_core, is_registry};
use crate::os::file_name;
use crate::os::library::Library;
use linker_log::{Image, Opened};
use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;
use supervise::Process;

pub struct Trace {
    pub ran: Ran,
    /// `None` if the command loaded no ggml.
    pub application: Option<Application>,
    /// The further ggml files that it loaded, in the same process or in another.
    pub others: Vec<PathBuf>,
}

pub fn run(command: &[OsString], timeout: Duration) -> io::Result<Trace> {
    let (ran, processes) = supervise::run(command)?;
    let images = Vec::from_iter(processes.iter().map(|process| (process, linker_log::parse(&process.log))));
    let mut cores = Vec::from_iter(images.iter().flat_map(|(_, image)| image.cores()));
    // A process that only tries a build, as node-llama-cpp's test does, ends before the one that uses it.
    let with_core = images.iter().rev().find_map(|(process, image)| Some((*process, image, image.cores().next()?)));
    let application = match with_core {
        Some((process, image, core)) => Some(replay(process, image, &core, command, timeout)),
        None => hidden(&images, command, timeout),
    };
    cores.retain(|core| !application.iter().any(|it| is_same(it.build.ggml_file(), core)));
    cores.sort();
    cores.dedup();
    Ok(Trace { ran, application, others: cores })
}

impl Image {
    fn cores(&self) -> impl Iterator<Item = PathBuf> {
        let cores = self.libraries.iter().filter(|file| is_core(&file_name(file)));
        cores.map(|core| in_real_folder(core)).filter(|core| core.is_file())
    }

    /// The registry library that links `core`.
    fn registry_of(&self, core: &Path) -> Option<PathBuf> {
        let links_core =
            |file: &&PathBuf| Library::read(file).is_ok_and(|it| it.needed().iter().any(|name| core.ends_with(name)));
        let mut registries = self.libraries.iter().filter(|file| is_registry(&file_name(file)));
        registries.clone().find(links_core).or_else(|| registries.next()).map(|file| in_real_folder(file))
    }

    /// The plugins that the application opened. Those that a plugin opened, as ours does its fallback, do not count.
    fn plugins(&self) -> impl Iterator<Item = &Opened> {
        let is_named_so = |file: &Path| PluginName::parse(&file_name(file)).is_some();
        self.opened.iter().filter(move |it| !is_named_so(&it.by) && (is_named_so(&it.file) || exports_plugin(&it.file)))
    }

    /// The libraries of this process that `roots` need, each after its own dependencies.
    fn linkage_of(&self, roots: &[PathBuf]) -> Linkage {
        let needed_by = |file: &Path| Library::read(file).map(|library| library.needed().to_vec()).unwrap_or_default();
        let mut needed: HashSet<OsString> = roots.iter().flat_map(|root| needed_by(root)).collect();
        let mut libraries = Vec::new();
        for file in self.libraries.iter().rev() {
            if let Some(name) = file.file_name().filter(|name| needed.contains(*name)) {
                needed.extend(needed_by(file));
                libraries.insert(0, (name.to_owned(), in_real_folder(file)));
            }
        }
        Linkage { libraries, ..Linkage::default() }
    }
}

/// Loads the process's plugins again, to list their devices.
fn replay(process: &Process, image: &Image, core: &Path, command: &[OsString], timeout: Duration) -> Application {
    let kept = Vec::from_iter(image.plugins().filter(|it| it.is_kept).map(|it| in_real_folder(&it.file)));
    let registry = image.registry_of(core);
    let mut linkage = image.linkage_of(&[&kept[..], &Vec::from_iter(registry.clone()), &[core.to_owned()]].concat());
    let direct = process.program(image).and_then(|program| Build::of_binary(&program, &[]));
    let usual = direct.filter(|it| is_same(it.ggml_file(), core)).unwrap_or_else(|| Build::of_core(core));
    linkage.inherited_folders = usual.linkage.inherited_folders.clone();
    let build = recognize(Build { core: Some(core.to_owned()), registry, linkage, ..usual });
    let build = started_by(command, Build { variables: process.variables.clone(), ..build });

    let mut view = View::of(&build, &Loading::new(Search::Files(kept.into_iter().map(Into::into).collect())), timeout);
    for opened in image.plugins().filter(|opened| !opened.is_kept) {
        let (file, linker_error) = (in_real_folder(&opened.file), opened.error.clone());
        view.attempts.push(Attempt { file, linker_error, ..Attempt::default() });
    }
    Application::new(build.app_argument(), build, view)
}

/// A ggml that is compiled into a program or a library that the command loaded.
fn hidden(images: &[(&Process, Image)], command: &[OsString], timeout: Duration) -> Option<Application> {
    let programs = images.iter().filter_map(|(process, image)| process.program(image));
    let libraries = images.iter().flat_map(|(_, image)| image.libraries.iter().cloned());
    // Add the command's own program: if it is statically linked, the dynamic linker's log lacks it.
    let mut binaries = Vec::from_iter(programs.chain(program_of(command[0].as_ref())).chain(libraries));
    binaries.sort_by_key(|file| (!files::hints_at_ggml(&file.to_string_lossy()), file.clone()));
    binaries.dedup();
    let mut scanner = Scanner::default();
    let embedded = binaries.iter().find_map(|file| scanner.in_file(file))?;
    let build = started_by(command, recognize(Build::of_embedded(embedded)));
    let view = View::of(&build, &Loading::new(Search::Nothing), timeout);
    Some(Application::new(locate::place_of(&build), build, view))
}

fn started_by(command: &[OsString], build: Build) -> Build {
    Build { launcher: Some(command[0].clone().into()), arguments: command[1..].to_vec(), ..build }
}

fn program_of(name: &Path) -> Option<PathBuf> {
    files::on_path(name).or_else(|| files::program_at(name))
}

impl Process {
    fn program(&self, image: &Image) -> Option<PathBuf> {
        image.program.as_deref().and_then(program_of).or_else(|| self.executable.clone())
    }
}
