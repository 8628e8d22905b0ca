//! Reads the command's JSON output, for the test targets that include this file.

use ggml_testkit::{Finished, run};
use serde_json::Value;
use std::process::Command;

#[track_caller]
pub fn json(command: &mut Command) -> (Value, Finished) {
    let finished = run(command.arg("--json"));
    (serde_json::from_str(&finished.stdout).unwrap_or_else(|error| panic!("{error}: {finished}")), finished)
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().expect("a list").iter()
}
