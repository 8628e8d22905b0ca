//! Tests of `check` and `bench`, against real ggml releases and planted faults.

mod bench;
mod faults;
#[path = "../json.rs"]
mod json;
mod known;
mod library;
mod named;
mod remote;
#[path = "../loading/support.rs"]
#[expect(dead_code, reason = "the loader's tests use the rest")]
mod support;
mod variants;

use ggml_testkit::Release;
use json::{items, json};
use serde_json::Value;
use std::process::Command;

const RELEASE: Release = Release("0.29.0");

/// A `ggml-host` subcommand that loads plugins from the folder of [`RELEASE`].
fn command(subcommand: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
    command.arg(subcommand).arg("--path").arg(RELEASE.bin()).env_remove("GGML_BACKEND_PATH");
    command
}

fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}
