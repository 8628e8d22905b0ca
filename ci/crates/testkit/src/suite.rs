//! Runs upstream's `test-backend-ops` ("the suite"). In some releases its totals include skipped cases, so this module
//! counts the result lines instead.

use crate::{App, Finished, run};
use std::path::Path;
use std::process::Command;

/// One run of the suite.
pub struct SuiteRun {
    /// The cases that ran and passed, as the suite names them: `ADD(type=f32,...)`.
    pub passed: Vec<String>,
    /// How many cases one of the two backends did not support.
    pub unsupported: usize,
    /// The process's exit status and output.
    pub finished: Finished,
}

impl App {
    /// A command that tests one device of `plugin`, loaded through `GGML_BACKEND_PATH`, against the stock CPU backend.
    pub fn suite_command(&self, plugin: &Path, device: &str) -> Command {
        let mut command = self.command("test-backend-ops");
        command.env("GGML_BACKEND_PATH", plugin).args(["test", "-b", device]);
        command
    }
}

impl SuiteRun {
    /// Runs the suite, and fails the test unless some cases ran and none failed.
    #[track_caller]
    pub fn passing(command: &mut Command) -> Self {
        let finished = run(command);
        let failures: Vec<_> = finished.stdout.lines().filter(|line| line.contains("FAIL")).take(20).collect();
        assert!(failures.is_empty() && finished.status.success(), "{}\n{finished}", failures.join("\n"));
        let cases = || finished.stdout.lines().filter_map(|line| line.trim_start().rsplit_once("): "));
        let passed: Vec<_> =
            cases().filter(|(_, outcome)| outcome.contains("OK")).map(|(case, _)| format!("{case})")).collect();
        let unsupported = cases().filter(|(_, outcome)| outcome.contains("not supported")).count();
        assert!(!passed.is_empty(), "no case ran: {finished}");
        Self { passed, unsupported, finished }
    }
}
