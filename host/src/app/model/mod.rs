//! A model as its header describes it. No weights are read.

pub(crate) mod gguf;
mod layers;
mod ollama;
mod suitability;
mod typical;

pub use layers::{Heads, Layer};
pub use suitability::{KvCache, ModelReport, TypeShare, usable_memory};
pub use typical::TYPICAL;

use crate::Core;
use gguf::{Fault, Gguf, Metadata, Weights};
use std::path::{Path, PathBuf};

/// A model cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("{} {fault}", path.display())]
    File { path: PathBuf, fault: Fault },
    #[error("{} cannot be read: there is no such file, and {in_ollama}", name.display())]
    Missing { name: PathBuf, in_ollama: String },
}

pub struct Model {
    /// The file, or the name in Ollama.
    pub name: String,
    tensors: Vec<Weights>,
    metadata: Metadata,
}

impl Model {
    /// Reads the model that the user named: a file, any file of a split model, or one of Ollama's models.
    pub fn read(given: &Path, core: &'static Core) -> Result<Self, ModelError> {
        let read =
            |path: &PathBuf| gguf::read(path, core).map_err(|fault| ModelError::File { path: path.into(), fault });
        let files = files_of(given)?;
        let mut parts = files.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        if let [only] = &parts[..]
            && let Some(count @ 2..) = only.metadata.number("split.count")
        {
            parts = (1..=count).map(|number| read(&sibling(&files[0], number, count)?)).collect::<Result<_, _>>()?;
        }
        // Only the first part of a split model has the hyperparameters.
        let Gguf { mut tensors, metadata } = parts.remove(0);
        tensors.extend(parts.into_iter().flat_map(|part| part.tensors));
        Ok(Self { name: given.display().to_string(), tensors, metadata })
    }

    /// The total size of all tensors.
    pub fn bytes(&self) -> u64 {
        self.tensors.iter().map(|tensor| tensor.bytes).sum()
    }
}

/// One or more files. A file comes before a model of the same name in Ollama.
fn files_of(given: &Path) -> Result<Vec<PathBuf>, ModelError> {
    let file = from_home(given);
    let is_gguf = file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gguf"));
    if is_gguf || file.is_absolute() || file.is_file() {
        return Ok(vec![file]);
    }
    match ollama::files_of(&given.to_string_lossy()) {
        Err(_) if file.exists() => Ok(vec![file]),
        found => found.map_err(|in_ollama| ModelError::Missing { name: given.into(), in_ollama }),
    }
}

/// Expands a leading `~`, which shells leave alone in `--model=~/file` and in quotes.
fn from_home(path: &Path) -> PathBuf {
    path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest))).unwrap_or_else(|| path.into())
}

/// The path of another part of a split model: `model-00002-of-00003.gguf` from `model-00001-of-00003.gguf`.
fn sibling(path: &Path, number: u64, count: u64) -> Result<PathBuf, ModelError> {
    let ending = format!("-of-{count:05}.gguf");
    let stem = || Some(path.file_name()?.to_str()?.strip_suffix(&ending)?.rsplit_once('-')?.0);
    stem().map(|stem| path.with_file_name(format!("{stem}-{number:05}{ending}"))).ok_or_else(|| {
        let fault = format!("it is one of {count} files, but its name does not end in -00001{ending}");
        ModelError::File { path: path.into(), fault: Fault::Damaged(fault) }
    })
}
