//! Tests what is shipped: the release archive and the manual.

use ggml_testkit::{Release, project, run, script};
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path())
}

#[test]
fn the_archive_works_wherever_it_is_unpacked() {
    let name = concat!("ggml-host-", env!("CARGO_PKG_VERSION"), "-x86_64-linux-glibc2.28.tar.gz");
    let archive = script("dist", &[]).with_file_name(name);
    let folder = tempfile::Builder::new().prefix("é 显卡 ").tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    run(Command::new("tar").arg("xf").arg(archive).arg("--strip-components=1").current_dir(&folder)).success();
    let at = |path: &str| folder.path().join(path);
    let host = |arguments: &[&str]| {
        let mut command = Command::new(at("bin/ggml-host"));
        run(command.env_clear().env("HOME", folder.path()).current_dir("/").args(arguments)).success().stdout
    };

    let listed = host(&["--list-devices", "--json"]);
    assert!(listed.contains(at("lib/ggml-host/libggml-cpu-rs.so").to_str().unwrap()), "{listed}");
    assert!(host(&["check", "-o", "RMS_NORM"]).contains(": ok: "));
    let application = Release("0.29.0").stage(&["llama"]).join("bin/llama-bench");
    let example = at("lib/ggml-host/examples/libggml-example-c.so");
    let [example, application] = [&example, &application].map(|path| path.to_str().unwrap());
    assert!(host(&["run", "--plugin", example, "--", application, "--list-devices"]).contains("ExampleC0"));

    let read = |path| fs::read_to_string(at(path)).unwrap();
    assert!(read("share/man/man1/ggml-host-doctor.1").contains(r"\-\-model"));
    let licences = read("share/doc/ggml-host/THIRD-PARTY-LICENCES");
    assert!(["The ggml authors", "\nwgpu ", "\nlibloading "].iter().all(|words| licences.contains(words)));
    assert_eq!(broken_links(&at("share/doc/ggml-host")), [""; 0]);
    let complete = r#"source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                      _ggml__host "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}""#;
    for (typed, offered) in [("doc", "doctor"), ("doctor --mo", "--model"), ("install --in", "--into"), ("man", "")] {
        let mut bash = Command::new("bash");
        bash.args(["-c", complete]).arg(at("share/bash-completion/completions/ggml-host"));
        let completed = run(bash.arg("ggml-host").args(typed.split(' ')));
        assert_eq!(completed.stdout.trim_end(), offered, "{typed}: {completed}");
    }
}

#[test]
fn the_guide_shows_the_whole_example() {
    let read = |path| fs::read_to_string(project().join(path)).unwrap();
    let guide = read("docs/writing-a-plugin.md");
    let blocks = guide.split("```rust\n").skip(1).map(|rest| rest.split_once("```").unwrap().0);
    let example = read("plugins/examples/rust/src/lib.rs");
    assert_eq!(Vec::from_iter(blocks).join("\n"), example.split_once("\n\n").unwrap().1);
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    assert_eq!(broken_links(project()), [""; 0]);
}

fn broken_links(root: &Path) -> Vec<String> {
    let mut broken = Vec::new();
    let pages = files_in(&root.join("docs")).filter(|file| file.extension().is_some_and(|kind| kind == "md"));
    for page in pages.chain([root.join("README.md")]) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://") && !link.contains(' ')) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                let kept = heading.trim_start_matches(['#', ' ']).replace(' ', "-").to_lowercase();
                kept.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
            };
            let has_anchor = |text: String| text.lines().any(|line| line.starts_with('#') && slug(line) == anchor);
            if !target.exists() || !anchor.is_empty() && !fs::read_to_string(target).is_ok_and(has_anchor) {
                broken.push(format!("{link} in {}", page.display()));
            }
        }
    }
    broken
}
