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

#[test]
fn experts_count_only_for_a_device_that_routes_tokens_to_them() {
    let mut model = [&b"GGUF\x03\0\0\0"[..], &2_u64.to_le_bytes(), &[0; 8]].concat();
    for (name, matrices, offset) in [("blk.0.attn_k_b.weight", 2, 0_u64), ("blk.0.ffn_up_exps.weight", 6, 8192)] {
        model.extend([&(name.len() as u64).to_le_bytes(), name.as_bytes(), &3_u32.to_le_bytes()].concat());
        model.extend([32, 32, matrices].map(u64::to_le_bytes).concat());
        model.extend([&[0; 4][..], &offset.to_le_bytes()].concat());
    }
    model.resize(model.len().next_multiple_of(32) + 8 * 4096, 0);
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, model).unwrap();
    let (report, _) =
        json(command("doctor").arg("--plugin").arg(plugin("example-rust")).arg("--model").arg(file.path()));
    let shares = items(&report["model"]["devices"]).map(|device| device["share"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(shares), [1.0, 0.25]);
}
