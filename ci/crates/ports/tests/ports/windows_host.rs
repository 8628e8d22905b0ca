//! `ggml-host.exe` with a real Windows release of ggml, with no ggml at all, and with files that are not valid plugins.

use crate::listing::{LIST, Listing, passed_check, text};
use crate::port::{Application, Port};
use ggml_testkit::run;
use std::fs;

#[test]
fn the_real_variants_are_ranked_as_the_stock_loader_ranks_them() {
    let application = Application::new(Port::Windows);
    let listing = Listing::of(&mut application.host(LIST));
    let ranking = listing.ranking();
    assert!(ranking.ends_with(&["haswell", "piledriver", "ivybridge", "sandybridge", "sse42", "x64"]), "{ranking:?}");
    assert_eq!(listing.json["core"]["version"], "0.23.0");
    assert!(text(&listing.json["core"]["path"]).contains("显卡 é я"), "{}", listing.run);

    let stock = run(&mut application.compute()).success();
    assert!(stock.stderr.contains(&format!("ggml-cpu-{}.dll", ranking[0])), "{ranking:?}: {stock}");
}

#[test]
fn names_count_in_any_letter_case() {
    let application = Application::new(Port::Windows);
    let rename = |from, to| fs::rename(application.path().join(from), application.path().join(to)).unwrap();
    rename("ggml-base.dll", "GGML-Base.DLL");
    rename("ggml-cpu-sse42.dll", "GGML-CPU-sse42.DLL");
    let listing = Listing::of(application.host(LIST).args([
        "--path",
        ".",
        "--prefer",
        "SSE42",
        "--plugin",
        "ggml-cpu-SSE42.dll",
    ]));
    let loaded = Vec::from_iter(listing.plugins().filter(|plugin| plugin["verdict"] == "loaded"));
    assert!(matches!(loaded[..], [only] if only["variant"] == "sse42"), "{}", listing.run);
    assert_eq!(listing.json["core"]["version"], "0.23.0");
}

#[test]
fn check_passes_a_real_variant_with_repacked_weights() {
    let application = Application::new(Port::Windows);
    passed_check(&mut application.host(&["check", "--device", "CPU-haswell"]));
}

/// ggml 0.23.0 claims to support this batched matmul on repacked weights, and then aborts when it computes it.
#[test]
fn check_goes_on_after_its_child_has_aborted() {
    let application = Application::new(Port::Windows);
    let pattern = "^type=Q4_0,k=512,m=32,n=1,batches=(1x1/3x2|2x1/4x1),buffer";
    let checked =
        run(&mut application.host(&["check", "--device", "CPU-haswell", "-o", "MUL_MAT", "-p", pattern, "--strict"]));
    assert_eq!(checked.status.code(), Some(1), "{checked}");
    for words in ["GGML_ASSERT(ne13 == 1)", r"repeat: & 'Z:\", "2 passed, 1 failed"] {
        assert!(checked.stdout.contains(words), "{words} in {checked}");
    }
}

#[test]
fn the_bundled_core_is_written_to_the_cache_or_else_to_the_temporary_folder() {
    let application = Application::empty(Port::Windows);
    application.add(&Port::Windows.plugin("cpu-ref"));
    application.write("a file", "");
    application.add_host();
    for (cache, expected) in [("cache", r"\cache\ggml-host\cores-1\"), ("a file", r"\temporary\ggml-host\cores-1\")] {
        // Wine overrides these variables in the environment that it is given, so a batch file has to set them.
        let settings = format!("@set LOCALAPPDATA=%CD%\\{cache}\r\n@set TMP=%CD%\\temporary\r\n");
        application.write("list.bat", settings + "@ggml-host.exe --list-devices --json\r\n");
        let listing = Listing::of(&mut application.command("list.bat"));
        listing.expect("ggml-cpu-ref.dll", "loaded", &[]);
        assert!(text(&listing.json["core"]["path"]).contains(expected), "{}", listing.run);
    }
}

#[test]
fn a_file_that_is_no_whole_dll_for_this_machine_is_told_from_its_headers() {
    let application = Application::new(Port::Windows);
    let whole = fs::read(application.path().join("ggml-cpu-x64.dll")).unwrap();
    let header = u32::from_le_bytes(*whole[60..].first_chunk().unwrap()) as usize;
    let patched = |at: usize, bytes: &[u8]| [&whole[..at], bytes, &whole[at + bytes.len()..]].concat();
    let program = fs::read(application.path().join("test-backend-ops.exe")).unwrap();
    let linux = fs::read(Port::X86("max").release().join("bin/libggml-cpu-x64.so")).unwrap();
    let mut files = vec![
        (Vec::new(), "broken", "empty"),
        (b"<html>Not found</html>".to_vec(), "broken", "a text file, not a DLL"),
        (program, "broken", "a program"),
        (linux, "incompatible", "ELF"),
        (patched(header + 4, &0xaa64_u16.to_le_bytes()), "incompatible", "aarch64"),
        (patched(header + 4, &0x14c_u16.to_le_bytes()), "incompatible", "architecture x86,"),
        (patched(header, b"NE"), "broken", "damaged: its PE header"),
        (patched(header + 144, &[0xff; 4]), "broken", "damaged: its imports"),
    ];
    let cuts = [1, 63, header + 2, header + 100, header + 300, 4096, whole.len() - 1];
    files.extend(cuts.map(|length| (whole[..length].to_vec(), "broken", "truncated")));
    for (index, (content, ..)) in files.iter().enumerate() {
        application.write(&format!("ggml-cpu-bad{index}.dll"), content);
    }
    fs::create_dir(application.path().join("ggml-cpu-folder.dll")).unwrap();

    let listing = Listing::of(&mut application.host(LIST));
    for (index, (_, verdict, words)) in files.iter().enumerate() {
        listing.expect(&format!("ggml-cpu-bad{index}.dll"), verdict, &[words]);
    }
    listing.expect("ggml-cpu-folder.dll", "broken", &["a folder"]);
}
