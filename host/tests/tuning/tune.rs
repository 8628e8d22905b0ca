//! `tune`, on a real llama.cpp. A pause in one plugin or the other decides which is faster.

use crate::rig::{OURS, PROMPT, Rig, SLOW, STOCK, slowed};
use crate::support::{RELEASE, command_at, text, write};
use crate::{items, json, number};
use ggml_testkit::{conda, dist, folder_state, plugin, run, smollm2};
use std::fs;
use std::path::Path;

fn paste(command: &str) -> ggml_testkit::Finished {
    run(command_at(Path::new("sh")).args(["-c", command])).success()
}

#[test]
fn a_faster_plugin_wins_over_a_higher_score_until_the_machine_or_the_application_changes() {
    let rig = Rig::new(SLOW);
    let (before, folder) = (folder_state(rig.app.path()), rig.app.path());
    let (report, finished) = json(&mut rig.tune(&folder.join("llama-bench")));
    assert!(finished.status.success() && report["installed"] == serde_json::json!([folder.join(OURS)]), "{finished}");
    for part in ["prompt", "generation"] {
        let ratio = number(&report["after"][part]) / number(&report["before"][part]);
        assert!((number(&report["speedup"][part]) / ratio - 1.0).abs() < 1e-9, "{finished}");
    }
    assert_eq!(rig.cpu_in_use(), OURS);
    run(rig.app.command("llama-bench").args(["-p", "8", "-n", "2", "-r", "1", "-m"]).arg(smollm2("Q8_0"))).success();

    let tuning = folder.join(".ggml-host-tuning");
    let measured = fs::read_to_string(&tuning).unwrap();
    for moved_or_damaged in
        [measured.replace("\ncpu ", "\ncpu other "), measured.replace("format 1", "format 2"), "\0".into()]
    {
        write(&tuning, moved_or_damaged);
        assert_eq!(rig.cpu_in_use(), STOCK);
    }
    write(&tuning, format!("\u{feff}{}", measured.replace('\n', "\r\n")));
    assert_eq!(rig.cpu_in_use(), OURS);

    // An upgrade brings another build of the same variant, with the same score.
    fs::rename(folder.join(STOCK), folder.join("old")).unwrap();
    slowed(&RELEASE.avx2_plugin(), &folder.join(STOCK), &["-DPAUSE=15001", "-DSCORE=1000000"]);
    assert_eq!(rig.cpu_in_use(), STOCK);
    fs::rename(folder.join("old"), folder.join(STOCK)).unwrap();

    paste(text(&report["undo_command"]));
    assert_eq!(folder_state(folder), before);
}

#[test]
fn a_dry_run_changes_nothing_and_compares_with_the_stock_plugin_even_if_ours_is_in_use() {
    let rig = Rig::new(SLOW);
    slowed(&RELEASE.avx2_plugin(), &rig.app.path().join(STOCK), &[SLOW, "-DSCORE=1"]);
    run(rig.command("install").args(["cpu", "--into"]).arg(rig.app.path())).success();
    let before = folder_state(rig.app.path());
    let shown = run(rig.tune(rig.app.path()).arg("--dry-run")).success();
    let expected = [format!("{OURS} is faster than {STOCK}"), format!("this installs {OURS}"), "█".into()];
    assert!(expected.iter().all(|words| shown.stdout.contains(words)), "{shown}");
    assert_eq!(folder_state(rig.app.path()), before);
}

#[test]
fn a_slowed_copy_of_our_plugin_is_not_installed() {
    let rig = Rig::new(PROMPT);
    rig.ship_slowed(&[SLOW]);
    let before = folder_state(rig.app.path());
    let (report, finished) = json(&mut rig.tune(rig.app.path()));
    assert!(finished.status.success() && report["undo_command"].is_null(), "{finished}");
    assert_eq!(report["speedup"], serde_json::json!({ "prompt": 1.0, "generation": 1.0 }));
    assert!(items(&report["backends"]).any(|it| it["role"] == "our-cpu" && it["prompt"].is_number()), "{finished}");
    assert_eq!(folder_state(rig.app.path()), before);
}

#[test]
fn a_faster_plugin_that_is_wrong_or_crashes_is_not_installed() {
    let rig = Rig::new(SLOW);
    let before = folder_state(rig.app.path());
    for (fault, words) in [("-DWRONG", "cases of the check, such as FLASH_ATTN_EXT"), ("-DCRASH", "SIGSEGV")] {
        rig.ship_slowed(&[PROMPT, fault]);
        let refused = run(&mut rig.tune(rig.app.path()));
        assert!(refused.status.code() == Some(1) && refused.stdout.contains(words), "{refused}");
        assert_eq!(folder_state(rig.app.path()), before);
    }
}

#[test]
#[ignore = "it waits for a timeout that is long enough for a busy machine"]
fn a_plugin_that_hangs_is_not_installed() {
    let rig = Rig::new(SLOW);
    rig.ship_slowed(&[PROMPT, "-DHANG"]);
    let refused = run(rig.tune(rig.app.path()).args(["--timeout", "20"]));
    assert!(refused.status.code() == Some(1) && refused.stdout.contains("did not end within 20s"), "{refused}");
}

#[test]
#[ignore = "it measures three backends"]
fn a_gpu_plugin_is_installed_where_it_beats_both_cpu_plugins() {
    let rig = Rig::new(SLOW);
    rig.ship_slowed(&["-DPAUSE=60000"]);
    // A copy of the CPU plugin stands in for WebGPU, which is too slow on the software adapter to win.
    let real = write(rig.file("real/libggml-webgpu.so"), fs::read(plugin("cpu")).unwrap());
    slowed(&real, &rig.shipped("libggml-webgpu.so"), &[PROMPT, "-DGPU", "-DSCORE=1"]);
    let before = folder_state(rig.app.path());
    let (report, finished) = json(&mut rig.tune(rig.app.path()));
    assert!(finished.status.success() && report["after"]["device"] == "Pretend0", "{finished}");
    let listed = run(rig.app.command("llama-bench").arg("--list-devices"));
    assert!(listed.stdout.contains("Pretend0") && items(&report["installed"]).count() == 1, "{listed}");
    paste(text(&report["undo_command"]));
    assert_eq!(folder_state(rig.app.path()), before);
}

#[test]
#[ignore = "it measures the typical model for half a minute"]
fn a_linked_build_is_left_alone_and_any_gain_comes_as_a_run_command() {
    let (program, _) = (conda("llama.cpp").join("bin/llama-bench"), ["cpu", "c-library"].map(dist));
    let (report, finished) = json(command_at(&dist("host").join("bin/ggml-host")).arg("tune").arg(program));
    assert!(finished.status.success() && items(&report["installed"]).count() == 0, "{finished}");
    assert_eq!(report["run_command"].is_string(), report["after"]["role"] != "stock-cpu", "{finished}");
    if let Some(command) = report["run_command"].as_str() {
        let shown = paste(&format!("{command} -v -p 8 -n 0 -r 1 -m {:?}", smollm2("Q8_0")));
        assert!(shown.stderr.contains("dev = CPU-rs"), "{shown}");
    }
}

#[test]
fn what_cannot_be_tuned_gets_the_reason() {
    let rig = Rig::new(PROMPT);
    let no_model = run(rig.command("tune").arg(rig.app.path()).args(["--model", "/no/such.gguf"]));
    assert!(no_model.stderr.starts_with("error: /no/such.gguf cannot be read"), "{no_model}");
    let ollama = run(&mut rig.tune(&conda("ollama").join("bin/ollama")));
    assert!(ollama.status.code() == Some(1) && ollama.stderr.contains("Ollama 0.30"), "{ollama}");
}
