//! Tests of `check` and `bench`, against real ggml releases and planted faults.

mod bench;
mod faults;
mod known;
mod library;
mod named;
mod remote;
#[path = "../loading/support.rs"]
#[expect(dead_code, reason = "the loader's tests use the rest")]
mod support;
mod variants;

use ggml_testkit::{Finished, Release, run};
use serde_json::Value;
use std::process::Command;

const RELEASE: Release = Release("0.29.0");

/// A `ggml-host` subcommand that loads plugins from the folder of [`RELEASE`].
fn command(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
    command.arg(subcommand).arg("--path").arg(RELEASE.bin()).env_remove("GGML_BACKEND_PATH");
    command
}

#[track_caller]
fn json(command: &mut Command) -> (Value, Finished) {
    let finished = run(command.arg("--json"));
    (serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error}: {finished}")), finished)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().expect("a list").iter()
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
