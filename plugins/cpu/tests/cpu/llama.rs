//! Unmodified llama.cpp, with only the plugin file copied in.

use crate::rig::NEWEST;
use ggml_testkit::{App, Finished, Release, plugin, run, smollm2};
use std::process::Command;

/// An application with no stock CPU variant above AVX2, since those may outscore this plugin on a newer CPU.
pub fn avx2_app(release: Release, extras: &[&str]) -> App {
    let app = App::new(release, extras);
    let usable = ["", "-x64", "-sse42", "-sandybridge", "-haswell"].map(|variant| format!("libggml-cpu{variant}.so"));
    app.keep_cpu_plugins(&usable.each_ref().map(String::as_str));
    app
}

pub fn on_two_threads(mut command: Command) -> Finished {
    // OpenMP's spinning threads make the stock plugin very slow on a busy machine.
    run(command.args(["-t", "2"]).env("OMP_WAIT_POLICY", "passive")).success()
}

#[test]
fn it_writes_text_without_handing_a_node_over() {
    for release in [Release("0.29.0"), NEWEST] {
        let app = avx2_app(release, &["llama"]);
        app.add(&plugin("cpu"));
        let text = on_two_threads(app.completion_command(&smollm2("Q8_0"), "The capital of France is", 12));
        assert!(text.stdout.contains("The capital of France is Paris"), "{text}");
        assert!(text.counter("mul_mat") > 2000 && text.counter("handed_over") == 0, "{text}");
    }
}

#[test]
fn repacked_weights_read_a_prompt_in_several_batches() {
    let app = avx2_app(NEWEST, &["llama"]);
    app.add(&plugin("cpu"));
    let [whole, in_pieces] = ["512", "2"].map(|batch| {
        let mut command = app.completion_command(&smollm2("Q4_0"), "One, two, three, four,", 3);
        command.args(["-ub", batch]);
        let text = on_two_threads(command);
        assert!(text.counter("repacked_products") > 200, "{text}");
        text.stdout
    });
    assert!(whole.contains("four, five, six") && in_pieces == whole, "{whole}, but {in_pieces}");
}

#[test]
fn it_writes_text_in_a_three_bit_type() {
    let app = avx2_app(NEWEST, &["llama"]);
    app.add(&plugin("cpu"));
    let text = on_two_threads(app.completion_command(&smollm2("Q3_K_S"), "One, two, three, four,", 6));
    assert!(text.stdout.contains("five, six, seven"), "{text}");
    assert_eq!([text.counter("stock_kernel_products"), text.counter("handed_over")], [0, 0]);
}

#[test]
fn it_writes_text_as_the_only_cpu_plugin_without_flash_attention_and_with_a_quantized_cache() {
    let app = App::new(NEWEST, &["llama"]);
    app.keep_cpu_plugins(&[]);
    app.add(&plugin("cpu"));
    for arguments in [["-fa", "off", "--numa", "distribute"], ["-ctk", "q8_0", "-ctv", "q8_0"]] {
        let mut command = app.completion_command(&smollm2("Q8_0"), "The capital of France is", 3);
        command.args(arguments);
        let text = on_two_threads(command);
        assert!(text.stdout.contains("is Paris") && text.stderr.contains("FALLBACK = CPU-ref"), "{text}");
        assert_eq!(text.counter("handed_over"), 0, "{arguments:?}");
    }
}
