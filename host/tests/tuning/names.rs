//! The ways to name a model: a file, a part of a split model, and a name in Ollama.

use crate::support::{scratch, write};
use crate::{command, json};
use ggml_testkit::gguf::Header;
use ggml_testkit::run;
use std::path::Path;

/// Stores a model with this many layers as Ollama does, and returns its number of tensors.
fn store(store: &Path, manifest: &str, layers: usize) -> usize {
    let (header, digest) = (Header::dense(layers), format!("{layers:064x}"));
    header.write(store.join(format!("blobs/sha256-{digest}")));
    let layers = serde_json::json!([
        { "mediaType": "application/vnd.ollama.image.template", "digest": "sha256:00" },
        { "mediaType": "application/vnd.ollama.image.model", "digest": format!("sha256:{digest}") },
    ]);
    write(store.join("manifests").join(manifest), serde_json::json!({ "layers": layers }).to_string());
    header.tensors.len()
}

#[test]
fn an_ollama_model_is_found_by_each_form_of_its_name() {
    let home = scratch();
    let (usual, chosen) = (home.path().join(".ollama/models"), home.path().join("my [模型]"));
    let latest = store(&usual, "ollama.example/library/tiny3.2/latest", 1);
    let tagged = store(&usual, "ollama.example/library/tiny3.2/1b-Q4_0", 2);
    let users = store(&chosen, "ollama.example/someone/tiny3.2/latest", 3);
    let hosted = store(&chosen, "hub.example/someone/Tiny-GGUF/Q4_0", 4);
    let from_home = Header::dense(5);
    from_home.write(home.path().join("own.gguf"));
    for (name, tensors) in [
        ("tiny3.2", latest),
        (" TINY3.2:1B-q4_0", tagged),
        ("library/tiny3.2:latest", latest),
        ("someone/tiny3.2", users),
        ("hub.example/someone/tiny-gguf:Q4_0", hosted),
        ("~/own.gguf", from_home.tensors.len()),
    ] {
        let (report, finished) =
            json(command("doctor").args(["--model", name]).env("HOME", home.path()).env("OLLAMA_MODELS", &chosen));
        assert_eq!(report["model"]["tensors"], tensors, "{finished}");
    }
}

#[test]
fn a_name_that_gives_no_model_gets_the_reason() {
    let home = scratch();
    let models = home.path().join(".ollama/models");
    store(&models, "ollama.example/library/tiny/1b", 1);
    let manifest =
        |name: &str, text: &str| write(models.join(format!("manifests/ollama.example/library/{name}/latest")), text);
    manifest("cut", "{");
    manifest("cloud", r#"{"layers": null}"#);
    manifest("lost", r#"{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:ff"}]}"#);
    manifest("odd", r#"{"layers": [{"mediaType": "application/vnd.ollama.image.model", "digest": "../x"}]}"#);
    for (name, words) in [
        ("tiny", "Ollama has no model of that name; it has tiny:1b"),
        ("cut", "is damaged"),
        ("cloud", "names no GGUF file"),
        ("lost", "sha256-ff cannot be read"),
        ("odd", "is no digest"),
    ] {
        let refused = run(command("doctor").args(["--model", name]).env("HOME", home.path()).env("OLLAMA_MODELS", ""));
        assert!(refused.status.code() == Some(1) && refused.stderr.contains(words), "{refused}");
    }
}

#[test]
fn any_part_of_a_split_model_gives_all_of_it() {
    let (folder, whole) = (scratch(), Header::dense(4));
    let (mut first, mut second) = (whole.clone(), Header::default());
    second.tensors = first.tensors.split_off(9);
    let first = first.number("split.count", &[2]).write(folder.path().join("m-00001-of-00002.gguf"));
    let second = second.number("split.count", &[2]).write(folder.path().join("m-00002-of-00002.gguf"));
    let facts = |file: &Path| {
        let model = &json(command("doctor").arg("--model").arg(file)).0["model"];
        ["tensors", "bytes", "kv_cache"].map(|field| model[field].clone())
    };
    assert_eq!(facts(&second), facts(&whole.write(folder.path().join("whole.gguf"))));
    run(command("bench").args(["-t", "1", "--model"]).arg(&first)).success();
    std::fs::remove_file(second).unwrap();
    let refused = run(command("bench").arg("--model").arg(first));
    assert!(refused.stderr.contains("m-00002-of-00002.gguf cannot be read"), "{refused}");
}
