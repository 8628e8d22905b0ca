//! Tests the plugin in unmodified upstream programs and with `ggml-host check`.

use crate::rig::{RELEASE, SOFTWARE};
use ggml_testkit::{App, Finished, RELEASES, Release, dist, plugin, run, smollm2};
use std::collections::BTreeSet;
use std::process::Command;

const NEWEST: Release = Release("1.0.0");
const DEVICE: &str = "WebGPU0";
/// The operations that text, image and speech models need.
const NEEDED: &str = "ADD ADD_ID ARGSORT CLAMP CONCAT CONT CONV_2D CONV_3D CONV_TRANSPOSE_1D CONV_TRANSPOSE_2D CPY \
    CUMSUM DIV DSV4_HC_COMB DSV4_HC_POST DSV4_HC_PRE FLASH_ATTN_EXT GATED_DELTA_NET GATED_LINEAR_ATTN GEGLU GELU \
    GELU_ERF GET_ROWS GROUP_NORM IM2COL IM2COL_3D L2_NORM LIGHTNING_INDEXER MUL MUL_MAT MUL_MAT_ID NORM PAD POOL_2D \
    REPEAT RMS_NORM ROPE RWKV_WKV6 RWKV_WKV7 SCALE SET_ROWS SIGMOID SILU SOFT_MAX SSM_CONV SSM_SCAN SUM SUM_ROWS \
    SWIGLU SWIGLU_OAI TANH TIMESTEP_EMBEDDING TOP_K TOP_K_MASK UPSCALE";

fn app(release: Release, tools: &str) -> App {
    App::new(release, &[tools]).with_env(SOFTWARE, "1").with_env("OMP_WAIT_POLICY", "passive")
}

#[test]
fn most_of_the_newest_suite_is_supported_in_each_tier() {
    for tier in ["matrix", "portable"] {
        let cases = app(NEWEST, "ops").with_env("GGML_WEBGPU_TIER", tier).suite_cases(&plugin("webgpu"), DEVICE);
        let supported: Vec<_> = cases.iter().filter(|case| case.supported).map(|case| &*case.operation).collect();
        assert!(supported.len() >= 19_000, "{} in the tier {tier}", supported.len());
        let operations: BTreeSet<_> = supported.into_iter().collect();
        assert_eq!(NEEDED.split_whitespace().find(|needed| !operations.contains(needed)), None);
    }
}

/// Runs a few cases of each operation. `ci/suite` runs all of them.
#[test]
fn a_slice_of_the_newest_suite_passes_with_every_operation() {
    let (app, plugin) = (app(NEWEST, "ops"), plugin("webgpu"));
    app.run_slice(&plugin, DEVICE, &app.slice(&plugin, DEVICE, 3));
}

#[test]
fn one_file_works_in_every_release() {
    for release in RELEASES.into_iter().filter(|&release| release != NEWEST) {
        let (app, plugin) = (app(release, "ops"), plugin("webgpu"));
        let mut cases = app.slice(&plugin, DEVICE, 1);
        cases.retain(|case| ["FLASH_ATTN_EXT", "GELU_ERF", "MUL_MAT", "ROPE", "SWIGLU"].contains(&&*case.operation));
        app.run_slice(&plugin, DEVICE, &cases);
    }
}

/// Checks the backend interface's contracts and whole model blocks. Without the filters this takes minutes on the
/// software adapter.
#[test]
fn the_hosts_check_passes_in_each_tier() {
    for (tier, filter) in [("subgroup", ["-o", "CONTRACT"]), ("subgroup", BLOCKS), ("portable", BLOCKS)] {
        let mut command = Command::new(dist("host").join("bin/ggml-host"));
        command.args(["check", "--device", DEVICE]).args(filter).arg("--plugin").arg(plugin("webgpu"));
        run(command.arg("--core").arg(RELEASE.core()).env(SOFTWARE, "1").env("GGML_WEBGPU_TIER", tier)).success();
    }
}

const BLOCKS: [&str; 2] = ["-p", "model=(llama|mixture),type=Q4_K,tokens=(1|34)\\b"];

/// Runs a llama.cpp tool on the stock CPU backend, and then with every layer offloaded to the plugin.
fn on_cpu_and_gpu(command: impl Fn(&App) -> Command) -> [Finished; 2] {
    let app = app(RELEASE, "llama");
    // Use the same CPU variant on every machine, since the variants round differently.
    app.keep_cpu_plugins(&["libggml-cpu-haswell.so"]);
    let on_cpu = run(command(&app).args(["-t", "1"])).success();
    let on_gpu =
        run(command(&app).args(["-t", "1", "-ngl", "99"]).env("GGML_BACKEND_PATH", plugin("webgpu"))).success();
    // Of the two graph splits, the one on the CPU is the input embedding.
    let log = &on_gpu.stderr;
    assert!(log.contains("offloaded 31/31 layers") && log.contains(", splits = 2,"), "{on_gpu}");
    [on_cpu, on_gpu]
}

#[test]
fn generation_gives_the_cpus_text_from_one_plan() {
    const TOKENS: u64 = 5;
    let [on_cpu, on_gpu] = on_cpu_and_gpu(|app| {
        let mut command = app.completion_command(&smollm2("Q8_0"), "1, 2, 3,", TOKENS as usize);
        command.arg("--no-warmup");
        command
    });
    assert_eq!(on_gpu.stdout, on_cpu.stdout);
    // One plan for the prompt, which yields the first token, and one that all later tokens share.
    assert_eq!((on_gpu.counter("plans_built"), on_gpu.counter("plans_reused")), (2, TOKENS - 2));
    // Five dispatches for each of 30 layers, a few for the logits, and a few for the last layer, whose intermediate
    // results are never overwritten and so cannot be fused away. The prompt is a small batch, so its four matvecs in
    // each layer have their activations quantized beforehand.
    assert!(on_gpu.counter("dispatches") <= TOKENS * (5 * 30 + 5 + 5) + 4 * 30, "{on_gpu}");
}

#[test]
fn a_quantized_kv_cache_adds_two_dispatches_to_a_layer() {
    const TOKENS: u64 = 4;
    let [on_cpu, on_gpu] = on_cpu_and_gpu(|app| {
        let mut command = app.completion_command(&smollm2("Q8_0"), "1, 2, 3,", TOKENS as usize);
        command.args(["--no-warmup", "-fa", "on", "-ctk", "q8_0", "-ctv", "q5_1"]);
        command
    });
    assert_eq!(on_gpu.stdout, on_cpu.stdout);
    // One rotates Q, K and V and writes the cache, and one rotates the attention's result back.
    assert!(on_gpu.counter("dispatches") <= TOKENS * (7 * 30 + 5 + 5) + 4 * 30, "{on_gpu}");
}

#[test]
#[ignore = "takes minutes on the software adapter"]
fn perplexity_is_within_a_percent_of_the_cpus() {
    for weights in ["F16", "Q8_0", "Q4_K_M"] {
        let [expected, actual] =
            on_cpu_and_gpu(|app| app.perplexity_command(&smollm2(weights), 2)).map(|run| run.perplexity());
        println!("{weights}: {actual}, and {expected} on the CPU");
        assert!((actual / expected - 1.0).abs() < 0.01);
    }
}
