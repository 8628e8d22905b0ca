//! From an APP argument to the builds of ggml that it stands for. This only reads files.

use super::build::{Build, may_link_ggml, unresolved_libraries};
use super::embedded::Scanner;
use super::files::{self, folder_of};
use super::folder::{builds_in, is_native, recognize};
use super::script::{Language, Script};
use super::{Error, node, ollama, python};
use crate::loader::file_name::{is_core, is_registry};
use crate::os::{absolute, file_name};
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// How many wrapper scripts may lie between the user and the program.
const WRAPPERS: usize = 4;
/// How many builds the message about several lists.
const LISTED: usize = 12;

type Variables = [(OsString, OsString)];
/// The files that scripts have led to, each with the number of wrappers that could still follow it.
type Visited = HashSet<(PathBuf, usize)>;

/// The program or folder that `given` names, and the only build in it.
pub fn one(given: &Path) -> Result<(PathBuf, Build), Error> {
    let mut first_error = None;
    for path in meanings(given) {
        match all(&path).and_then(|builds| only(&path, builds)) {
            Ok(build) => return Ok((path, build)),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    Err(first_error.unwrap_or_else(|| {
        Error::NotFound(format!("{:?} is no file or folder, and no program on PATH", given.display().to_string()))
    }))
}

/// What a name may mean: a file or folder here, and else a program on `PATH`, also in lower case.
fn meanings(given: &Path) -> Vec<PathBuf> {
    let given = files::with_home(given);
    let here = if given.exists() { Some(given.clone()) } else { files::program_at(&given) };
    let in_lower_case = || files::on_path(given.to_string_lossy().trim().to_lowercase().as_ref());
    let here = here.map(|path| if path.is_dir() { files::real(&path) } else { absolute(&path) });
    here.into_iter().chain(files::on_path(&given).or_else(in_lower_case)).collect()
}

/// Every build in an existing file or folder.
pub fn all(path: &Path) -> Result<Vec<Build>, Error> {
    let unreadable = |error| Error::NotFound(format!("cannot read {}: {error}", path.display()));
    if path.is_dir() {
        path.read_dir().map_err(unreadable)?;
        let builds = builds_in(path)?;
        return if builds.is_empty() { python::builds_of_package(path) } else { Ok(builds) };
    }
    path.is_file().then(|| std::fs::File::open(path)).transpose().map_err(unreadable)?;
    refuse_separated(path)?;
    let mut builds = in_file(path, &[], WRAPPERS, &mut Visited::new())?;
    if files::is_program(path) {
        builds.iter_mut().for_each(|build| build.launcher = Some(path.to_owned()));
    }
    Ok(builds)
}

/// Fails for a program that was moved away from its libraries.
fn refuse_separated(file: &Path) -> Result<(), Error> {
    let missing = if files::is_program(file) && may_link_ggml(file) { unresolved_libraries(file) } else { Vec::new() };
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::NoGgml(format!(
        "{} does not start, because the dynamic linker does not find {}; put it back beside the libraries that came \
         with it, or add their folder to {}",
        file.display(),
        missing.join(", "),
        super::view::LIBRARY_PATH
    )))
}

fn in_file(
    file: &Path,
    variables: &Variables,
    wrappers_left: usize,
    visited: &mut Visited,
) -> Result<Vec<Build>, Error> {
    let mut builds = if let Some(environment) = python::environment_of(file) {
        builds_in(&environment)?
    } else if is_native(file) {
        in_binary(file, variables)?
    } else {
        match Script::read(file, variables).filter(|_| wrappers_left > 0) {
            Some(script) => return in_script(file, &script, wrappers_left - 1, visited),
            None => Vec::new(),
        }
    };
    builds.iter_mut().for_each(|build| build.variables = variables.to_vec());
    Ok(builds)
}

fn in_binary(file: &Path, variables: &Variables) -> Result<Vec<Build>, Error> {
    let real = files::real(file);
    if let Some(folder) = ollama::library_folder(&real) {
        return builds_in(&folder);
    }
    if is_core(&file_name(file)) || is_registry(&file_name(file)) && files::core_in(&folder_of(file)).is_some() {
        return builds_in(&folder_of(file));
    }
    let library_path = variables.iter().filter(|(name, _)| name == super::view::LIBRARY_PATH);
    let first = Vec::from_iter(library_path.flat_map(|(_, list)| std::env::split_paths(list)));
    match Build::of_binary(file, &first) {
        Some(build) => Ok(vec![recognize(build)]),
        None => opened_at_run_time(&real),
    }
}

/// A program that links no ggml may open one that lies in its folder, if it names such a library or is a frozen
/// application whose folder is its own.
fn opened_at_run_time(program: &Path) -> Result<Vec<Build>, Error> {
    let home = folder_of(program);
    let is_shared = ["bin", "sbin"].iter().any(|name| home.ends_with(name));
    let is_frozen = ["_internal", "resources", "runtimes"].iter().any(|name| home.join(name).is_dir());
    let names_ggml = || Scanner::default().holds(program, ["ggml", "libllama", "libwhisper"]).contains(&true);
    let may_open = if is_shared { files::core_in(&home).is_some() && names_ggml() } else { is_frozen || names_ggml() };
    let mut builds = if may_open { builds_in(&home)? } else { Vec::new() };
    builds.retain(|build| files::is_library(build.ggml_file()));
    Ok(builds)
}

fn in_script(file: &Path, script: &Script, wrappers_left: usize, visited: &mut Visited) -> Result<Vec<Build>, Error> {
    match &script.language {
        Language::Python { interpreter } => {
            let environment = interpreter.as_deref().and_then(python::environment_of);
            let builds = environment.map_or(Ok(Vec::new()), |environment| builds_in(&environment))?;
            Ok(python::imported_by(&script.text, builds))
        }
        Language::JavaScript => node::builds_near(&files::real(file)),
        Language::Shell { programs, variables } => {
            let others = programs.iter().filter(|program| !files::is_same(program, file));
            let mut found = others.filter_map(|program| {
                let is_new = visited.insert((files::in_real_folder(program), wrappers_left));
                is_new.then(|| in_file(program, variables, wrappers_left, visited).ok()).flatten()
            });
            let builds = found.find(|builds| !builds.is_empty()).unwrap_or_default();
            Ok(builds.into_iter().map(|build| Build { is_wrapped: true, ..build }).collect())
        }
    }
}

fn only(path: &Path, mut builds: Vec<Build>) -> Result<Build, Error> {
    let shown = path.display();
    if builds.len() > 1 {
        let describe = |build: &Build| format!("{} at {}", build.name, place_of(build).display());
        let list = Vec::from_iter(builds.iter().take(LISTED).map(describe)).join(", ");
        let (count, more) = (builds.len(), if builds.len() > LISTED { " and more" } else { "" });
        return Err(Error::Several(format!("{shown} holds {count} builds of ggml; name one of them: {list}{more}")));
    }
    let advice = match (path.is_dir(), cfg!(windows)) {
        (true, _) => "name the application's program, or the folder that has its libraries",
        (false, true) => "if it opens one later, name the folder that has its libraries",
        (false, false) => "if it opens one later, name its folder, or run it as `ggml-host doctor -- COMMAND`",
    };
    builds.pop().ok_or_else(|| Error::NoGgml(format!("found no ggml in {shown}; {advice}")))
}

/// An APP argument that names this build alone.
pub fn place_of(build: &Build) -> PathBuf {
    match node::scope_of(build.ggml_file()) {
        Some(scope) => scope.to_owned(),
        None if build.core.is_some() => folder_of(build.ggml_file()),
        None => build.ggml_file().to_owned(),
    }
}
