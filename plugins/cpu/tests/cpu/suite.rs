//! Upstream's `test-backend-ops` as the judge, of one and the same file. `ci/suite` runs all of it.

use crate::llama::avx2_app;
use ggml_testkit::{RELEASES, SuiteRun, plugin};

const DEVICE: &str = "CPU-rs";

#[test]
fn its_own_kernels_pass_each_releases_products() {
    for release in RELEASES {
        let app = avx2_app(release, &["ops"]);
        let mut suite = app.suite_command(&plugin("cpu"), DEVICE);
        // The larger shapes take minutes.
        let small = r"^type_a=(f32|f16|bf16|q[458]_0|q[3456]_K),type_b=f32,.*m=\d\d?,n=\d\d?,k=\d{1,3}(,|$)";
        suite.env("OMP_WAIT_POLICY", "passive").args(["-o", "MUL_MAT,MUL_MAT_ID", "-p", small]);
        let SuiteRun { passed, finished, .. } = SuiteRun::passing(&mut suite);
        let count = |start: &str| passed.iter().filter(|case| case.starts_with(start)).count() as u64;
        let quantized = count("MUL_MAT(type_a=q4_0") + count("MUL_MAT(type_a=q8_0");
        let handed_over = count("MUL_MAT(type_a=q3_K");
        println!("{release}: {} passed, {} on own kernels", passed.len(), finished.counter("mul_mat"));
        assert!(quantized >= 70 && handed_over >= 9, "{quantized} and {handed_over} in {release}");
        assert!(finished.counter("mul_mat") * 10 >= count("MUL_MAT(") * 9, "in {release}: {finished}");
        assert!(finished.counter("handed_over") >= handed_over, "in {release}: {finished}");
    }
}

#[test]
fn it_supports_what_the_stock_cpu_does_and_passes_a_slice_with_every_operation_in_each_release() {
    let plugin = plugin("cpu");
    for release in RELEASES {
        let app = avx2_app(release, &["ops"]);
        let cases = app.suite_cases(&plugin, DEVICE).into_iter().zip(app.suite_cases(&plugin, "CPU"));
        let declined = cases.filter(|(own, stock)| stock.supported && !own.supported);
        assert_eq!(declined.map(|(case, _)| case.name()).collect::<Vec<_>>(), [""; 0], "in {release}");

        let runs = app.run_slice(&plugin, DEVICE, &app.slice(&plugin, DEVICE, 5));
        for counter in ["own_nodes", "handed_over", "mul_mat_id", "flash_attention"] {
            assert!(runs.iter().any(|run| run.finished.counter(counter) > 0), "{counter} in {release}");
        }
    }
}
