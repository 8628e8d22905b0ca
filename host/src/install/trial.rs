//! Trying a plugin in an application's core. A child does it, since a process has one core and never lets go of a file.

use super::folder::names_in;
use super::{Error, Result, failed_to};
use crate::Verdict;
use crate::loader::discover::file_name;
use crate::loader::file_name::{PluginName, is_core};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;

/// Where an application's core lies, from the folder of its plugins.
const CORE_FOLDERS: [&str; 5] = ["", "../lib", "../lib64", "lib", ".."];

pub struct Trial {
    /// The core, if the user named one.
    pub core: Option<PathBuf>,
    /// The other load options, as the command's variables.
    pub variables: Vec<(&'static str, OsString)>,
}

/// What `inspect --json` says of a plugin, and `doctor --json` of each.
#[derive(Deserialize)]
struct Judged {
    path: PathBuf,
    score: Option<i32>,
    verdict: Verdict,
    reason: Option<String>,
    #[serde(default)]
    dependencies: Vec<Dependency>,
}

#[derive(Deserialize)]
struct Dependency {
    name: String,
    preloaded: bool,
}

impl Trial {
    pub fn core_for(&self, folder: &Path) -> Result<PathBuf> {
        let core_in = |step: &str| {
            let home = folder.join(step);
            Some(home.join(names_in(&home).ok()?.into_iter().filter(|name| is_core(name)).min()?))
        };
        self.core.clone().or_else(|| CORE_FOLDERS.into_iter().find_map(core_in)).ok_or_else(|| {
            let folder = folder.display();
            Error::Refused(format!("there is no ggml core (ggml-base) in or beside {folder}; name it with --core"))
        })
    }

    /// Gives the score of a plugin whose copy loads and computes correctly.
    pub fn prove(&self, source: &Path, copy: &Path, core: &Path) -> Result<Option<i32>> {
        let Judged { score, verdict, reason, dependencies, .. } =
            self.ask(&["inspect".as_ref(), copy.as_ref()], core)?;
        if verdict == Verdict::Loaded {
            for Dependency { name, .. } in dependencies.iter().filter(|dependency| dependency.preloaded) {
                log::warn!(
                    "{} needs {name}, which is off its search path: ggml's own loader will skip it, \
                     unless the application loads that library or it is on the library path",
                    source.display()
                );
            }
            return Ok(score);
        }
        let (source, core, reason) = (source.display(), core.display(), reason.unwrap_or_default());
        Err(Error::Refused(format!("{source} is not installed, since with {core} its verdict is {verdict}: {reason}")))
    }

    /// The rival that ggml's loader takes, or may take, in place of a file.
    pub fn winner_over(
        &self,
        file: &str,
        score: Option<i32>,
        rivals: &[String],
        folder: &Path,
        core: &Path,
    ) -> Option<String> {
        #[derive(Deserialize)]
        struct Report {
            plugins: Vec<Judged>,
        }

        if rivals.is_empty() {
            return None;
        }
        // Any variant with a score beats the family's plain file.
        let needed = score.filter(|_| PluginName::of_any(file).variant.is_some()).unwrap_or(1);
        let report: Report = self.ask(&["doctor".as_ref(), "--path".as_ref(), folder.as_ref()], core).ok()?;
        let is_rival =
            |plugin: &Judged| plugin.path.parent() == Some(folder) && rivals.contains(&file_name(&plugin.path));
        let best = report.plugins.into_iter().filter(is_rival).max_by_key(|plugin| plugin.score)?;
        best.score
            .filter(|&score| score >= needed)
            .map(|score| format!("{}, which scores {score}", file_name(&best.path)))
    }

    fn ask<T: DeserializeOwned>(&self, arguments: &[&OsStr], core: &Path) -> Result<T> {
        let program = std::env::current_exe().map_err(failed_to("find", Path::new("ggml-host")))?;
        let mut command = Command::new(&program);
        command.args(arguments).arg("--json").arg("--core").arg(core).envs(self.variables.iter().cloned());
        let output = command.output().map_err(failed_to("run", &program))?;
        serde_json::from_slice(&output.stdout).map_err(|_| {
            let printed = String::from_utf8_lossy(&output.stderr);
            let words = printed.trim().lines().last().map(|line| line.trim_start_matches("error: ").to_owned());
            Error::Refused(format!("the check failed: {}", words.unwrap_or_else(|| output.status.to_string())))
        })
    }
}
