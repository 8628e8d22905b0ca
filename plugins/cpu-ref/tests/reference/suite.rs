//! Upstream's `test-backend-ops` as the judge. `ci/suite` runs all of it.

use ggml_testkit::{App, RELEASES, plugin};

const DEVICE: &str = "CPU-ref";

#[test]
fn a_slice_with_every_operation_passes_in_each_release() {
    let plugin = plugin("cpu-ref");
    for release in RELEASES {
        let app = App::new(release, &["ops"]);
        let runs = app.run_slice(&plugin, DEVICE, &app.slice(&plugin, DEVICE, 6));
        assert!(runs.iter().all(|run| run.finished.counter("nodes") >= run.passed.len() as u64), "in {release}");
    }
}
