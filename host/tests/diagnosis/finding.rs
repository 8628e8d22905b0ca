//! The forms of an APP argument, and what happens when one names no application or several.

use crate::rig::*;
use crate::support::{fake, scratch, write};
use ggml_testkit::{Release, run};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

#[track_caller]
fn expect_error(given: impl AsRef<Path>, words: &[&str]) {
    let refused = run(doctor().arg(given.as_ref()));
    assert!(refused.status.code() == Some(1) && refused.stdout.is_empty(), "{refused}");
    assert!(words.iter().all(|word| refused.stderr.contains(word)), "{words:?} in {refused}");
}

#[test]
fn links_and_wrapper_scripts_lead_to_the_program_which_is_not_started() {
    let (app, folder) = (llama(), scratch());
    let (bin, mark) = (folder.path().join("my 显卡/bin"), folder.path().join("started"));
    let gpu = fake(folder.path().join("gpu.so"), &[]);
    let inner = format!(
        "#!/bin/sh\ntouch {mark:?}\nHERE=\"$(dirname \"$(readlink -f \"$0\")\")\"\nexport GGML_BACKEND_PATH={gpu:?}\n\
         exec \"$HERE/llama-bench\" \"$@\"\n"
    );
    let inner = executable(app.path().join("start.sh"), inner);
    executable(bin.join("outer"), "#!/usr/bin/env bash\nset -e\nexec linked \"$@\"\n");
    symlink(inner, bin.join("linked")).unwrap();
    symlink(app.path().join("llama-bench"), bin.join("direct")).unwrap();
    for (name, devices) in [("outer", &["CPU", "Fake0"][..]), ("Direct", &["CPU"]), ("~/direct", &["CPU"])] {
        let seen = Seen::by(doctor().args(["--json", name]).env("PATH", &bin).env("HOME", &bin));
        assert_eq!(Path::new(seen.expect("plugins", devices).field("program")), app.path().join("llama-bench"));
    }
    assert!(!mark.exists());
}

#[test]
fn the_path_option_takes_a_program() {
    let app = llama();
    for given in [app.path().join("llama-bench"), "llama-bench".into()] {
        Seen::by(doctor().args(["--json", "--path"]).arg(given).env("PATH", app.path())).expect("plugins", &["CPU"]);
    }
}

#[test]
fn a_folder_whose_name_is_not_utf8_works() {
    let app = llama();
    let moved = app.path().join("outer").join(std::ffi::OsStr::from_bytes(b"caf\xe9 $x"));
    for entry in app.path().read_dir().unwrap().map(Result::unwrap).collect::<Vec<_>>() {
        link(&entry.path(), moved.join(entry.file_name()));
    }
    see(app.path().join("outer")).expect("plugins", &["CPU"]).expect_no_finding();
}

#[test]
fn no_plugin_in_the_current_folder_is_run() {
    let (app, current) = (llama(), scratch());
    let mark = current.path().join("ran");
    fake(current.path().join("libggml-cuda.so"), &[&format!("mark={}", mark.display())]);
    Seen::by(doctor().arg("--json").arg(app.path()).current_dir(current.path())).expect("plugins", &["CPU"]);
    assert!(!mark.exists());
}

#[test]
fn what_holds_no_ggml_is_refused_with_the_reason() {
    let (app, folder) = (llama(), scratch());
    let looping = executable(folder.path().join("a"), "#!/bin/sh\nexec ./b\n");
    executable(folder.path().join("b"), "#!/bin/sh\nexec ./a\n");
    symlink(folder.path(), folder.path().join("circle")).unwrap();
    let bystander = executable(app.path().join("true"), std::fs::read("/bin/true").unwrap());
    run(Command::new("mkfifo").arg(folder.path().join("pipe"))).success();
    for given in
        [folder.path().to_owned(), looping, bystander, folder.path().join("pipe"), write(folder.path().join("x"), "")]
    {
        expect_error(given, &["found no ggml"]);
    }
    expect_error("no-such-program", &["no-such-program", "no program on PATH"]);
}

#[test]
fn several_builds_are_listed_and_a_search_is_bounded() {
    let folder = scratch();
    let core = std::fs::read(Release("0.9.4").core()).unwrap();
    write(folder.path().join("1/2/3/4/5/6/7/8/9/10/11/libggml-base.so"), &core);
    expect_error(folder.path(), &["found no ggml"]);
    for name in ["build/bin", "build-cuda/bin"] {
        write(folder.path().join(name).join("libggml-base.so"), &core);
    }
    expect_error(folder.path(), &["2 builds", "build/bin", "build-cuda/bin"]);
}

#[test]
fn a_ggml_that_is_compiled_in_is_recognized() {
    let folder = scratch();
    let program = link_or_copy(&ggml_testkit::conda("ollama").join("bin/ollama"), &folder.path().join("server"));
    for seen in [see(program), see(folder.path())] {
        assert_eq!(seen.expect("static", &["CPU"]).json["application"]["devices_inferred"], true);
        assert!(seen.recommends("hidden in server"), "{}", seen.run);
    }
}

fn link_or_copy(file: &Path, to: &Path) -> std::path::PathBuf {
    std::fs::hard_link(file, to).or_else(|_| std::fs::copy(file, to).map(drop)).unwrap();
    to.to_owned()
}

#[test]
fn a_program_without_its_libraries_is_told_which_it_misses() {
    let (app, folder) = (llama(), scratch());
    let alone = executable(folder.path().join("llama-bench"), std::fs::read(app.path().join("llama-bench")).unwrap());
    expect_error(alone, &["does not start", "libllama"]);
}

#[test]
fn a_wrappers_uncertain_variables_are_not_applied_and_the_report_says_so() {
    let (app, folder) = (llama(), scratch());
    let gpu = fake(folder.path().join("gpu.so"), &[]);
    let text = format!("#!/bin/sh\nif false; then export GGML_BACKEND_PATH={gpu:?}; fi\nexec ./llama-bench\n");
    let shown = run(doctor().arg(executable(app.path().join("start"), text))).success();
    assert!(!shown.stdout.contains("Fake0") && shown.stdout.contains("doctor -- COMMAND"), "{shown}");
}

/// Following every path through these scripts would read a million of them.
#[test]
fn scripts_that_all_name_each_other_are_searched_to_the_end() {
    let folder = scratch();
    let text = String::from_iter((0..32).map(|number| format!("./{number}\n")));
    for number in 0..32 {
        executable(folder.path().join(number.to_string()), format!("#!/bin/sh\n{text}"));
    }
    expect_error(folder.path().join("0"), &["found no ggml"]);
}
