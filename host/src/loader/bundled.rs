//! The core that is embedded in the program, for machines that have none.

use crate::os;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// The core's shared library, and a digest of it that names its folder in the cache.
#[cfg(feature = "bundled")]
const CORE: Option<(&[u8], &str)> =
    Some((include_bytes!(concat!(env!("OUT_DIR"), "/core.bin")), env!("GGML_HOST_CORE_DIGEST")));
#[cfg(not(feature = "bundled"))]
const CORE: Option<(&[u8], &str)> = None;

/// Where cores are kept within the user's cache folder. The number is the version of that folder's layout.
const CACHE: [&str; 2] = ["ggml-host", "cores-1"];

static WRITTEN: OnceLock<PathBuf> = OnceLock::new();

/// A file that holds the bundled core: in the user's cache folder, or elsewhere when that cannot be written.
pub fn file() -> io::Result<&'static Path> {
    let Some((library, digest)) = CORE else {
        return Err(io::Error::other("this build has no bundled core"));
    };
    if let Some(file) = WRITTEN.get() {
        return Ok(file);
    }
    let cache = os::cache_folder().ok_or_else(|| io::Error::other("there is no cache folder"));
    let file = cache.and_then(|cache| write_into(&cache, library, digest)).or_else(|error| {
        log::debug!("the bundled core is not cached: {error}");
        write_elsewhere(library, digest)
    })?;
    Ok(WRITTEN.get_or_init(|| file))
}

/// Whether `path` is the file that this process wrote the bundled core to.
pub fn is_at(path: &Path) -> bool {
    WRITTEN.get().is_some_and(|file| file == path)
}

#[cfg(target_os = "linux")]
fn write_elsewhere(library: &[u8], _digest: &str) -> io::Result<PathBuf> {
    os::memory_file(c"libggml-base.so", library)
}

/// Windows cannot load a library from memory. The temporary folder is safe to use, since each user has their own.
#[cfg(windows)]
fn write_elsewhere(library: &[u8], digest: &str) -> io::Result<PathBuf> {
    write_into(&std::env::temp_dir(), library, digest)
}

fn write_into(cache: &Path, library: &[u8], digest: &str) -> io::Result<PathBuf> {
    let folder = cache.join(PathBuf::from_iter(CACHE)).join(digest);
    let file = folder.join(format!("{DLL_PREFIX}ggml-base{DLL_SUFFIX}"));
    let is_written = || std::fs::read(&file).is_ok_and(|cached| cached == library);
    if !is_written() {
        std::fs::create_dir_all(&folder)?;
        let mut partial = tempfile::NamedTempFile::new_in(&folder)?;
        partial.write_all(library)?;
        // The file is closed first, since Windows does not load one that is open for writing. The rename fails if
        // another process has written and loaded the same core meanwhile, which is fine.
        partial.into_temp_path().persist(&file).or_else(|error| if is_written() { Ok(()) } else { Err(error) })?;
    }
    if os::forbids_programs(&folder) {
        return Err(io::Error::other("the cache folder does not allow programs"));
    }
    Ok(file)
}
