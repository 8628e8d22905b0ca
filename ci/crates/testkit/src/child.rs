//! Runs tests in child processes. A process can load only one ggml core, so a test that opens one re-executes itself.

use crate::{LAYOUT_C, RELEASES, Release, run};
use std::process::Command;

const CASE: &str = "GGML_TESTKIT_CASE";

/// Runs `body` in a new process for each case, passing the case's index. Call it once per test, on the test's own
/// thread, whose name identifies the test to re-execute.
pub fn in_child(cases: &[&str], body: impl FnOnce(usize)) {
    if let Ok(case) = std::env::var(CASE) {
        return body(case.parse().expect("a case's index"));
    }
    let test = std::thread::current().name().expect("a test's thread bears its name").to_owned();
    assert!(!cases.is_empty(), "{test} has no case");
    for (index, case) in cases.iter().enumerate() {
        let mut command = Command::new(std::env::current_exe().expect("the test's executable"));
        let child =
            run(command.args([&test, "--exact", "--include-ignored", "--nocapture"]).env(CASE, index.to_string()));
        assert!(child.status.success() && child.stdout.contains("ok. 1 passed"), "in {case}: {child}");
    }
}

/// [`in_child`] with one case for each of `releases`.
pub fn in_releases(releases: &[Release], body: impl FnOnce(Release)) {
    let names: Vec<_> = releases.iter().map(|release| release.0).collect();
    in_child(&names, |index| body(releases[index]));
}

/// [`in_child`] for all of [`RELEASES`].
pub fn in_each_release(body: impl FnOnce(Release)) {
    in_releases(&RELEASES, body);
}

/// [`in_child`] for all of [`RELEASES`] and [`LAYOUT_C`], for tests of what differs between ggml's ABI layouts.
pub fn in_each_layout(body: impl FnOnce(Release)) {
    in_releases(&[&RELEASES[..], &[LAYOUT_C]].concat(), body);
}
