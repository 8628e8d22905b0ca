//! Compares this backend with the stock plugin by a quantized model's KL divergence from the F16 model.
//!
//! Perplexity is too noisy to judge a kernel: the chance rounding of activations moves it by half a percent either way.

use crate::llama::{avx2_app, on_two_threads};
use crate::rig::NEWEST;
use ggml_backend_cpu::instruction_sets;
use ggml_testkit::{App, Finished, plugin, smollm2};
use std::path::PathBuf;
use std::process::Command;

/// The largest divergence allowed, as a multiple of the stock plugin's.
const MAX_RATIO: f64 = 1.1;
/// The largest relative standard error at which that limit can still be told from noise.
const MAX_RELATIVE_ERROR: f64 = 0.04;

struct Comparison {
    stock: App,
    ours: App,
    /// The length of the text, in chunks of 256 tokens.
    chunks: usize,
    f16_logits: PathBuf,
}

impl Comparison {
    fn new(chunks: usize) -> Self {
        let [stock, ours] = [(); 2].map(|()| avx2_app(NEWEST, &["llama"]));
        ours.add(&plugin("cpu"));
        let comparison = Self { f16_logits: stock.path().join("f16.logits"), stock, ours, chunks };
        on_two_threads(comparison.command(&comparison.stock, "F16"));
        comparison
    }

    /// The `llama-perplexity` command. Unless `--kl-divergence` is added, it writes the baseline logits.
    fn command(&self, app: &App, weights: &str) -> Command {
        let mut command = app.command("llama-perplexity");
        command.arg("-m").arg(smollm2(weights)).arg("-f").arg(NEWEST.source().join("docs/build.md"));
        command.args(["-v", "-c", "256", "-b", "256", "--no-warmup", "--chunks", &self.chunks.to_string()]);
        command.arg("--kl-divergence-base").arg(&self.f16_logits);
        command
    }

    fn measure(&self, app: &App, weights: &str, set: &str) -> Finished {
        let mut command = self.command(app, weights);
        command.arg("--kl-divergence").env("GGML_CPU_RS_ISA", set);
        on_two_threads(command)
    }

    fn check(&self, weights: &str, sets: &[&str]) {
        let [stock, stock_error] = divergence(&self.measure(&self.stock, weights, ""));
        for set in sets {
            let run = self.measure(&self.ours, weights, set);
            assert!(run.counter("mul_mat") > 200 && run.counter("flash_attention") >= 30, "{run}");
            let [ours, our_error] = divergence(&run);
            let summary =
                format!("{weights}, {set}: {ours} ± {our_error} against {stock} ± {stock_error}, {:.3}", ours / stock);
            println!("{summary}");
            assert!((stock_error / stock).max(our_error / ours) < MAX_RELATIVE_ERROR, "too little text for {summary}");
            assert!(ours <= MAX_RATIO * stock, "{summary}");
        }
    }
}

/// The sets of the plugin file that this CPU has, the fastest first.
fn sets() -> Vec<&'static str> {
    instruction_sets().map(|set| set.name).filter(|&name| name != "stand-in").collect()
}

/// Parses the mean KL divergence and its standard error from the output of `llama-perplexity`.
fn divergence(run: &Finished) -> [f64; 2] {
    let line = run.stdout.lines().chain(run.stderr.lines()).find_map(|line| line.split_once("Mean    KLD:"));
    let (mean, error) = line.and_then(|(_, numbers)| numbers.split_once('±')).unwrap_or_else(|| panic!("{run}"));
    [mean, error].map(|number| number.trim().parse().unwrap())
}

/// Q8_0 is the hardest case: its weights have the least error, and `avx2` quantizes its activations most coarsely.
#[test]
fn plain_and_repacked_weights_diverge_from_f16_no_more_than_with_the_stock_plugin() {
    let comparison = Comparison::new(16);
    comparison.check("Q8_0", &["avx2"]);
    comparison.check("Q4_0", &sets()[..1]);
}

#[test]
#[ignore = "takes minutes"]
fn every_type_in_every_set_diverges_from_f16_no_more_than_with_the_stock_plugin() {
    let comparison = Comparison::new(32);
    for weights in [
        "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "IQ3_S", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K", "IQ4_XS", "BF16",
    ] {
        comparison.check(weights, &sets());
    }
}
