//! Putting plugins into an application's folder, where ggml's own loader finds them, and taking them out again.

mod folder;
mod naming;
mod record;
pub mod shipped;
mod trial;

use crate::loader::discover::file_name;
use crate::loader::file_name::PluginName;
use crate::loader::linked;
use folder::{Folder, State};
use record::Record;
use std::path::{Path, PathBuf};
use std::{fs, io};
use tempfile::TempPath;
pub use trial::Trial;

/// Why nothing, or not everything, was installed or removed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {doing} {}: {source}", path.display())]
    Io { doing: &'static str, path: PathBuf, source: io::Error },
    #[error("{0}")]
    Refused(String),
}

type Result<T> = std::result::Result<T, Error>;

fn failed_to(doing: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { doing, path: path.to_owned(), source }
}

/// What happened to one file.
pub enum Change {
    Installed {
        file: PathBuf,
        source: PathBuf,
        replaced: bool,
        borrowed_family: Option<String>,
    },
    /// ggml's loader will take another variant of the family.
    Outscored {
        file: PathBuf,
        by: String,
    },
    /// The application links a CPU backend, which goes before any that it loads.
    BehindLinkedCpu(PathBuf),
    Removed(PathBuf),
    AlreadyGone(PathBuf),
    /// Someone else has written it since.
    Kept(PathBuf),
}

/// A copy in the folder under a name that no loader reads, which has passed its trial.
struct Staged {
    source: PathBuf,
    plugin: PluginName,
    copy: TempPath,
    digest: String,
    name: naming::Name,
    score: Option<i32>,
}

/// Installs all of the plugins, or none if one of them does not fit or its name is taken.
pub fn install(sources: &[PathBuf], folder: &Path, trial: &Trial, tell: &mut dyn FnMut(Change)) -> Result<()> {
    let folder = Folder::lock(folder)?;
    let mut record = Record::read(&folder)?;
    let core = trial.core_for(folder.path())?;
    let mut names = folder.names()?;
    names.extend(core.parent().and_then(|home| folder::names_in(home).ok()).unwrap_or_default());
    let links_cpu = core.parent().into_iter().flat_map(linked::backends_in).any(|(_, name)| name.family == "cpu");

    let mut staged: Vec<Staged> = Vec::new();
    for source in sources {
        let plugin = PluginName::of_any(&file_name(source));
        if staged.iter().any(|earlier| earlier.plugin == plugin) {
            return Err(Error::Refused(format!("the plugin {plugin} is given twice")));
        }
        let (copy, digest) = folder.stage(source)?;
        let score = trial.prove(source, &copy, &core)?;
        let name = naming::choose(&plugin, score.is_some(), record.name_of(&plugin), &names).map_err(Error::Refused)?;
        let file = folder.path().join(&name.file);
        if folder.state_of(&name.file, &record)? == State::Foreign {
            let file = file.display();
            return Err(Error::Refused(format!("{file} exists and is not what ggml-host wrote, so it is left alone")));
        }
        names.push(name.file.clone());
        staged.push(Staged { source: source.clone(), plugin, copy, digest, name, score });
    }

    for Staged { source, plugin, copy, digest, name, score } in staged {
        let file = folder.path().join(&name.file);
        let replaced = folder.state_of(&name.file, &record)? == State::Ours;
        // The record goes first and holds both contents, so that the file is known as ours wherever this is cut short.
        record.expect(&plugin, &name.file, &digest);
        record.write(&folder)?;
        let renamed = if replaced { copy.persist(&file) } else { copy.persist_noclobber(&file) };
        match &renamed {
            Ok(()) => record.confirm(&name.file, &digest),
            Err(_) if replaced => {}
            Err(_) => record.forget(&name.file),
        }
        record.write(&folder)?;
        renamed.map_err(|error| failed_to("write", &file)(error.error))?;

        let rivals = naming::rivals(&name.file, &folder.names()?);
        let winner = trial.winner_over(&name.file, score, &rivals, folder.path(), &core);
        tell(Change::Installed { file: file.clone(), source, replaced, borrowed_family: name.borrowed_family });
        winner.into_iter().for_each(|by| tell(Change::Outscored { file: file.clone(), by }));
        if plugin.family == "cpu" && links_cpu {
            tell(Change::BehindLinkedCpu(file));
        }
    }
    Ok(())
}

/// Removes the plugins named, or all that were installed, and the record with the last of them.
pub fn uninstall(wanted: &[PathBuf], folder: &Path, tell: &mut dyn FnMut(Change)) -> Result<()> {
    let folder = Folder::lock(folder)?;
    let mut record = Record::read(&folder)?;
    let mut names = if wanted.is_empty() { record.names() } else { Vec::new() };
    for plugin in wanted {
        let given = file_name(plugin);
        let by_plugin = record.name_of(&shipped::plugin_name(&given)).map(String::from);
        let name = record.names().into_iter().find(|name| *name == given).or(by_plugin).ok_or_else(|| {
            let installed = if record.names().is_empty() { "nothing".into() } else { record.names().join(", ") };
            Error::Refused(format!("{given} was not installed in {}, which has {installed}", folder.path().display()))
        })?;
        if !names.contains(&name) {
            names.push(name);
        }
    }
    for name in names {
        let file = folder.path().join(&name);
        let change = match folder.state_of(&name, &record)? {
            State::Ours => {
                fs::remove_file(&file).map_err(failed_to("remove", &file))?;
                Change::Removed
            }
            State::Absent => Change::AlreadyGone,
            State::Foreign => Change::Kept,
        };
        record.forget(&name);
        record.write(&folder)?;
        tell(change(file));
    }
    Ok(())
}
