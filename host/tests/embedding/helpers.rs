//! Tests the helpers that make node names unique and ask a device for its weight and KV cache types.

use crate::{NEWEST, OLDEST, device_of};
use ggml_host::{Context, Core, Graph, Type};
use ggml_testkit::{in_releases, plugin};
use std::collections::HashSet;

#[test]
fn devices_name_the_types_that_they_support() {
    in_releases(&[OLDEST, NEWEST], |release| {
        let (cpu, example) = (device_of(release, &release.avx2_plugin()), device_of(release, &plugin("example-c")));
        assert_eq!(cpu.best_weight_type().unwrap(), Some(Type::BF16));
        assert_eq!(cpu.flash_attention_type(64).unwrap(), Some(Type::F16));
        assert_eq!(example.best_weight_type().unwrap(), Some(Type::F32));
        assert_eq!(example.flash_attention_type(64).unwrap(), None);
        assert!(cpu.flash_attention_type(0).is_err());
    });
}

#[test]
fn repeated_names_become_unique_even_at_the_length_limit() {
    in_releases(&[NEWEST], |release| {
        // SAFETY: the file is the core of a real ggml release.
        let context = Context::new(unsafe { Core::open(&release.core()) }.unwrap());
        let input = context.tensor(Type::F32, &[4]).unwrap();
        input.set_name("input").unwrap();
        let (long, wide) = ("x".repeat(63), "层".repeat(21));
        let mut last = input.clone();
        for name in ["norm", "norm", "norm#1", "input", &long, &long, &long, &wide, &wide, "alone"] {
            last = context.add(&last, &input).unwrap();
            last.set_name(name).unwrap();
        }
        let graph = Graph::new(&[&last]).unwrap();
        assert_eq!(graph.make_names_unique().unwrap(), 5);
        let names: Vec<_> = graph.tensors().iter().map(|tensor| tensor.name()).collect();
        assert_eq!(names.iter().collect::<HashSet<_>>().len(), names.len(), "{names:?}");
        assert_eq!(names[..5], ["input", "norm", "norm#2", "norm#1", "input#3"]);
        assert_eq!(names[9..], ["层".repeat(20) + "#6", "alone".into()]);
        assert_eq!(graph.make_names_unique().unwrap(), 0);
    });
}
