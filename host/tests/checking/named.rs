//! Tests that the plugin that the user names is the one tested, and that its strings appear intact in every report
//! format.

use crate::faults::{FOUR_CASES, Wrapper, outcomes};
use crate::support::fake;
use crate::{RELEASE, command, items, json, scratch, text};
use ggml_testkit::run;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

#[test]
fn a_named_plugin_is_meant_although_another_device_has_its_name() {
    let wrapper = Wrapper::build();
    let rival = wrapper.file().with_file_name("libggml-cpu-named.so");
    std::fs::copy(wrapper.file(), &rival).unwrap();
    for (file, device) in [(wrapper.file(), "CPU"), (rival.clone(), "CPU"), (rival, "best")] {
        let mut check = command("check");
        check.args(["--exclude", "cpu-[!nx]*", "--device", device, "-o", "MUL_MAT", "-p", FOUR_CASES]);
        let (failed, passed) = outcomes(check.arg("--plugin").arg(file).env("PLANTED", "element"));
        assert_eq!((failed.len(), passed.len()), (4, 0));
    }
}

#[test]
fn no_other_device_stands_in_for_a_named_plugin() {
    let folder = scratch();
    let plugin = |name: &str, settings: &[&str]| fake(folder.path().join(format!("libggml-{name}.so")), settings);
    let (sound, x64) = (plugin("sound", &[]), RELEASE.bin().join("libggml-cpu-x64.so"));
    let cases = [
        (vec![plugin("crashing", &["do=segv"])], &["--device", "CPU"][..], "crashed"),
        (vec![plugin("crashing", &["do=segv"])], &["--all-variants"], "crashed"),
        (vec![x64, plugin("idle", &["devices=0"])], &[], "libggml-idle.so"),
        (vec![sound.clone()], &["--device", "CPU"], "have Fake0"),
    ];
    for (subcommand, (plugins, choice, words)) in cases.iter().flat_map(|case| [("check", case), ("bench", case)]) {
        let mut command = command(subcommand);
        command.args(["--exclude", "cpu-[!x]*", "-o", "MUL_MAT_ID", "-p", "q4_k.*n=1,"]).args(*choice);
        let refused = run(command.args(plugins.iter().flat_map(|file| ["--plugin".as_ref(), file.as_os_str()])));
        assert!(!refused.status.success() && refused.stderr.contains(words), "{refused}");
    }
    let idle = run(command("bench").args(["-o", "MUL_MAT_ID", "-p", "n=1,", "-t", "1", "--plugin"]).arg(&sound));
    assert!(idle.status.code() == Some(1) && idle.stderr.contains("no case ran on Fake0"), "{idle}");

    let both = ["--device", "CPU-x64,Fake0", "-o", "CONTRACT", "-p", "^align", "--plugin"];
    let (report, _) = json(command("check").args(both).arg(&sound));
    assert_eq!(Vec::from_iter(items(&report["devices"]).map(|device| text(&device["device"]))), ["Fake0", "CPU-x64"]);
}

#[test]
fn a_device_that_the_probe_drops_neither_passes_nor_stands_in_for_its_sibling() {
    let folder = scratch();
    let plugin = fake(folder.path().join("libggml-two.so"), &["devices=2", "only=0", "at=stream", "do=abort"]);
    let check = |choice: &[&str]| {
        let mut check = command("check");
        run(check
            .args(["--exclude", "cpu", "-o", "CONTRACT", "-p", "^async_order", "--plugin"])
            .arg(&plugin)
            .args(choice))
    };
    for refused in [check(&[]), check(&["--device", "all"])] {
        assert!(
            !refused.status.success() && refused.stderr.contains("failed: its device Fake0 is dropped"),
            "{refused}"
        );
    }
    assert!(check(&["--device", "Fake1"]).success().stdout.contains("Fake1: ok"));
}

#[test]
fn any_name_of_a_device_or_a_folder_gives_valid_xml_and_a_command_that_repeats() {
    let folder = scratch();
    let names: [(&[u8], &str); 3] =
        [(b"caf\xe9 $x 100%", "a\u{ffff}\u{fffe}\x01<&"), (b"tab\tand\nline\\n\xef\xbf\xbf", "-x,y"), (b"plain", "7")];
    for (folder_name, device) in names {
        let file = folder.path().join(OsStr::from_bytes(folder_name)).join("libggml-wrong.so");
        let (file, report) = (fake(file, &["wrong=MUL", &format!("name={device}")]), folder.path().join("report.xml"));
        let mut check = command("check");
        check.args(["--exclude", "cpu-[!x]*", "-o", "MUL", "-p", "^type=F32", "--plugin"]).arg(file);
        let shown = run(check.arg("--junit").arg(&report));
        let script = "import sys, xml.etree.ElementTree as tree\nprint(tree.parse(sys.argv[1]).findtext('.//failure'))";
        let failure = run(Command::new("python3").args(["-c", script]).arg(report)).success().stdout;
        let repeat = failure.lines().find_map(|line| line.strip_prefix("  repeat: ")).expect(&failure);
        assert!(shown.stdout.contains(repeat), "{shown}");
        let (failed, passed) = outcomes(Command::new("sh").args(["-c", &format!("{repeat} \"$0\"")]));
        assert_eq!((failed.len(), passed.len()), (1, 0));
    }
}
