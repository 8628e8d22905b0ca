//! Python environments, and the packages in them that carry a ggml.

use super::Error;
use super::build::{Build, Flavour};
use super::files::{self, folder_of};
use super::folder::builds_in;
use crate::os::file_name;
use std::path::{Path, PathBuf};

/// The longest list of a package's files that is read.
const RECORD_BYTES: u64 = 16 << 20;
/// Where an environment keeps its interpreter.
const INTERPRETERS: [&str; 4] = ["bin/python", "bin/python3", "Scripts/python.exe", "python.exe"];

/// The environment of a Python interpreter, or of one of the launchers that pip writes on Windows.
pub fn environment_of(program: &Path) -> Option<PathBuf> {
    let is_interpreter =
        files::program_name(program).trim_end_matches(|it: char| it.is_ascii_digit() || it == '.') == "python";
    if !is_interpreter && !folder_of(program).ends_with("Scripts") {
        return None;
    }
    // A virtual environment's interpreter is a link to the system's, so links are followed only if there is none.
    let is_environment = |prefix: &&Path| prefix.join("pyvenv.cfg").is_file() || prefix.join("conda-meta").is_dir();
    let real = files::real(program);
    let own = [program, &real].into_iter().find_map(|file| file.ancestors().skip(1).take(2).find(is_environment));
    own.map(Path::to_owned).or_else(|| system_packages(&real))
}

/// For an interpreter that is in no environment: the folder where pip installs for it.
fn system_packages(interpreter: &Path) -> Option<PathBuf> {
    let (prefix, version) = (folder_of(&folder_of(interpreter)), file_name(interpreter));
    let users = std::env::home_dir().unwrap_or_default().join(".local");
    let folders = [
        users.join("lib").join(&version).join("site-packages"),
        prefix.join("local/lib").join(&version).join("dist-packages"),
        prefix.join("lib").join(&version).join("site-packages"),
        interpreter.with_file_name("Lib").join("site-packages"),
        prefix.join("Lib/site-packages"),
    ];
    folders.into_iter().find(|folder| folder.is_dir() && builds_in(folder).is_ok_and(|builds| !builds.is_empty()))
}

pub fn packages_folder(file: &Path) -> Option<&Path> {
    file.ancestors().find(|folder| folder.ends_with("site-packages") || folder.ends_with("dist-packages"))
}

/// The top folder or file under `site-packages` that a path lies in.
fn top_of(file: &Path) -> Option<PathBuf> {
    let packages = packages_folder(file)?;
    Some(packages.join(file.strip_prefix(packages).ok()?.components().next()?))
}

/// Names a build inside `site-packages` after its package.
pub fn recognize(build: Build) -> Build {
    let (Some(packages), Some(top)) = (packages_folder(build.ggml_file()), top_of(build.ggml_file())) else {
        return build;
    };
    let name = distribution_of(build.ggml_file(), packages).unwrap_or_else(|| file_name(&top).replace(".libs", ""));
    let interpreter = packages
        .ancestors()
        .take(4)
        .find_map(|prefix| INTERPRETERS.iter().map(|program| prefix.join(program)).find(|program| program.is_file()));
    Build { name, flavour: Flavour::Python, launcher: interpreter.or_else(|| Some("python3".into())), ..build }
}

/// The name of the installed package whose record lists a file.
fn distribution_of(file: &Path, packages: &Path) -> Option<String> {
    let listed = format!("{},", file.strip_prefix(packages).ok()?.display()).replace('\\', "/");
    let lists_it = |folder: &PathBuf| {
        let record = files::start_of(&folder.join("RECORD"), RECORD_BYTES);
        record.split(|byte| *byte == b'\n').any(|line| line.starts_with(listed.as_bytes()))
    };
    let folder =
        files::entries(packages).into_iter().filter(|it| files::has_extension(it, &["dist-info"])).find(lists_it)?;
    Some(file_name(&folder).split('-').next()?.replace('_', "-"))
}

/// Many wheels install copies of ggml that nothing loads. The one in use is in the `.libs` folder of a repaired wheel,
/// or else inside the package.
pub fn without_spare_copies(builds: Vec<Build>) -> Vec<Build> {
    let rank = |build: &Build| match top_of(build.ggml_file()) {
        Some(top) if files::has_extension(&top, &["libs"]) => 0,
        Some(top) if top.join("__init__.py").is_file() => 1,
        _ => 2,
    };
    let is_better_copy = |one: &Build, other: &Build| {
        let is_same_package =
            one.name == other.name && packages_folder(one.ggml_file()) == packages_folder(other.ggml_file());
        one.flavour == Flavour::Python && is_same_package && rank(one) < rank(other)
    };
    builds.iter().filter(|build| !builds.iter().any(|other| is_better_copy(other, build))).cloned().collect()
}

/// For a package's own folder that holds no ggml: the build that the package keeps beside it.
pub fn builds_of_package(folder: &Path) -> Result<Vec<Build>, Error> {
    let (Some(packages), Some(top)) = (packages_folder(folder), top_of(folder)) else { return Ok(Vec::new()) };
    let mut builds = builds_in(packages)?;
    builds.retain(|build| is_module_of(&file_name(&top), build));
    Ok(builds)
}

/// The builds of the packages that a script imports, or all of them if it imports none of these directly.
pub fn imported_by(script: &str, builds: Vec<Build>) -> Vec<Build> {
    let statements =
        script.lines().filter_map(|line| line.trim().strip_prefix("import ").or(line.trim().strip_prefix("from ")));
    let modules = Vec::from_iter(statements.filter_map(|statement| statement.split([' ', '.', ',']).next()));
    let is_imported = |build: &&Build| modules.iter().any(|module| is_module_of(module, build));
    let imported = Vec::from_iter(builds.iter().filter(is_imported).cloned());
    if imported.is_empty() { builds } else { imported }
}

fn is_module_of(module: &str, build: &Build) -> bool {
    let is_its_folder = top_of(build.ggml_file()).is_some_and(|top| top.ends_with(module));
    is_its_folder || build.name.trim_end_matches("-python").eq_ignore_ascii_case(&module.replace('_', "-"))
}
