//! Runs part of each release's `test-backend-ops` against the same plugin file. `ci/suite` runs all of it.

use crate::llama::avx2_app;
use crate::rig::NEWEST;
use ggml_testkit::{RELEASES, SuiteCase, SuiteRun, plugin};
use std::collections::BTreeSet;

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

/// The operations of hybrid models, MoE routing and convolutions, all of which ggml 1.0.0 has.
const MODEL_OPERATIONS: &str = "ABS ARANGE ARGSORT CONCAT CONT CUMSUM EXP FILL GATED_DELTA_NET GEGLU_ERF GEGLU_QUICK \
    GELU_ERF GELU_QUICK IM2COL LOG MEAN NEG PAD PAD_REFLECT_1D POOL_1D POOL_2D REPEAT ROPE SGN SOFTPLUS SQRT SSM_CONV \
    SSM_SCAN STEP TANH TOP_K";

#[test]
fn its_own_kernels_pass_the_operations_of_whole_models_in_the_oldest_and_newest_releases() {
    let (plugin, operations) = (plugin("cpu"), BTreeSet::from_iter(MODEL_OPERATIONS.split_whitespace()));
    // The second release is the first with GATED_DELTA_NET, CUMSUM and TOP_K, among others.
    for release in [RELEASES[0], RELEASES[1], NEWEST] {
        let app = avx2_app(release, &["ops"]);
        let mut cases = app.slice(&plugin, DEVICE, 24);
        cases.retain(|case| operations.contains(case.operation.as_str()) && is_ours(case));
        if release == NEWEST {
            assert_eq!(BTreeSet::from_iter(cases.iter().map(|case| case.operation.as_str())), operations);
        }
        for SuiteRun { finished, .. } in app.run_slice(&plugin, DEVICE, &cases) {
            assert_eq!(finished.counter("handed_over"), 0, "in {release}: {finished}");
        }
    }
}

/// Whether a case of one of those operations has the types and options that this backend computes itself.
fn is_ours(case: &SuiteCase) -> bool {
    let mut parameters = case.parameters.split(',');
    parameters
        .all(|parameter| parameter != "circular=1" && parameter.strip_prefix("type=").is_none_or(|ty| ty == "f32"))
}
