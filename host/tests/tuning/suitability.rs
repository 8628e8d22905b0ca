//! `doctor --model`

use crate::support::{compile, scratch, text, write};
use crate::{command, items, json, number};
use ggml_testkit::gguf::{F32, Header, Q8_0};
use ggml_testkit::{plugin, project, run, smollm2};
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
    // It has 30 layers, each with 3 KV heads of 64 keys and 64 values, and was trained on 8,192 tokens.
    assert_eq!(report["model"]["kv_cache"], serde_json::json!({ "tokens": 4096, "bytes": 4096 * 30 * 3 * 128 * 2 }));
    assert_eq!(device("CPU")["longest_context"], 8192);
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
    let header = Header::default().in_layers(1, &["attn_k_b"], F32, &[32, 32, 2]);
    let file = tempfile::NamedTempFile::new().unwrap();
    header.in_layers(1, &["ffn_up_exps"], F32, &[32, 32, 6]).write(&file);
    let (report, _) =
        json(command("doctor").arg("--plugin").arg(plugin("example-rust")).arg("--model").arg(file.path()));
    let shares = items(&report["model"]["devices"]).map(|device| device["share"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(shares), [1.0, 0.25]);
}

#[test]
fn a_model_as_large_as_all_memory_does_not_fit() {
    let (folder, meminfo) = (scratch(), fs::read_to_string("/proc/meminfo").unwrap());
    let total_kib: u64 = meminfo.split_whitespace().nth(1).unwrap().parse().unwrap();
    let model =
        Header::default().tensor("token_embd", F32, &[256, total_kib - 1]).write(folder.path().join("all.gguf"));
    let (report, _) = json(command("doctor").arg("--model").arg(model));
    let cpu = &report["model"]["devices"][0];
    assert_eq!(cpu["fits"], false, "{cpu}");
    assert!(number(&cpu["memory_free"]) < number(&report["model"]["bytes"]), "{cpu}");
}

#[test]
fn the_limit_of_a_cgroup_or_of_its_parent_counts_and_so_does_the_kv_cache() {
    const MIB: u64 = 1 << 20;
    let folder = scratch();
    let file = |name: &str| folder.path().join(name);
    compile(&project().join("host/tests/tuning/cgroup.c"), &file("cgroup.so"), &[]);
    write(file("cgroup"), "0::/limited/leaf\n");
    let mount_point = file("fs").display().to_string().replace(' ', "\\040");
    write(file("mountinfo"), format!("1 1 0:1 / {mount_point} rw - cgroup2 cgroup2 rw\n"));
    // The page cache fills the group, and only 56 MiB of its 256 are really taken.
    for (group, limit) in [("", "max".into()), ("limited", (256 * MIB).to_string()), ("limited/leaf", "max".into())] {
        write(file("fs").join(group).join("memory.max"), limit);
        write(file("fs").join(group).join("memory.current"), (250 * MIB).to_string());
        write(file("fs").join(group).join("memory.stat"), format!("anon {}\n", 56 * MIB));
    }
    let cpu_for = |header: Header| {
        let mut doctor = command("doctor");
        doctor.env("LD_PRELOAD", file("cgroup.so")).env("PRETEND_PROC", folder.path());
        json(doctor.arg("--model").arg(header.write(file("model.gguf")))).0["model"]["devices"][0].clone()
    };
    let padded = |layers, mib: u64| Header::attention(layers).tensor("padding", F32, &[256, mib * 1024]);
    let small = cpu_for(padded(2, 190));
    assert_eq!((&small["fits"], &small["memory_free"]), (&true.into(), &(200 * MIB).into()));
    assert_eq!(cpu_for(padded(2, 4096))["fits"], false);
    // 40 layers take 20 MiB for 4,096 tokens.
    let deep = cpu_for(padded(40, 190));
    assert!(deep["fits"] == false && (1900.0..2048.0).contains(&number(&deep["longest_context"])), "{deep}");
}

#[test]
fn the_kv_cache_counts_only_layers_with_attention_and_latent_keys_once() {
    let folder = scratch();
    let bytes_a_token = |header: Header| {
        let (report, _) = json(command("doctor").arg("--model").arg(header.write(folder.path().join("m.gguf"))));
        let cache = &report["model"]["kv_cache"];
        (number(&cache["tokens"]), number(&cache["bytes"]) / number(&cache["tokens"]))
    };
    let hybrid = Header::attention(1).in_layers(4, &["ssm_in"], Q8_0, &[64, 64]).number("llama.context_length", &[512]);
    assert_eq!(bytes_a_token(hybrid), (512.0, 2.0 * 64.0));
    let fused =
        Header::default().number("llama.attention.head_count", &[4]).in_layers(2, &["attn_output"], F32, &[64, 64]);
    assert_eq!(bytes_a_token(fused.clone().number("llama.attention.head_count_kv", &[1, 4])).1, 2.0 * 5.0 * 32.0);
    let latent = fused.in_layers(2, &["attn_k_b"], F32, &[16, 32, 4]).number("llama.attention.key_length", &[40]);
    assert_eq!(bytes_a_token(latent).1, 2.0 * 2.0 * 40.0);
}

#[test]
fn one_tensor_of_an_unknown_type_fails_and_is_named() {
    let folder = scratch();
    let model = Header::dense(2).tensor("output_norm", (139, 1, 1), &[64]).write(folder.path().join("fork.gguf"));
    let (report, finished) = json(command("doctor").arg("--model").arg(&model));
    assert!(text(&report["model"]["refusal"]).contains("type 139 (in output_norm.weight)"), "{finished}");
    for subcommand in ["doctor", "bench"] {
        let shown = run(command(subcommand).arg("--model").arg(&model));
        assert!(shown.status.code() == Some(1) && shown.to_string().contains("type 139"), "{shown}");
    }
}
