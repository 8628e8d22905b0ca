//! Making ggml's own loader pick our CPU plugin over a variant with a higher score, without touching that variant.
//!
//! The plugin takes a higher score from a [file](ggml_backend_cpu::tuning) beside it, which is all that this writes.

use super::folder::Folder;
use super::transaction::Transaction;
use super::{Error, Result, Trial, failed_to};
use ggml_backend_cpu::tuning;
use std::path::Path;

/// The short name of the only plugin that reads the file.
pub const PLUGIN: &str = "cpu-rs";

/// Gives the installed plugin `file` the best score in the folder, unless it has that by itself.
pub fn raise(file: &str, folder: &Folder, trial: &Trial, core: &Path, transaction: &mut Transaction<'_>) -> Result<()> {
    remove(folder, transaction)?;
    let Some(rival) = trial.winner_over(file, folder.path(), core) else { return Ok(()) };
    let score = rival.score.unsigned_abs() + 1;
    let text = tuning::describe(folder.path(), score).map_err(failed_to("read the plugins in", folder.path()))?;
    let (partial, _) = folder.write_partial(text.as_bytes(), 0o644)?;
    transaction.create(partial, &folder.path().join(tuning::FILE))?;
    match trial.winner_over(file, folder.path(), core) {
        Some(rival) => Err(Error::Refused(format!("ggml's loader would still prefer {rival}"))),
        None => Ok(()),
    }
}

pub fn remove(folder: &Folder, transaction: &mut Transaction<'_>) -> Result<()> {
    let file = folder.path().join(tuning::FILE);
    if file.is_file() { transaction.remove(&file) } else { Ok(()) }
}

/// Whether the folder has a raised score.
pub fn is_raised(folder: &Path) -> bool {
    folder.join(tuning::FILE).is_file()
}
