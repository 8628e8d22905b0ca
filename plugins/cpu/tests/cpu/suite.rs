//! Runs part of each release's `test-backend-ops` against the same plugin file. `ci/suite` runs all of it.

use crate::llama::avx2_app;
use ggml_testkit::{RELEASES, SuiteRun, plugin};

const DEVICE: &str = "CPU-rs";

#[test]
fn its_own_kernels_pass_each_releases_matmuls() {
    for release in RELEASES {
        let app = avx2_app(release, &["ops"]);
        let mut suite = app.suite_command(&plugin("cpu"), DEVICE);
        // Only some cases: the stock plugin spins on four threads, so all of them take minutes on a small machine.
        let some = r"^type_a=[^,]*,type_b=f32,m=16,n=[149],k=256,bs=.1,1.,nr=.1,1.,per=.0,1,2";
        suite.env("OMP_WAIT_POLICY", "passive").args(["-o", "MUL_MAT", "-p", some]);
        let SuiteRun { passed, finished, .. } = SuiteRun::passing(&mut suite);
        assert!(passed.len() >= 60 && finished.counter("mul_mat") >= 60, "in {release}: {finished}");
        // Only the binary, ternary and 8-bit float types have no kernel here.
        let is_foreign = |case: &&String| ["=tq", "=q1_0", "=q2_0", "=f8_"].iter().any(|name| case.contains(name));
        let foreign = passed.iter().filter(is_foreign).count() as u64;
        assert_eq!(
            finished.counter("stock_kernel_products") + finished.counter("handed_over"),
            foreign,
            "in {release}"
        );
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

        let runs = app.run_slice(&plugin, DEVICE, &app.slice(&plugin, DEVICE, 2));
        for counter in ["own_nodes", "handed_over", "mul_mat_id", "flash_attention"] {
            assert!(runs.iter().any(|run| run.finished.counter(counter) > 0), "{counter} in {release}");
        }
    }
}
