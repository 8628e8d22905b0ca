//! The record: a JSON file in the application's folder that lists what we installed there, so that we never replace or
//! remove anybody else's file.

use super::folder::Folder;
use super::transaction::Transaction;
use super::{Error, Result, failed_to};
use crate::loader::file_name::PluginName;
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::{fs, io};

const FILE: &str = ".ggml-host-install.json";
const FORMAT_VERSION: u32 = 1;
/// The size limit in bytes, far more than a record with every family takes.
const LARGEST: u64 = 1 << 20;
const REMEDY: &str =
    "Repair it, or delete it and the plugins that ggml-host installed in that folder, and install again";

#[derive(Serialize, Deserialize)]
pub struct Record {
    format_version: u32,
    files: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    name: String,
    /// Its own short name, such as `webgpu`, whatever the file is called.
    plugin: String,
    /// The digests that the file may have. There are two while an update replaces the old content with the new.
    sha256: Vec<String>,
}

impl Record {
    pub fn exists(folder: &Path) -> bool {
        folder.join(FILE).symlink_metadata().is_ok()
    }

    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }

        let file = folder.join(FILE);
        let unusable = |why: String| Error::Refused(format!("cannot use the record {}: {why}", file.display()));
        match file.symlink_metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Ok(Self { format_version: FORMAT_VERSION, files: Vec::new() });
            }
            Ok(metadata) if !metadata.is_file() || metadata.len() > LARGEST => {
                return Err(unusable(format!("it is not a plain file of at most {LARGEST} bytes. {REMEDY}")));
            }
            _ => {}
        }
        let text = fs::read(&file).map_err(failed_to("read", &file))?;
        // Windows editors put a byte order mark first.
        let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
        if text.iter().take(4).any(|&byte| byte == 0) && text.iter().any(|&byte| byte != 0) {
            return Err(unusable("it was saved as UTF-16 or UTF-32; save it as UTF-8".into()));
        }
        let damaged = |why: String| unusable(format!("it is damaged: {why}. {REMEDY}"));
        let malformed = |error: serde_json::Error| damaged(error.to_string());
        let Version { format_version } = serde_json::from_slice(text).map_err(malformed)?;
        if format_version != FORMAT_VERSION {
            let versions = format!("its format is {format_version}, and this ggml-host reads {FORMAT_VERSION}");
            return Err(unusable(format!("{versions}; use the ggml-host that wrote it")));
        }
        let record: Self = serde_json::from_slice(text).map_err(malformed)?;
        let is_plugin =
            |name: &str| Path::new(name).file_name() == Some(name.as_ref()) && PluginName::parse(name).is_some();
        match record.files.iter().find(|entry| !is_plugin(&entry.name)) {
            Some(entry) => Err(damaged(format!("{:?} is not the name of a plugin in its folder", entry.name))),
            None => Ok(record),
        }
    }

    /// Replaces the record's file atomically, or removes it if the record is empty.
    pub fn write(&self, folder: &Folder, transaction: &mut Transaction<'_>) -> Result<()> {
        let file = folder.path().join(FILE);
        let exists = Self::exists(folder.path());
        if self.files.is_empty() {
            return if exists { transaction.remove(&file) } else { Ok(()) };
        }
        let text = serde_json::to_string_pretty(self).expect("a record has only string keys") + "\n";
        let (partial, _) = folder.write_partial(text.as_bytes(), 0o644)?;
        if exists { transaction.replace(partial, &file) } else { transaction.create(partial, &file) }
    }

    pub fn names(&self) -> Vec<String> {
        self.files.iter().map(|entry| entry.name.clone()).collect()
    }

    /// The plugins' short names, in the order of [`names`](Self::names).
    pub fn plugins(&self) -> Vec<String> {
        self.files.iter().map(|entry| entry.plugin.clone()).collect()
    }

    /// The name under which a plugin was installed.
    pub fn name_of(&self, plugin: &PluginName) -> Option<&str> {
        let entry = self.files.iter().find(|entry| entry.plugin.eq_ignore_ascii_case(&plugin.to_string()));
        entry.map(|entry| entry.name.as_str())
    }

    /// Whether we installed a file with this name and digest.
    pub fn knows(&self, name: &str, digest: &str) -> bool {
        self.files
            .iter()
            .any(|entry| entry.name == name && entry.sha256.iter().any(|known| known.eq_ignore_ascii_case(digest)))
    }

    /// Adds the digest of content that is about to be written, and keeps the file's earlier digests.
    pub fn expect(&mut self, plugin: &PluginName, name: &str, digest: &str) {
        let earlier = self.files.extract_if(.., |entry| entry.name == name).flat_map(|entry| entry.sha256);
        let sha256 = earlier.chain([digest.into()]).collect();
        self.files.push(Entry { name: name.into(), plugin: plugin.to_string(), sha256 });
    }

    /// Keeps only this digest for the file, now that its content has been written.
    pub fn confirm(&mut self, name: &str, digest: &str) {
        self.files.iter_mut().filter(|entry| entry.name == name).for_each(|entry| entry.sha256 = vec![digest.into()]);
    }

    pub fn forget(&mut self, name: &str) {
        self.files.retain(|entry| entry.name != name);
    }
}
