//! Tests of `doctor --model`, `bench --model`, `tune` and the APP forms of `install`. None depends on how fast the machine is.

mod estimates;
mod into;
#[path = "../json.rs"]
mod json;
mod names;
mod rig;
mod suitability;
#[path = "../loading/support.rs"]
#[expect(dead_code, reason = "the loader's tests use the rest")]
mod support;
mod tune;

use json::{items, json};
use serde_json::Value;
use std::process::Command;
use support::RELEASE;

/// A `ggml-host` subcommand that loads the stock AVX2 plugin of [`RELEASE`].
fn command(subcommand: &str) -> Command {
    let mut command = support::command();
    command.arg(subcommand).arg("--path").arg(RELEASE.avx2_plugin());
    command
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}
