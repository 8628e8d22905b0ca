//! Changes to the folder that happen together or not at all.

use super::folder::Folder;
use super::{Error, Result, failed_to, interrupt};
use std::fs;
use std::path::{Path, PathBuf};
use tempfile::TempPath;

/// The changes made so far. Undoing one takes only a rename or a removal, so a rollback works on a full disk.
pub struct Transaction<'a> {
    folder: &'a Folder,
    /// Each file that was changed, with what it held before, oldest change first.
    changed: Vec<(PathBuf, Option<TempPath>)>,
}

impl Transaction<'_> {
    /// Keeps the changes only if `steps` succeeds and the user has not interrupted it.
    pub fn run(folder: &Folder, steps: impl FnOnce(&mut Transaction<'_>) -> Result<()>) -> Result<()> {
        let mut transaction = Transaction { folder, changed: Vec::new() };
        let outcome = interrupt::check().and_then(|()| steps(&mut transaction)).and_then(|()| interrupt::check());
        outcome.map_err(|cause| transaction.roll_back(cause))
    }

    /// Renames a partial file to a name that is free.
    pub fn create(&mut self, partial: TempPath, file: &Path) -> Result<()> {
        partial.persist_noclobber(file).map_err(|error| failed_to("write", file)(error.error))?;
        self.changed.push((file.into(), None));
        Ok(())
    }

    /// Renames a partial file over an existing file, so that the name never stops existing.
    pub fn replace(&mut self, partial: TempPath, file: &Path) -> Result<()> {
        let earlier = self.folder.back_up(file)?;
        partial.persist(file).map_err(|error| failed_to("write", file)(error.error))?;
        self.changed.push((file.into(), Some(earlier)));
        Ok(())
    }

    pub fn remove(&mut self, file: &Path) -> Result<()> {
        let earlier = self.folder.set_aside(file)?;
        self.changed.push((file.into(), Some(earlier)));
        Ok(())
    }

    /// Undoes the changes, newest first. It stops at a step that fails, which leaves the record as it was at that step,
    /// still listing every file that is ours.
    fn roll_back(&mut self, cause: Error) -> Error {
        while let Some((file, earlier)) = self.changed.pop() {
            let restored = match earlier {
                Some(earlier) => earlier.persist(&file).map_err(|error| error.error),
                None => fs::remove_file(&file),
            };
            if let Err(source) = restored {
                return Error::HalfDone { cause: Box::new(cause), path: file, source };
            }
        }
        cause
    }
}
