//! Tests the verdicts for files that are not plugins, or not built for this machine.

use crate::support::*;
use ggml_testkit::run;
use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

#[test]
fn each_odd_file_is_named_for_what_it_is() {
    let app = app();
    let file = |name: &str| app.path().join(format!("libggml-cpu-{name}.so"));
    let good = fs::read(app.path().join(GOOD)).unwrap();
    let patched = |at: usize, bytes: &[u8]| [&good[..at], bytes, &good[at + bytes.len()..]].concat();
    write(file("empty"), "");
    write(file("text"), "<html>404 Not Found</html>\n");
    write(file("lfs"), "version https://git-lfs.github.com/spec/v1\n");
    write(file("noise"), [7, 0, 200, 9].repeat(99));
    write(file("zip"), b"PK\x03\x04\x00\x00");
    write(file("dll"), b"MZ\x90\x00\x03\x00");
    write(file("mac"), b"\xcf\xfa\xed\xfe\x0c\x00");
    write(file("arm"), patched(18, &[183, 0]));
    write(file("i386"), [&good[..4], &[1], &good[5..18], &[3, 0], &good[20..]].concat());
    write(file("object"), patched(16, &[1, 0]));
    write(file("zeroed"), [&good[..4096], &vec![0; good.len() - 4096]].concat());
    fs::create_dir(file("folder")).unwrap();
    symlink("gone.so", file("dangling")).unwrap();
    symlink(file("loop"), file("loop")).unwrap();
    run(Command::new("mkfifo").arg(file("pipe"))).success();

    let diagnosis = doctor(app.path(), &["--plugin", file("absent").to_str().unwrap()]);
    diagnosis.expect_good_cpu();
    let rows: [(_, _, &[_]); _] = [
        ("empty", "broken", &["empty"]),
        ("text", "broken", &["text file"]),
        ("lfs", "broken", &["Git LFS"]),
        ("noise", "broken", &["not an ELF"]),
        ("zip", "broken", &["archive"]),
        ("dll", "incompatible", &["Windows"]),
        ("mac", "incompatible", &["macOS"]),
        ("arm", "incompatible", &["aarch64", "x86_64"]),
        ("i386", "incompatible", &["x86,", "x86_64"]),
        ("object", "broken", &["not a shared library"]),
        ("zeroed", "broken", &["damaged"]),
        ("folder", "broken", &["folder"]),
        ("dangling", "broken", &["dangling", "gone.so"]),
        ("loop", "broken", &["loop"]),
        ("pipe", "broken", &["pipe"]),
        ("absent", "broken", &["no such file"]),
    ];
    for (name, verdict, words) in rows {
        assert_eq!(diagnosis.expect(file(name), verdict, words).plugin(file(name))["probed"], false);
    }
}

#[test]
fn a_download_cut_anywhere_is_truncated() {
    let app = app();
    let good = fs::read(app.path().join(GOOD)).unwrap();
    let lengths = [1, 4, 20, 63, 64, 500, 4096, good.len() / 2, good.len() - 1];
    let files = lengths.map(|length| write(app.path().join(format!("libggml-cpu-{length}.so")), &good[..length]));
    let diagnosis = doctor(app.path(), &[]);
    for file in files {
        diagnosis.expect(file, "broken", &["truncated"]).expect_good_cpu();
    }
}

#[test]
fn a_library_without_the_entry_point_is_broken() {
    let app = app();
    let file = fake_built_with(app.path().join("libggml-plain.so"), &["-DNO_INIT"], &[]);
    doctor(app.path(), &[]).expect(file, "broken", &["does not export ggml_backend_init"]).expect_good_cpu();
}

#[test]
fn a_faulty_core_is_named_and_kills_nothing() {
    let folder = scratch();
    let cut = write(folder.path().join("libggml-base.so"), &fs::read(RELEASE.core()).unwrap()[..300_000]);
    let crashing = fake(folder.path().join("crashing.so"), &["do=segv"]);
    let other = fake(folder.path().join("other.so"), &[]);
    let plugin = RELEASE.avx2_plugin();
    for (core, word) in
        [(&cut, "truncated"), (&plugin, "links one"), (&crashing, "SIGSEGV"), (&other, "not a supported ggml core")]
    {
        let run = run(command().args(["--list-devices", "--core"]).arg(core));
        assert!(run.status.code() == Some(1) && run.stderr.contains(word), "{run}");
    }

    fs::copy(RELEASE.avx2_plugin(), folder.path().join(GOOD)).unwrap();
    let diagnosis = doctor(folder.path(), &[]);
    diagnosis.expect(GOOD, "broken", &["libggml-base.so", "truncated"]);
    assert!(text(&diagnosis.json["warnings"][0]).contains("truncated"), "{}", diagnosis.run);
}
