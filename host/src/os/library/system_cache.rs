//! Parses `/etc/ld.so.cache`, glibc's index of system libraries, which `ldconfig` writes.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const FILE: &str = "/etc/ld.so.cache";

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_BYTES: usize = 48;
const ENTRY_BYTES: usize = 24;

/// The paths that the cache lists for `name`, for any architecture. CPU-specific (hwcap) entries are omitted.
pub fn lookup<'cache>(cache: &'cache [u8], name: &OsStr) -> Vec<&'cache Path> {
    // Before glibc 2.32, the file began with a table in an older format, so search for the new format's header.
    let start = cache.windows(MAGIC.len()).position(|window| window == MAGIC);
    let cache = &cache[start.unwrap_or(cache.len())..];
    let word = |bytes: &[u8], at: usize| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let string = |at: usize| Some(OsStr::from_bytes(CStr::from_bytes_until_nul(cache.get(at..)?).ok()?.to_bytes()));
    let file = |entry: &[u8]| {
        let is_general = entry[16..] == [0; 8];
        (is_general && string(word(entry, 4)?)? == name).then(|| string(word(entry, 8)?).map(Path::new))?
    };
    let entries = cache.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(ENTRY_BYTES);
    entries.take(word(cache, MAGIC.len()).unwrap_or(0)).filter_map(file).collect()
}
