//! Runs a command to completion and captures its output.

use std::fmt;
use std::process::{Command, ExitStatus, Stdio};

/// A command that has exited. `Display` shows the command, its status and the end of its output, for assertion
/// messages.
pub struct Finished {
    command: String,
    /// The exit status.
    pub status: ExitStatus,
    /// The captured standard output.
    pub stdout: String,
    /// The captured standard error.
    pub stderr: String,
}

/// Runs a command to completion, with an empty standard input.
#[track_caller]
pub fn run(command: &mut Command) -> Finished {
    let output = command.stdin(Stdio::null()).output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    Finished {
        command: format!("{command:?}"),
        status: output.status,
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
    }
}

impl Finished {
    /// Fails the test unless the command exited with 0.
    #[track_caller]
    pub fn success(self) -> Self {
        assert!(self.status.success(), "{self}");
        self
    }

    /// The value of an SDK plugin's counter: the largest that its streams logged under `GGML_PLUGIN_LOG=info`.
    #[track_caller]
    pub fn counter(&self, name: &str) -> u64 {
        let lines = self.stderr.lines().chain(self.stdout.lines()).filter_map(|line| line.split_once(": counters: "));
        let values = lines.flat_map(|(_, counters)| counters.split(' ').filter_map(|pair| pair.split_once('=')));
        let counts = values.filter(|(counter, _)| *counter == name).filter_map(|(_, count)| count.parse().ok());
        counts.max().unwrap_or_else(|| panic!("no counter {name} in {self}"))
    }
}

impl fmt::Display for Finished {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn tail(text: &str) -> &str {
            &text[text.floor_char_boundary(text.len().saturating_sub(6000))..]
        }
        let Self { command, status, stdout, stderr } = self;
        write!(formatter, "{command}\n{status}\n--- stdout\n{}\n--- stderr\n{}", tail(stdout), tail(stderr))
    }
}
