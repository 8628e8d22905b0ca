//! Writes a check's report as JUnit XML, for CI systems.

use super::report::{CaseResult, DeviceResult, Failure, Outcome, Report};
use crate::text::escape;

impl Report {
    /// The report as JUnit XML, with one test suite for each device.
    pub fn to_junit(&self) -> String {
        let suites: String = self.devices.iter().map(suite).collect();
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"ggml-host check\">\n{suites}</testsuites>\n"
        )
    }
}

fn suite(device: &DeviceResult) -> String {
    let name = xml(&device.device);
    let (mut tests, mut failures) = (device.cases.len(), device.counts.failed);
    let mut cases: String = device.cases.iter().map(|result| case(&name, result)).collect();
    if failures == 0 && !device.passed() {
        (tests, failures) = (tests + 1, 1);
        cases += &format!("    <testcase classname=\"{name}\" name=\"some case runs\">");
        cases += "<failure message=\"no case ran\"/></testcase>\n";
    }
    let skipped = device.counts.unsupported + device.counts.known;
    let counts = format!("tests=\"{tests}\" failures=\"{failures}\" skipped=\"{skipped}\"");
    format!("  <testsuite name=\"{name}\" {counts}>\n{cases}  </testsuite>\n")
}

fn case(device: &str, case: &CaseResult) -> String {
    let body = match &case.outcome {
        Outcome::Passed => String::new(),
        Outcome::Unsupported { reason } => format!("<skipped message=\"{}\"/>", xml(reason)),
        Outcome::Failed(failure) => {
            format!("<failure message=\"{}\">{}</failure>", xml(&failure.message), lines(failure))
        }
        // JUnit has no expected failure, and its tools agree on `skipped` for one.
        Outcome::KnownFault(failure) => {
            let fault = xml(&failure.known_fault.as_ref().map(ToString::to_string).unwrap_or_default());
            format!(
                "<skipped type=\"known-fault\" message=\"known upstream fault: {fault}\">{}</skipped>",
                lines(failure)
            )
        }
    };
    let (op, name, time) = (&case.op, xml(&case.parameters), case.seconds);
    format!("    <testcase classname=\"{device}.{op}\" name=\"{name}\" time=\"{time:.3}\">{body}</testcase>\n")
}

fn lines(failure: &Failure) -> String {
    Vec::from_iter(failure.to_string().lines().map(xml)).join("\n")
}

/// Escapes text for XML. XML cannot represent control characters, U+FFFE or U+FFFF, so those become backslash escapes.
fn xml(text: &str) -> String {
    quick_xml::escape::escape(escape(text)).into_owned()
}
