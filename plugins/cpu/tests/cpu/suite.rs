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
        let some = r"^type_a=(f32|f16|bf16|q[458]_0|q[3456]_K|iq4_nl),type_b=f32,m=16,n=[149],k=256,bs=.1,1.,nr=.1,1.,per=.0,1,2";
        suite.env("OMP_WAIT_POLICY", "passive").args(["-o", "MUL_MAT", "-p", some]);
        let SuiteRun { passed, finished, .. } = SuiteRun::passing(&mut suite);
        let count = |part: &str| passed.iter().filter(|case| case.contains(part)).count() as u64;
        let (foreign, one_token) = (count("type_a=q3_K"), count("type_a=q3_K,type_b=f32,m=16,n=1,"));
        let own = passed.len() as u64 - foreign;
        assert!(own >= 27 && one_token > 0 && foreign > one_token, "in {release}: {finished}");
        let counted = ["mul_mat", "stock_kernel_products", "handed_over"].map(|name| finished.counter(name));
        assert_eq!(counted, [own + one_token, one_token, foreign - one_token], "in {release}");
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
