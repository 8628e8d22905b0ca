//! Tests the `Check` API as a plugin's author uses it from `cargo test`.

use crate::RELEASE;
use ggml_host::check::Check;
use ggml_host::{LoadOptions, Probe};
use ggml_testkit::plugin;

#[test]
fn both_examples_pass_and_what_they_decline_is_counted_apart() {
    let options = LoadOptions::new().default_places(false).core(RELEASE.core()).probe(Probe::Off);
    let check = Check::new(options.plugin(plugin("example-rust")).plugin(plugin("example-c")));
    let report = check.op("CONTRACT").op("ADD").op("MUL").op("RMS_NORM").run().unwrap();
    report.assert_passed();
    assert_eq!(report.devices.len(), 2);
    assert!(report.devices.iter().all(|device| device.counts.passed > 20 && device.counts.unsupported > 0), "{report}");
}
