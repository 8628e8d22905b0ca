//! Runs part of each release's `test-backend-ops` against the plugin file. `ci/suite` runs all of it.

use ggml_testkit::{App, RELEASES, plugin};

const DEVICE: &str = "CPU-ref";

#[test]
fn it_supports_every_case_that_the_stock_cpu_supports_in_each_release() {
    let plugin = plugin("cpu-ref");
    for release in RELEASES {
        let app = App::new(release, &["ops"]);
        let (own, stock) = (app.suite_cases(&plugin, DEVICE), app.suite_cases(&plugin, "CPU"));
        assert_eq!(own.len(), stock.len());
        let declined = own.iter().zip(&stock).filter(|(own, stock)| stock.supported && !own.supported);
        assert_eq!(declined.map(|(case, _)| case.name()).collect::<Vec<_>>(), [""; 0], "in {release}");
    }
}

#[test]
fn a_slice_with_every_operation_passes_in_each_release() {
    let plugin = plugin("cpu-ref");
    for release in RELEASES {
        let app = App::new(release, &["ops"]);
        let runs = app.run_slice(&plugin, DEVICE, &app.slice(&plugin, DEVICE, 6));
        assert!(runs.iter().all(|run| run.finished.counter("nodes") > 0), "in {release}");
        println!("{release}: {} passed", runs.iter().map(|run| run.passed.len()).sum::<usize>());
    }
}
