//! `doctor --model`, on a real model.

use crate::{command, items, json, scratch};
use ggml_testkit::{plugin, run, smollm2};
use std::fs::{self, File};
use std::io::Read;

#[test]
fn each_device_gets_the_share_that_it_multiplies_and_the_types_that_it_cannot() {
    let model = smollm2("Q8_0");
    let (report, _) = json(command("doctor").arg("--plugin").arg(plugin("example-rust")).arg("--model").arg(&model));
    let device = |name: &str| items(&report["model"]["devices"]).find(|device| device["device"] == name).unwrap();
    // SmolLM2-135M has 134,479,872 weights in matrices, and Q8_0 stores 32 of them in 34 bytes.
    let matrices = serde_json::json!([{ "type": "Q8_0", "bytes": 134_479_872 / 32 * 34 }]);
    assert_eq!(report["model"]["matrices"], matrices);
    assert_eq!((&device("CPU")["share"], &device("CPU")["fits"]), (&1.0.into(), &true.into()));
    assert_eq!((&device("ExampleRust0")["share"], &device("ExampleRust0")["unsupported"]), (&0.0.into(), &matrices));
    let shown = run(command("doctor").arg("--model").arg(model)).success();
    assert!(shown.stdout.contains("100.0%"), "{shown}");
}

#[test]
fn a_file_that_is_no_whole_model_gets_an_error_that_says_why() {
    let (folder, mut start) = (scratch(), vec![0; 4 << 20]);
    File::open(smollm2("Q8_0")).unwrap().read_exact(&mut start).unwrap();
    let file = folder.path().join("模型 1.gguf");
    let expect = |words: &str| {
        let finished = run(command("doctor").arg("--model").arg(&file));
        assert_eq!(finished.status.code(), Some(1), "{finished}");
        assert!(finished.stderr.contains("模型 1.gguf") && finished.stderr.contains(words), "{finished}");
    };
    expect("cannot be read");
    for (content, words) in [
        (&b""[..], "is not a GGUF file: it is empty"),
        (b"<!doctype html>", "is not a GGUF file"),
        (b"GGUF\x09\0\0\0", "is GGUF version 9"),
        (b"GGUF\x03\0\0\0\xff\xff\xff\xff\xff\xff\xff\xff", "the limit is"),
        (&start[..1000], "is cut short: it ends inside its header"),
        (&start, "is cut short: it has 4194304 bytes"),
    ] {
        fs::write(&file, content).unwrap();
        expect(words);
    }
}
