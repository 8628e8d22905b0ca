//! Putting plugins into an application's folder, where ggml's own loader finds them, and taking them out again.

mod folder;
mod history;
pub mod interrupt;
mod isolated;
pub mod missing;
pub mod naming;
mod outrank;
mod record;
mod removal;
pub mod shipped;
pub mod target;
mod transaction;
mod trial;

use crate::loader::file_name::PluginName;
use crate::loader::linked;
use crate::os::file_name;
use folder::Folder;
pub use folder::State;
pub use history::remembered;
use record::Record;
use removal::Removal;
use std::io;
use std::path::{Path, PathBuf};
use tempfile::TempPath;
use transaction::Transaction;
pub use trial::Trial;

/// Why nothing was installed or removed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {doing} {}: {source}", path.display())]
    Io { doing: &'static str, path: PathBuf, source: io::Error },
    #[error("{0}")]
    Refused(String),
    #[error("interrupted")]
    Interrupted,
    /// The one error after which the folder is not as it was.
    #[error("{cause}; and cannot restore {}: {source}; run the command again to finish it", path.display())]
    HalfDone { cause: Box<Error>, path: PathBuf, source: io::Error },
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
        is_isolated: bool,
    },
    /// ggml's loader will pick another variant of the family, whose score is at least as high.
    Outscored {
        file: PathBuf,
        by: trial::Rival,
    },
    /// Our CPU plugin was given a higher score than its own, so that ggml's loader picks it.
    Raised,
    /// The application links a CPU backend, and uses that in preference to any CPU plugin.
    BehindLinkedCpu(PathBuf),
    Removed(PathBuf),
    AlreadyGone(PathBuf),
    /// The file has changed since it was installed, so it was not removed.
    Kept(PathBuf),
}

/// A plugin that works with the application's core, and the name under which it will be installed.
struct Accepted {
    source: PathBuf,
    plugin: PluginName,
    digest: String,
    name: naming::Name,
    replaces: bool,
}

/// A plugin in a folder's record.
pub struct Installed {
    /// Its short name, such as `cpu-rs`.
    pub plugin: String,
    pub file: PathBuf,
    pub state: State,
}

/// What the folder's record lists, and whether each file is still there. This changes nothing and takes no lock.
pub fn installed(folder: &Path) -> Result<Vec<Installed>> {
    let record = Record::read(folder)?;
    let describe = |(plugin, name): (String, String)| {
        Ok(Installed { plugin, state: folder::state_of(folder, &name, &record)?, file: folder.join(name) })
    };
    record.plugins().into_iter().zip(record.names()).map(describe).collect()
}

/// Installs all of the plugins, or none.
///
/// With `winning`, our CPU plugin is made to outscore the other variants, and the function has the last word on whether
/// the installation stands.
pub fn install(
    sources: &[PathBuf],
    folder: &Path,
    trial: &Trial,
    winning: Option<&dyn Fn() -> Result<()>>,
) -> Result<Vec<Change>> {
    let folder = Folder::lock(folder)?;
    let mut record = Record::read(folder.path())?;
    let core = trial.core_for(folder.path())?;
    let (accepted, copies) = stage(sources, &folder, &record, trial, &core)?;
    Transaction::run(&folder, |transaction| {
        // The record is written first, with the digests of both the old and the new contents, so that each file is
        // recognized as ours even after a power cut.
        accepted.iter().for_each(|it| record.expect(&it.plugin, &it.name.file, &it.digest));
        record.write(&folder, transaction)?;
        for (Accepted { name, digest, replaces, .. }, copy) in accepted.iter().zip(copies) {
            let file = folder.path().join(&name.file);
            if *replaces { transaction.replace(copy, &file) } else { transaction.create(copy, &file) }?;
            record.confirm(&name.file, digest);
        }
        record.write(&folder, transaction)?;
        if let Some(cpu) = accepted.iter().find(|it| winning.is_some() && it.plugin.to_string() == outrank::PLUGIN) {
            outrank::raise(&cpu.name.file, &folder, trial, &core, transaction)?;
        }
        winning.map_or(Ok(()), |confirm| confirm())
    })?;
    history::remember(folder.path(), record.plugins());
    let changes = accepted.into_iter().flat_map(|installed| describe(installed, &folder, trial, &core));
    Ok(changes.chain((winning.is_some() && outrank::is_raised(folder.path())).then_some(Change::Raised)).collect())
}

/// Copies each plugin into the folder under a temporary name that no loader reads, and tests it there.
fn stage(
    sources: &[PathBuf],
    folder: &Folder,
    record: &Record,
    trial: &Trial,
    core: &Path,
) -> Result<(Vec<Accepted>, Vec<TempPath>)> {
    let mut names = folder.names()?;
    names.extend(core.parent().and_then(|home| folder::names_in(home).ok()).unwrap_or_default());
    let (mut accepted, mut copies) = (Vec::<Accepted>::new(), Vec::new());
    for source in sources {
        let plugin = PluginName::of_any(&file_name(source));
        if accepted.iter().any(|earlier| earlier.plugin == plugin) {
            return Err(Error::Refused(format!("the plugin {plugin} is given twice")));
        }
        let (wanted, (copy, digest)) = match trial.isolates(source) {
            true => (naming::isolated(&plugin, &names), isolated::stage(source, folder, trial, core)?),
            false => (plugin.clone(), folder.stage(source)?),
        };
        let score = trial.prove(source, &copy, core)?;
        let name = naming::choose(&wanted, score.is_some(), record.name_of(&plugin), &names).map_err(Error::Refused)?;
        if let Some(other) = naming::competing_bridge(&name.file, &names).filter(|_| trial.isolates(source)) {
            let (source, why) = (source.display(), "and ggml loads only one plugin of a family");
            return Err(Error::Refused(format!("{source} would compete with the isolated plugin {other}, {why}")));
        }
        let state = folder::state_of(folder.path(), &name.file, record)?;
        if state == State::Foreign {
            let file = folder.path().join(&name.file);
            let file = file.display();
            return Err(Error::Refused(format!("{file} exists and is not what ggml-host wrote, so it is left alone")));
        }
        names.push(name.file.clone());
        accepted.push(Accepted { source: source.clone(), plugin, digest, name, replaces: state == State::Ours });
        copies.push(copy);
    }
    Ok((accepted, copies))
}

/// What to report about an installed plugin, including anything that will keep ggml from using it.
fn describe(installed: Accepted, folder: &Folder, trial: &Trial, core: &Path) -> Vec<Change> {
    let Accepted { source, plugin, name, replaces, .. } = installed;
    let (file, borrowed_family) = (folder.path().join(&name.file), name.borrowed_family);
    let is_isolated = trial.isolates(&source);
    let mut changes =
        vec![Change::Installed { file: file.clone(), source, replaced: replaces, borrowed_family, is_isolated }];
    let winner = trial.winner_over(&name.file, folder.path(), core);
    changes.extend(winner.map(|by| Change::Outscored { file: file.clone(), by }));
    let links_cpu = || core.parent().into_iter().flat_map(linked::backends_in).any(|(_, name)| name.is_cpu());
    if plugin.is_cpu() && links_cpu() {
        changes.push(Change::BehindLinkedCpu(file));
    }
    changes
}

/// Removes the named plugins, or all installed ones if none is named, from those of an application's folders that have
/// them. A record is removed with its last plugin. After an error, nothing is removed from that folder.
pub fn uninstall(wanted: &[PathBuf], folders: &[PathBuf]) -> Result<Vec<Change>> {
    let has_them = |folder: &&PathBuf| Record::read(folder).and_then(|it| Removal::of(wanted, folder, &it)).is_ok();
    let chosen = Vec::from_iter(folders.iter().filter(has_them));
    // If no folder has them, the first one gives the error.
    let chosen = if chosen.is_empty() { Vec::from_iter(folders.first()) } else { chosen };
    let changes = chosen.into_iter().map(|folder| uninstall_from(wanted, folder)).collect::<Result<Vec<_>>>()?;
    Ok(changes.into_iter().flatten().collect())
}

fn uninstall_from(wanted: &[PathBuf], folder: &Path) -> Result<Vec<Change>> {
    if history::forget_deleted(folder) {
        return Ok(vec![Change::AlreadyGone(folder.into())]);
    }
    let folder = Folder::lock(folder)?;
    let mut record = Record::read(folder.path())?;
    let Removal { names, forgotten, still_remembered } = Removal::of(wanted, folder.path(), &record)?;
    let files = forgotten.iter().map(|plugin| folder.path().join(naming::file_of(&PluginName::from_short(plugin))));
    let mut changes =
        Vec::from_iter(files.map(|it| if it.exists() { Change::Kept(it) } else { Change::AlreadyGone(it) }));
    Transaction::run(&folder, |transaction| {
        for name in &names {
            let file = folder.path().join(name);
            changes.push(match folder::state_of(folder.path(), name, &record)? {
                State::Ours => transaction.remove(&file).map(|()| Change::Removed(file))?,
                State::Absent => Change::AlreadyGone(file),
                State::Foreign => Change::Kept(file),
            });
            record.forget(name);
        }
        if !record.plugins().iter().any(|plugin| plugin == outrank::PLUGIN) {
            outrank::remove(&folder, transaction)?;
        }
        record.write(&folder, transaction)
    })?;
    history::remember(folder.path(), [record.plugins(), still_remembered].concat());
    Ok(changes)
}
