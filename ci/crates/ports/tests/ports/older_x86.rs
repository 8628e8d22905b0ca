//! Plugin scoring on older x86-64 CPUs. qemu faults on any instruction that the emulated CPU lacks, so loading the
//! wrong variant fails the test.

use crate::listing::{LIST, Listing};
use crate::port::{Application, COMPUTE_OUTPUT, Port};
use ggml_testkit::run;

/// Each qemu CPU model, and the CPU backend variants that it can run, best first. `rs` is our plugin.
const PROCESSORS: [(&str, &[&str]); 4] = [
    ("qemu64", &["x64"]),
    ("Nehalem", &["sse42", "x64"]),
    ("Haswell", &["rs", "haswell", "piledriver", "ivybridge", "sandybridge", "sse42", "x64"]),
    ("IvyBridge", &["ivybridge", "sandybridge", "sse42", "x64"]),
];

fn with_our_plugin(processor: &'static str) -> Application {
    let application = Application::new(Port::X86(processor));
    application.add(&Port::X86(processor).plugin("cpu"));
    application
}

#[test]
fn the_host_picks_the_best_variant_that_the_processor_can_run() {
    for (processor, ranking) in PROCESSORS {
        assert_eq!(Listing::of(&mut with_our_plugin(processor).host(LIST)).ranking(), ranking, "on {processor}");
    }
}

#[test]
fn stock_ggml_takes_our_plugin_only_where_it_can_run() {
    for (processor, ranking) in PROCESSORS {
        let computed = run(&mut with_our_plugin(processor).compute()).success();
        assert_eq!(computed.stdout.trim_end(), COMPUTE_OUTPUT, "on {processor}: {computed}");
        assert_eq!(computed.stderr.contains(": counters: "), ranking[0] == "rs", "on {processor}: {computed}");
    }
}
