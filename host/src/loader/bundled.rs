//! The core that is embedded in the program, for machines that have none.

use super::environment::variable;
use super::os;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The library and a digest of it.
#[cfg(feature = "bundled")]
const CORE: Option<(&[u8], &str)> =
    Some((include_bytes!(concat!(env!("OUT_DIR"), "/core.so")), env!("GGML_HOST_CORE_DIGEST")));
#[cfg(not(feature = "bundled"))]
const CORE: Option<(&[u8], &str)> = None;

/// The number is the version of this folder's layout.
const CACHE: &str = "ggml-host/cores-1";

static WRITTEN: OnceLock<PathBuf> = OnceLock::new();

/// A file that holds the bundled core: in the user's cache folder, or in memory where that cannot be written.
pub fn file() -> io::Result<&'static Path> {
    let Some((library, digest)) = CORE else {
        return Err(io::Error::other("this build has no bundled core"));
    };
    if let Some(file) = WRITTEN.get() {
        return Ok(file);
    }
    let file = write_to_cache(library, digest).or_else(|error| {
        log::debug!("the bundled core stays in memory: {error}");
        os::memory_file(c"libggml-base.so", library)
    })?;
    Ok(WRITTEN.get_or_init(|| file))
}

pub fn is_at(path: &Path) -> bool {
    WRITTEN.get().is_some_and(|file| file == path)
}

fn write_to_cache(library: &[u8], digest: &str) -> io::Result<PathBuf> {
    let folder = |name| variable(name).map(PathBuf::from).filter(|folder| folder.is_absolute());
    let cache = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
    let folder = cache.ok_or_else(|| io::Error::other("there is no cache folder"))?.join(CACHE).join(digest);
    let file = folder.join("libggml-base.so");
    if !std::fs::read(&file).is_ok_and(|cached| cached == library) {
        std::fs::create_dir_all(&folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        partial.write_all(library)?;
        partial.persist(&file)?;
    }
    if os::forbids_programs(&folder) {
        return Err(io::Error::other("the cache folder does not allow programs"));
    }
    Ok(file)
}
