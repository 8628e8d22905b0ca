//! Which of a folder's plugins an `uninstall` is about.

use super::record::Record;
use super::{Error, Result, history, shipped};
use crate::os::file_name;
use std::path::{Path, PathBuf};

pub struct Removal {
    /// The files to take out of the record.
    pub names: Vec<String>,
    /// The wanted plugins that only our history knows, because an upgrade has deleted their record.
    pub forgotten: Vec<String>,
    /// The other plugins that only our history knows.
    pub still_remembered: Vec<String>,
}

impl Removal {
    /// With nothing in `wanted`, it is about every plugin.
    pub fn of(wanted: &[PathBuf], folder: &Path, record: &Record) -> Result<Self> {
        let means = |given: &Path, plugin: &str| {
            shipped::plugin_name(&file_name(given)).to_string().eq_ignore_ascii_case(plugin)
        };
        let unrecorded = history::plugins_of(folder).into_iter().filter(|plugin| !record.plugins().contains(plugin));
        let (forgotten, still_remembered): (Vec<_>, Vec<_>) =
            unrecorded.partition(|plugin| wanted.is_empty() || wanted.iter().any(|given| means(given, plugin)));
        let mut names = if wanted.is_empty() { record.names() } else { Vec::new() };
        for plugin in wanted.iter().filter(|given| !forgotten.iter().any(|plugin| means(given, plugin))) {
            let given = file_name(plugin);
            let by_plugin = record.name_of(&shipped::plugin_name(&given)).map(String::from);
            let name = record.names().into_iter().find(|name| *name == given).or(by_plugin).ok_or_else(|| {
                let installed = if record.names().is_empty() { "nothing".into() } else { record.names().join(", ") };
                Error::Refused(format!("{given} was not installed in {}, which has {installed}", folder.display()))
            })?;
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(Self { names, forgotten, still_remembered })
    }
}
