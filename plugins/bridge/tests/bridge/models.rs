//! Unmodified llama.cpp with isolated plugins of other releases.

use crate::rig::{NEW, OLD, RECENT, Vendor, ggml_host, isolating, llama, small_model};
use ggml_testkit::{Finished, Release, project, run, smollm2};
use std::path::Path;
use std::process::Command;

fn perplexity(mut command: Command, model: &Path, tokens: usize) -> (f64, Finished) {
    command.arg("perplexity").arg(model).arg(project().join("LICENSE-APACHE")).arg(tokens.to_string());
    let finished = run(&mut command).success();
    (finished.stdout.trim().parse().unwrap(), finished)
}

/// Installs another release's real Vulkan plugin, and compares it on lavapipe with the application as it was.
fn matches_stock_on_vulkan(application: Release, plugin: Release, model: &Path, layers: usize, tokens: usize) {
    let (app, vendor) = (llama(application), Vendor::vulkan(plugin));
    let (stock, _) = perplexity(app.command("llama"), model, tokens);
    // On lavapipe the probe would spend long on compiling shaders.
    run(ggml_host(&[&"install", &vendor.plugin, &"--isolate", &"vulkan", &"--into", &app.path()]).arg("--no-probe"))
        .success();
    let (bridged, finished) = perplexity(app.command("llama"), model, tokens);
    println!("llama.cpp of {application}: {stock}; on the Vulkan plugin of {plugin}: {bridged}");
    assert!(finished.stderr.contains(&format!("offloaded {layers}/{layers} layers")), "{finished}");
    // One graph for each of five batches shows that no node has fallen back to the CPU.
    assert_eq!(finished.counter("graphs_run"), 5, "{finished}");
    assert!((bridged / stock - 1.0).abs() < 0.01, "{bridged} against {stock}");
}

#[test]
fn new_llama_runs_on_an_old_vulkan_plugin() {
    matches_stock_on_vulkan(NEW, OLD, &small_model(), 5, 16);
}

#[test]
#[ignore = "takes minutes on lavapipe"]
fn smollm2_keeps_its_perplexity_on_the_vulkan_plugin_of_another_release() {
    matches_stock_on_vulkan(NEW, OLD, &smollm2("Q8_0"), 31, 64);
    matches_stock_on_vulkan(OLD, RECENT, &smollm2("Q8_0"), 31, 64);
}

#[test]
fn a_token_takes_one_round_trip_and_its_graph_is_sent_once() {
    let (app, vendor) = (llama(RECENT), Vendor::npu(OLD));
    run(&mut ggml_host(&[&"install", &vendor.plugin, &"--isolate", &"*", &"--into", &app.path()])).success();
    let generate = |tokens: &str| run(app.command("llama").arg("generate").arg(small_model()).arg(tokens)).success();
    let (few, many) = (generate("4"), generate("24"));
    let growth = ["graphs_run", "round_trips", "graphs_sent", "questions"].map(|it| many.counter(it) - few.counter(it));
    assert_eq!(growth, [20, 20, 0, 0], "{many}");
}

#[test]
fn the_applications_only_cpu_plugin_can_be_isolated() {
    let app = llama(RECENT);
    let arguments = |command: &mut Command| run(command.arg("generate").arg(small_model()).arg("6")).success();
    let isolated = arguments(&mut ggml_host(&[&"run", &"--isolate", &"CPU", &"--", &app.path().join("llama")]));
    assert_eq!(isolated.stdout, arguments(&mut app.command("llama")).stdout);
    assert!(!isolated.stderr.contains("CPU_Mapped"), "the weights are in shared memory: {isolated}");
}

/// `llama.c` fails on wrong logits, on a hang, and if the model does not generate again after a kill.
fn survives(mut llama: Command, model: &Path, rounds: usize) {
    let finished = run(llama.arg("survive").arg(model).args(["24", &rounds.to_string(), "20"])).success();
    print!("{}", finished.stdout);
    let counts = Vec::from_iter(finished.stdout.split([' ', '=']).filter_map(|word| word.trim().parse::<usize>().ok()));
    assert!(counts[0] >= rounds && counts[1] + counts[2] > 0, "{finished}");
    assert!(finished.stderr.contains("died of SIGKILL"), "{finished}");
}

fn survives_on_each_kind_of_memory(model: &Path, rounds: usize) {
    let (app, vendor) = (llama(NEW), Vendor::npu(OLD));
    survives(isolating(&vendor.plugin, &app, "llama"), model, rounds);
    survives(ggml_host(&[&"run", &"--isolate", &"cpu", &"--", &app.path().join("llama")]), model, rounds);
}

#[test]
fn llama_survives_kills() {
    survives_on_each_kind_of_memory(&small_model(), 10);
}

#[test]
#[ignore = "takes minutes"]
fn llama_survives_200_kills() {
    survives_on_each_kind_of_memory(&small_model(), 200);
    let (app, vendor) = (llama(NEW), Vendor::vulkan(OLD));
    let mut llama = isolating(&vendor.plugin, &app, "llama");
    llama.env("GGML_HOST_PROBE", "off");
    survives(llama, &small_model(), 10);
}
