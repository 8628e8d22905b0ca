//! `--isolate` in the command, the variable, the ladder and the C library.

use crate::rig::{NEW, OLD, RECENT, Vendor, app, children_of, device_of, ggml_host, options, program};
use ggml_host::{Host, Ladder};
use ggml_testkit::{in_releases, project, run};
use serde_json::{Value, json};
use std::process::Command;

fn json_of(command: &mut Command) -> Value {
    serde_json::from_str(&run(command.arg("--json")).success().stdout).unwrap()
}

#[test]
fn an_isolated_device_has_its_real_properties_and_a_mark() {
    let (app, vendor) = (app(NEW, &[]), Vendor::npu(OLD));
    let list = || ggml_host(&[&"--list-devices", &"--path", &vendor.folder.path(), &"--path", &app.path()]);
    for report in
        [json_of(list().args(["--isolate", "NPU"])), json_of(list().env("GGML_HOST_ISOLATE", " cuda, *npu* "))]
    {
        let fields = ["name", "type", "backend", "device_id", "memory_free", "memory_total", "description", "isolated"];
        let real =
            json!(["NPU0", "gpu", "NPU", "0000:42:00.0", 3_u64 << 30, 4_u64 << 30, "A test NPU (isolated)", true]);
        assert_eq!(json!(fields.map(|field| &report["devices"][0][field])), real, "{report:#}");
        assert_eq!((&report["devices"][1]["isolated"], &report["core"]["version"]), (&json!(false), &json!("1.0.0")));
    }
    let unmatched = json_of(list().args(["--isolate", "nup"]));
    assert_eq!(unmatched["warnings"], json!(["no plugin matches --isolate nup"]));
    assert_eq!(run(list().args(["--isolate", "[npu"])).status.code(), Some(2));
}

#[test]
fn check_and_bench_work_through_the_bridge() {
    let vendor = Vendor::npu(RECENT);
    let with_npu = |subcommand: &str| {
        ggml_host(&[&subcommand, &"--core", &NEW.core(), &"--plugin", &vendor.plugin, &"--isolate", &"npu"])
    };
    let checked = run(with_npu("check").args(["-o", "ADD,RMS_NORM,CONTRACT"])).success();
    assert!(checked.stdout.contains("NPU0"), "{checked}");
    let timed = run(with_npu("bench").args(["-o", "MUL_MAT", "-p", "(?i)q8_0.*n=1\\b"])).success();
    assert!(timed.stdout.contains("NPU0"), "{timed}");
}

#[test]
fn the_ladder_takes_an_isolated_gpu_and_a_second_load_shares_its_child() {
    in_releases(&[NEW], |release| {
        let vendor = Vendor::npu(OLD);
        let host = Host::load(&options(release, &[&vendor.plugin])).unwrap();
        assert_eq!(Ladder::new().start_on(&host).unwrap().device, device_of(&host, &vendor.plugin));

        let again = Host::load(&options(release, &[&vendor.plugin])).unwrap();
        assert_eq!(device_of(&again, &vendor.plugin), device_of(&host, &vendor.plugin));
        assert_eq!(children_of(std::process::id()).len(), 1);
    });
}

#[test]
fn the_c_library_has_the_option() {
    const PROGRAM: &str = r#"
        #include <ggml-host.h>
        #include <stdio.h>
        int main(int count, char **arguments) {
            const char *plugins[] = {arguments[1], NULL}, *isolate[] = {"npu", NULL};
            ggml_host_load_options options = {.struct_size = sizeof options, .plugins = plugins, .isolate = isolate,
                                              .core = arguments[2], .no_default_places = true};
            ggml_host *host = ggml_host_new();
            if (!ggml_host_load(host, &options, NULL)) return 1;
            const ggml_host_report *report = ggml_host_report_new(host);
            const ggml_host_device_info *device = ggml_host_report_device(report, 0);
            if (device) printf("%s %d", device->name, device->isolated);
            else puts(ggml_host_report_plugin(report, 0)->reason);
        }"#;
    let (vendor, libraries) = (Vendor::npu(OLD), program().parent().unwrap().join("../lib"));
    let (source, built) = (vendor.folder.path().join("main.c"), vendor.folder.path().join("main"));
    std::fs::write(&source, PROGRAM).unwrap();
    let mut cc = Command::new("cc");
    cc.arg(&source).arg("-o").arg(&built).arg("-I").arg(project().join("include"));
    run(cc.arg("-I").arg(NEW.source().join("ggml/include")).arg("-L").arg(&libraries).arg("-lggml-host")).success();
    let mut main = Command::new(built);
    main.arg(&vendor.plugin).arg(OLD.core()).env("LD_LIBRARY_PATH", &libraries);
    assert_eq!(run(&mut main).success().stdout, "NPU0 1");

    // Without the command there can be no child. The plugin fits this core, and is still not loaded in process.
    vendor.folder.add(&libraries.join("libggml-host.so"));
    let refused = run(main.env("LD_LIBRARY_PATH", vendor.folder.path()).env("PATH", "")).success();
    assert!(refused.stdout.starts_with("it cannot be isolated: no ggml-host command"), "{refused}");
}
