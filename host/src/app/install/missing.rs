//! How to get a shipped file that this command lacks. `cargo install` can install only programs.

use crate::os::quote;
use std::path::Path;

/// The parts of `ci/dist` that `install cpu`, `tune` and `run` need. All are offered at once, so that one build does.
const USUAL_PARTS: [&str; 2] = ["c-library", "cpu"];

pub struct Missing {
    /// A sentence without its full stop.
    pub remedy: &'static str,
    pub command: Option<String>,
}

impl Missing {
    #[cfg(target_os = "linux")]
    pub fn library() -> Self {
        Self::part(USUAL_PARTS[0])
    }

    /// For a plugin's short name, such as `cpu-rs`.
    pub fn plugin(name: &str) -> Self {
        Self::part(name.trim_end_matches("-rs"))
    }

    pub fn explain(&self, file: &str) -> String {
        let command = self.command.as_ref().map_or(String::new(), |command| format!(": {command}"));
        format!("{file} is not installed with this command. {}{command}", self.remedy)
    }

    fn part(part: &str) -> Self {
        let command = std::env::current_exe().ok().filter(|_| cfg!(target_os = "linux"));
        let Some(prefix) = command.as_deref().and_then(|command| command.ancestors().nth(2)) else {
            return Self { remedy: "Use the command of the wheel, the npm package or the archive", command: None };
        };
        // Cargo keeps the source that it built this command from, unless that was the user's own folder.
        let (remedy, script) = match Path::new(env!("CARGO_MANIFEST_DIR")).join("ci/dist") {
            script if script.is_file() => ("Build it from the command's own source", quote(script)),
            _ => ("Build it in a clone of the repository", "ci/dist".into()),
        };
        let parts = Vec::from_iter(USUAL_PARTS.into_iter().filter(|usual| *usual != part).chain([part]));
        Self { remedy, command: Some(format!("{script} --prefix {} {}", quote(prefix), parts.join(" "))) }
    }
}
