//! Helpers for checking the JSON output of the `ggml-host` command.

use ggml_testkit::{Finished, run};
use serde_json::Value;
use std::process::Command;

/// The `ggml-host` arguments that produce a [`Listing`].
pub const LIST: &[&str] = &["--list-devices", "--json"];

/// The parsed output of `ggml-host --list-devices --json`.
pub struct Listing {
    pub json: Value,
    pub run: Finished,
}

impl Listing {
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let run = run(command).success();
        Self { json: serde_json::from_str(&run.stdout).unwrap_or_else(|error| panic!("{error}: {run}")), run }
    }

    pub fn plugins(&self) -> impl Iterator<Item = &Value> {
        self.json["plugins"].as_array().unwrap().iter()
    }

    /// Asserts that the plugin `file` got `verdict`, with a reason that contains all of `words`.
    #[track_caller]
    pub fn expect(&self, file: &str, verdict: &str, words: &[&str]) -> &Self {
        let plugin = self.plugins().find(|plugin| text(&plugin["path"]).ends_with(file));
        let plugin = plugin.unwrap_or_else(|| panic!("no verdict on {file}: {}", self.run));
        assert_eq!(plugin["verdict"], verdict, "{plugin:#}");
        assert!(words.iter().all(|word| text(&plugin["reason"]).contains(word)), "{words:?} in {plugin:#}");
        self
    }

    /// Returns the CPU variants that can run, best first. Asserts that the best one was loaded, and that every variant
    /// was probed.
    #[track_caller]
    pub fn ranking(&self) -> Vec<&str> {
        let variants = self.plugins().filter(|plugin| plugin["family"] == "cpu" && plugin["origin"] == "searched");
        let (runnable, others): (Vec<_>, Vec<_>) = variants.partition(|plugin| plugin["score"].as_i64() > Some(0));
        for (place, plugin) in runnable.iter().enumerate() {
            assert_eq!(plugin["verdict"], if place == 0 { "loaded" } else { "outranked" }, "{plugin:#}");
        }
        assert!(others.iter().all(|plugin| plugin["verdict"] == "unsupported"), "{others:#?}");
        assert!(runnable.iter().chain(&others).all(|plugin| plugin["probed"] == true), "{}", self.run);
        assert!(runnable.is_sorted_by_key(|plugin| std::cmp::Reverse(plugin["score"].as_i64())), "{}", self.run);
        assert_eq!(self.json["devices"][0]["plugin"], runnable[0]["path"], "{}", self.run);
        runnable.iter().map(|plugin| text(&plugin["variant"])).collect()
    }
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Runs a subset of `ggml-host check` that includes matmuls on repacked weights. Asserts that exactly one device was
/// checked and passed, and returns that device's JSON.
#[track_caller]
pub fn passed_check(command: &mut Command) -> Value {
    let products = r"^type=(Q4_0|Q8_0|Q4_K|F16),k=(160|256),m=(16|24|64),n=\d+,buffer";
    command.args(["--json", "-o", "RMS_NORM,MUL_MAT", "-p", &format!("{products}|^type=F32,shape=.*threads=2$|^eps")]);
    let Listing { mut json, run } = Listing::of(command);
    assert_eq!(json["devices"].as_array().unwrap().len(), 1, "{run}");
    let device = json["devices"][0].take();
    assert!(device["passed"].as_u64() >= Some(20) && device["failed"] == 0, "{run}");
    let mut buffer_types = device["buffer_types"].as_array().unwrap().iter();
    assert!(buffer_types.any(|buffer_type| buffer_type["repacked"][0] == "Q4_0"), "{}", device["buffer_types"]);
    device
}
