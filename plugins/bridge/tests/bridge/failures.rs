//! A child that aborts, hangs or is killed, and an application that is killed.

use crate::fidelity::layer;
use crate::rig::{
    NEW, OLD, Vendor, children_of, device_of, is_running, isolating, llama, options, signal, small_model,
};
use ggml_device_testkit::{Job, bytes_of, stream_on};
use ggml_host::{Context, Device, Host, Type};
use ggml_plugin_sdk::abi::{procs, sys};
use ggml_testkit::{in_releases, run};
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

fn the_child() -> u32 {
    let [child] = children_of(std::process::id())[..] else { panic!("there is not exactly one child") };
    child
}

/// Breaks the child after a good graph, and checks the failure and the recovery from it.
#[track_caller]
fn fails_and_recovers(device: &Device, cause: &[&str], break_child: impl FnOnce()) {
    let (job, stream) = (Job::new(device, layer), stream_on(device));
    let (right, child) = (job.run(&stream), the_child());
    break_child();
    for _ in 0..2 {
        let error = stream.compute(&job.graph).unwrap_err().to_string();
        assert!(cause.iter().all(|words| error.contains(words)) && !error.contains('\x1b'), "{error}");
        assert!(bytes_of(&job.output).iter().all(|&byte| byte == 0xFF));
    }
    assert!(!is_running(child));
    assert_eq!(Job::new(device, layer).run(&stream), right);
    assert!(stream.compute(&job.graph).is_err() && the_child() != child, "the old buffers stay lost");
}

#[test]
fn an_abort_a_kill_and_a_stop_are_statuses() {
    in_releases(&[NEW], |release| {
        let vendor = Vendor::npu(OLD);
        let host = Host::load(&options(release, &[&vendor.plugin]).timeout(Duration::from_secs(2))).unwrap();
        let npu = device_of(&host, &vendor.plugin);
        fails_and_recovers(&npu, &["libggml-npu.so", "SIGABRT", "out of cheese"], || vendor.fail_next_graph("abort"));
        fails_and_recovers(&npu, &["SIGKILL"], || signal(the_child(), libc::SIGKILL));
        fails_and_recovers(&npu, &["no sign of life for 2 s"], || signal(the_child(), libc::SIGSTOP));

        // The graph takes longer than the timeout, and uses no CPU, as on a GPU.
        let (job, child) = (Job::new(&npu, layer), the_child());
        vendor.fail_next_graph("sleep");
        job.run(&stream_on(&npu));
        assert_eq!(the_child(), child);
    });
}

#[test]
fn tensors_are_not_laid_out_while_their_padding_is_unknown() {
    in_releases(&[NEW], |release| {
        let vendor = Vendor::npu(OLD);
        let host = Host::load(&options(release, &[&vendor.plugin])).unwrap();
        let npu = device_of(&host, &vendor.plugin);
        let allocate = || {
            let context = Context::new(npu.core());
            context.tensor(Type::Q8_0, &[4096, 7])?;
            context.allocate(&npu.buffer_type()?).map(drop)
        };
        std::fs::write(vendor.folder.path().join("broken"), "").unwrap();
        signal(the_child(), libc::SIGKILL);
        allocate().unwrap_err();
        allocate().unwrap();
    });
}

#[test]
fn results_in_shared_memory_are_not_left_stale() {
    in_releases(&[NEW], |release| {
        let host = Host::load(&options(release, &[&OLD.avx2_plugin()])).unwrap();
        fails_and_recovers(&device_of(&host, &OLD.avx2_plugin()), &["SIGKILL"], || signal(the_child(), libc::SIGKILL));
    });
}

#[test]
fn the_abort_callback_stops_a_running_graph() {
    /// Lets the graph start, and asks to stop from then on.
    extern "C" fn after_the_start(_: *mut std::ffi::c_void) -> bool {
        static HAS_STARTED: AtomicBool = AtomicBool::new(false);
        HAS_STARTED.swap(true, Ordering::Relaxed)
    }
    in_releases(&[NEW], |release| {
        let host = Host::load(&options(release, &[&OLD.avx2_plugin()])).unwrap();
        let cpu = device_of(&host, &OLD.avx2_plugin());
        // Whole, this would take seconds.
        let job = Job::new(&cpu, |context| {
            let matrix = context.tensor(Type::F32, &[768, 768])?;
            (0..400).try_fold(matrix.clone(), |product, _| context.mul_mat(&matrix, &product))
        });
        let stream = stream_on(&cpu);
        // SAFETY: the stream and the graph are live, and the callback ignores its data.
        let status = unsafe {
            let set_callback = procs::SET_ABORT_CALLBACK.lookup(cpu.backend().as_raw()).unwrap();
            set_callback(stream.as_raw(), Some(after_the_start), std::ptr::null_mut());
            (cpu.core().api().ggml_backend_graph_compute)(stream.as_raw(), job.graph.as_raw())
        };
        assert_eq!(status, sys::GGML_STATUS_ABORTED);
    });
}

#[test]
fn a_graph_that_hangs_fails_at_its_limit() {
    let (app, vendor) = (llama(NEW), Vendor::npu(OLD));
    for fault in ["hang", "loop"] {
        vendor.fail_next_graph(fault);
        let mut command = isolating(&vendor.plugin, &app, "llama");
        command.env("GGML_HOST_PROBE", "off").env("GGML_BRIDGE_GRAPH_TIMEOUT", " 1s");
        let failed = run(command.arg("generate").arg(small_model()).arg("2"));
        assert!(failed.status.code() == Some(1) && failed.stderr.contains("a graph has taken 1 s"), "{failed}");
    }
}

#[test]
fn nothing_outlives_a_killed_application() {
    let (app, vendor) = (llama(NEW), Vendor::npu(OLD));
    vendor.fail_next_graph("hang");
    let mut command = isolating(&vendor.plugin, &app, "llama");
    command.env("GGML_HOST_PROBE", "off").arg("generate").arg(small_model()).arg("2").stderr(Stdio::null());
    let mut application = command.spawn().unwrap();
    wait_until(|| !vendor.folder.path().join("fault").exists());
    let [child] = children_of(application.id())[..] else { panic!("there is not exactly one child") };

    // The shared memory has no name, and neither process keeps a descriptor through which another could open it.
    for process in [application.id(), child] {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        assert!(maps.contains("/memfd:ggml-host-shared (deleted)"));
        let descriptors = std::fs::read_dir(format!("/proc/{process}/fd")).unwrap().flatten();
        assert!(
            !descriptors.filter_map(|it| it.path().read_link().ok()).any(|it| it.to_string_lossy().contains("memfd"))
        );
    }
    application.kill().and_then(|()| application.wait()).unwrap();
    wait_until(|| !is_running(child));
}

#[track_caller]
fn wait_until(condition: impl Fn() -> bool) {
    let is_met = |_| {
        std::thread::sleep(Duration::from_millis(10));
        condition()
    };
    assert!((0..12_000).any(is_met), "it did not happen in two minutes");
}
