//! The plugin file in unmodified llama.cpp.

use crate::ggml::NEWEST;
use ggml_testkit::{App, plugin, run, smollm2};

#[test]
fn as_the_only_backend_its_perplexity_is_within_one_percent_of_stock() {
    let (app, model) = (App::new(NEWEST, &["llama"]), smollm2("Q8_0"));
    let perplexity = |app: &App| run(app.perplexity_command(&model, 1).env("OMP_WAIT_POLICY", "passive")).success();
    let stock = perplexity(&app).perplexity();

    app.keep_cpu_plugins(&[]);
    app.add_as(&plugin("cpu-ref"), "libggml-cpu.so");
    let reference = perplexity(&app);
    assert!(reference.counter("nodes") > 500, "{reference}");
    assert!((reference.perplexity() / stock - 1.0).abs() < 0.01, "{} against {stock}", reference.perplexity());
}

#[test]
fn the_stock_loader_does_not_pick_it_as_a_cpu_variant() {
    let app = App::new(NEWEST, &["ops"]);
    app.add(&plugin("cpu-ref"));
    let listed = run(app.command("test-backend-ops").args(["support", "-b", "CPU", "-o", "FILL"])).success();
    assert!(listed.stderr.contains("libggml-cpu.so") && !listed.stdout.contains("CPU-ref"), "{listed}");
}
