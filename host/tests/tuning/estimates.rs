//! `bench --model`

use crate::support::{self, scratch, text};
use crate::{command, items, json, number};
use ggml_testkit::gguf::{F32, Header, Q4_0, Q8_0, WIDTH};
use ggml_testkit::{App, RELEASES, Release, RpcServer, plugin, run};

fn moe() -> Header {
    Header::attention(2)
        .number("llama.expert_used_count", &[2])
        .in_layers(2, &["ffn_gate_inp"], F32, &[WIDTH, 8])
        .in_layers(2, &["ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"], Q4_0, &[WIDTH, WIDTH, 8])
        .in_layers(2, &["ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"], Q8_0, &[WIDTH, WIDTH])
}

#[test]
fn each_device_gets_its_best_speeds_and_the_buffer_types_that_llama_cpp_would_choose() {
    let folder = scratch();
    let model = Header::dense(2).write(folder.path().join("dense.gguf"));
    let mut bench = command("bench");
    bench.arg("--plugin").arg(plugin("cpu")).arg("--plugin").arg(plugin("example-rust")).arg("--model").arg(model);
    let (report, finished) = json(&mut bench);
    let device = |name: &str| items(&report["devices"]).find(|device| device["device"] == name).unwrap();
    assert_eq!(device("CPU")["buffer_types"], serde_json::json!(["CPU_REPACK", "CPU"]), "{finished}");
    assert_eq!(device("CPU-rs")["buffer_types"][0], "CPU_RS_REPACK");
    for (cpu, part) in [("CPU", "prompt"), ("CPU-rs", "generation")].map(|(name, part)| (device(name), part)) {
        let best = items(&cpu["by_threads"]).max_by(|a, b| number(&a[part]).total_cmp(&number(&b[part]))).unwrap();
        assert_eq!((&cpu[part], &cpu["best_threads"][part]), (&best[part], &best["threads"]));
    }
    assert!(items(&report["warnings"]).any(|it| text(it).contains("ExampleRust0 cannot multiply 100%")), "{finished}");
}

#[test]
fn dense_and_moe_models_run_in_every_release() {
    let folder = scratch();
    let models =
        [Header::dense(2).write(folder.path().join("dense.gguf")), moe().write(folder.path().join("moe.gguf"))];
    for (release, model) in RELEASES.iter().zip(models.iter().rev().cycle()) {
        let mut bench = support::command();
        bench.args(["bench", "-t", "1", "--path"]).arg(release.avx2_plugin()).arg("--model").arg(model);
        let shown = run(&mut bench).success();
        assert!(["Prompt of 512 tokens", "Generation", "█"].iter().all(|it| shown.stdout.contains(it)), "{shown}");
    }
}

#[test]
fn other_architectures_run_and_what_is_left_out_is_said() {
    let folder = scratch();
    let heads = Header::default().number("llama.attention.head_count", &[4]).tensor("output", Q8_0, &[WIDTH, 96]);
    let with_output = heads.clone().in_layers(2, &["attn_output", "ffn_down"], Q4_0, &[WIDTH, WIDTH]);
    let fused = with_output.clone().in_layers(2, &["attn_qkv", "ffn_up"], Q4_0, &[WIDTH, 3 * WIDTH]);
    let latent = with_output.in_layers(2, &["attn_k_b", "attn_v_b"], Q8_0, &[32, 16, 4]);
    let fused_experts = Header::attention(1)
        .in_layers(1, &["ffn_gate_up_exps"], Q4_0, &[WIDTH, 2 * WIDTH, 4])
        .in_layers(1, &["ffn_down_exps"], Q4_0, &[WIDTH, WIDTH, 4]);
    let recurrent =
        heads.in_layers(2, &["ssm_in", "ssm_out"], Q4_0, &[WIDTH, WIDTH]).in_layers(2, &["ssm_conv1d"], F32, &[4, 64]);
    for (header, warnings) in [(fused, 0), (latent, 0), (fused_experts, 0), (recurrent, 1)] {
        let (report, finished) =
            json(command("bench").args(["-t", "1", "--model"]).arg(header.write(folder.path().join("m.gguf"))));
        assert!(finished.status.success() && number(&report["devices"][0]["generation"]) > 0.0, "{finished}");
        assert_eq!(items(&report["warnings"]).count(), warnings, "{finished}");
    }
}

#[test]
fn a_file_that_is_no_language_model_gets_no_estimate() {
    let folder = scratch();
    let model = Header::default().tensor("conv_in", F32, &[3, 3, 4, 8]).write(folder.path().join("image.gguf"));
    let refused = run(command("bench").arg("--model").arg(model));
    assert!(refused.status.code() == Some(1) && refused.stdout.contains("no layers of a language model"), "{refused}");
}

#[test]
fn a_remote_device_holds_the_weights() {
    let (release, folder) = (Release("1.0.0"), scratch());
    let server = RpcServer::start(App::new(release, &["rpc"]));
    let mut bench = support::command();
    bench.args(["bench", "--device", "RPC0", "--rpc", &server.address, "--path"]).arg(release.bin());
    let (report, finished) = json(bench.arg("--model").arg(moe().write(folder.path().join("moe.gguf"))));
    let remote = &report["devices"][0];
    assert!(text(&remote["buffer_types"][0]).starts_with("RPC") && remote["best_threads"].is_null(), "{finished}");
}
