//! Tests that `check` finds each fault planted in `wrapper.c`, a wrapper around a stock CPU plugin.

use crate::{RELEASE, items, json, scratch, text};
use ggml_testkit::{project, run};
use serde_json::Value;
use std::path::PathBuf;
use std::process::Command;
use tempfile::TempDir;

/// A `-p` pattern for four matmuls: one token and five, each with plain and with repacked weights.
pub const FOUR_CASES: &str = "^type=q4_0,k=96,m=(16,n=1|24,n=5),";

pub struct Wrapper(TempDir);

impl Wrapper {
    pub fn build() -> Self {
        Self::build_with(&[])
    }

    pub fn build_with(flags: &[&str]) -> Self {
        let (wrapper, ggml) = (Self(scratch()), RELEASE.source().join("ggml"));
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-I"]).arg(ggml.join("include")).arg("-I").arg(ggml.join("src"));
        cc.arg(format!("-DSTOCK={:?}", RELEASE.avx2_plugin())).arg(project().join("host/tests/checking/wrapper.c"));
        cc.arg(RELEASE.core()).arg(format!("-Wl,-rpath,{}", RELEASE.bin().display()));
        run(cc.args(flags).args(["-ldl", "-o"]).arg(wrapper.file())).success();
        wrapper
    }

    /// The wrapper's path. Its name deliberately needs quoting in a shell and escaping in XML.
    pub fn file(&self) -> PathBuf {
        self.0.path().join("libggml-it's <planted>.so")
    }

    pub fn check(&self, fault: &str, pattern: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ggml-host"));
        command.arg("check").arg("--plugin").arg(self.file()).args(["-o", "mul_mat", "-p", pattern]);
        command.env("PLANTED", fault);
        command
    }
}

/// Runs a check, asserts that its exit status matches its report, and returns the failed and the passed cases.
#[track_caller]
pub fn outcomes(command: &mut Command) -> (Vec<Value>, Vec<Value>) {
    let (report, finished) = json(command);
    let with = |outcome| items(&report["devices"][0]["cases"]).filter(move |case| case["outcome"] == outcome);
    let (failed, passed): (Vec<_>, Vec<_>) = (with("failed").cloned().collect(), with("passed").cloned().collect());
    assert_eq!(finished.status.code(), Some(i32::from(!failed.is_empty())), "{finished}");
    (failed, passed)
}

fn field<'a>(cases: &'a [Value], name: &str) -> Vec<&'a str> {
    cases.iter().map(|case| text(&case[name])).collect()
}

#[test]
fn without_a_fault_the_wrapper_passes() {
    let (failed, passed) = outcomes(&mut Wrapper::build().check("", FOUR_CASES));
    assert_eq!((failed, field(&passed, "buffer_type")), (vec![], vec!["CPU", "CPU_REPACK", "CPU", "CPU_REPACK"]));
}

#[test]
fn one_wrong_element_is_found_and_the_command_shown_repeats_it() {
    let (failed, _) = outcomes(Wrapper::build().check("element", FOUR_CASES).args(["--seed", "77"]));
    assert_eq!(field(&failed, "kind"), ["wrong-result"; 4]);

    let wrapper = Wrapper::build();
    let (failed, _) = outcomes(wrapper.check("element", "^type=q4_0,k=1024,m=1024,n=130,").args(["--seed", "77"]));
    let difference = &failed[0]["difference"];
    assert_eq!(difference["position"], serde_json::json!([1023, 129, 0, 0]));
    assert!(difference["error"].as_f64() > difference["limit"].as_f64());
    let repeat = format!("{} \"$0\"", text(&failed[0]["repeat"]));
    let (again, passed) = outcomes(Command::new("sh").args(["-c", &repeat]).env("PLANTED", "element"));
    assert_eq!((again.len(), &again[0]["difference"], passed), (1, difference, vec![]));
}

#[test]
fn a_plugin_too_wrong_for_the_loader_is_still_tested() {
    let (failed, _) = outcomes(&mut Wrapper::build().check("always", FOUR_CASES));
    assert_eq!(field(&failed, "kind"), ["wrong-result"; 4]);
}

#[test]
fn a_tail_corrupted_on_upload_is_found() {
    let (failed, passed) = outcomes(&mut Wrapper::build().check("tail", FOUR_CASES));
    assert_eq!(field(&failed, "buffer_type"), ["CPU"; 2]);
    assert_eq!(field(&passed, "buffer_type"), ["CPU_REPACK"; 2]);
}

#[test]
fn a_result_that_is_wrong_only_when_repacked_is_found() {
    let (failed, passed) = outcomes(&mut Wrapper::build().check("repacked", FOUR_CASES));
    assert_eq!(field(&failed, "buffer_type"), ["CPU_REPACK"; 2]);
    assert_eq!(field(&passed, "buffer_type"), ["CPU"; 2]);
}

#[test]
fn a_result_that_is_wrong_only_with_many_threads_is_found() {
    let (failed, passed) = outcomes(&mut Wrapper::build().check("threads", "^type=q4_0,k=256,m=200,n=1,buffer=CPU,"));
    let threads = |cases| Vec::from_iter(field(cases, "parameters").iter().map(|it| it.rsplit('=').next().unwrap()));
    assert_eq!((threads(&failed), threads(&passed)), (vec!["26", "33", "64"], vec!["1", "3", "4", "7", "16"]));
}

#[test]
fn a_write_past_the_tensor_is_found() {
    let (failed, _) = outcomes(&mut Wrapper::build().check("overrun", FOUR_CASES));
    assert_eq!(field(&failed, "kind"), ["stray-write"; 4]);
    assert!(text(&failed[0]["message"]).starts_with("4 bytes were written past the end"), "{}", failed[0]);
}

#[test]
fn a_crash_or_a_hang_fails_its_case_and_the_run_goes_on() {
    let wrapper = Wrapper::build();
    let (failed, passed) = outcomes(&mut wrapper.check("crash", FOUR_CASES));
    assert_eq!((field(&failed, "kind"), passed.len()), (vec!["crashed"; 2], 2));
    assert!(text(&failed[0]["message"]).contains("SIGSEGV"), "{}", failed[0]);
    let (failed, passed) = outcomes(wrapper.check("hang", FOUR_CASES).args(["--case-timeout", "3"]));
    assert_eq!((field(&failed, "kind"), passed.len()), (vec!["timed-out"; 2], 2));
}

#[test]
fn a_failure_reads_the_same_in_the_terminal_and_in_junit() {
    let wrapper = Wrapper::build();
    let file = wrapper.0.path().join("report.xml");
    let shown = run(wrapper.check("repacked", FOUR_CASES).arg("--junit").arg(&file));
    let script = "import sys, xml.etree.ElementTree as tree\nsuite = tree.parse(sys.argv[1]).find('testsuite')\n\
                  print(suite.get('tests'), suite.get('failures'), suite.findtext('testcase/failure'))";
    let parsed = run(Command::new("python3").args(["-c", script]).arg(file)).success().stdout;
    let failure = parsed.strip_prefix("4 2 ").expect(&parsed);
    assert!(shown.stdout.contains(failure) && shown.stdout.contains("2 passed, 2 failed, 0 unsupported"), "{shown}");
    assert!(["limit", "first at [15, 0, 0, 0]", "repeat: ", "<planted>"].iter().all(|words| failure.contains(words)));
}
