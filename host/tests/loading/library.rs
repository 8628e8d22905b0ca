//! `Host`, as a Rust program uses it.

use crate::support::*;
use ggml_host::{Context, Device, DeviceType, EntryPoints, Error, Graph, Host, LoadOptions, Probe, Type, Verdict};
use ggml_plugin_abi::sys::ggml_backend_reg;
use ggml_testkit::{Release, in_child};
use std::sync::{LazyLock, Mutex};

fn in_own_process(body: impl FnOnce()) {
    in_child(&["its own process"], |_| body());
}

fn doubled(device: &Device) -> Vec<f32> {
    let context = Context::new(device.core());
    let x = context.tensor(Type::F32, &[3]).unwrap();
    let sum = context.add(&x, &x).unwrap();
    let _buffers = context.allocate(&device.buffer_type().unwrap()).unwrap();
    x.write(&[1.0_f32, 2.0, 3.0]).unwrap();
    device.stream().unwrap().compute(&Graph::new(&[&sum]).unwrap()).unwrap();
    sum.read().unwrap()
}

fn names(host: &Host) -> Vec<String> {
    host.report().devices.into_iter().map(|device| device.label).collect()
}

#[test]
fn unloading_removes_the_devices_while_handles_go_on_working() {
    in_own_process(|| {
        let app = app();
        let file = fake(app.path().join("libggml-gpu.so"), &[]);
        let host = Host::load(&options().path(app.path())).unwrap();
        let device = host.device_by_type(DeviceType::Gpu).unwrap();
        assert_eq!(host.device_by_name("fake0").as_ref(), Some(&device));
        assert_eq!(host.backend_by_name("FAKE"), host.backend_of(&file));

        assert!(host.unload(device.backend()) && !host.unload(device.backend()));
        assert_eq!(names(&host), ["CPU"]);
        assert_eq!(host.report().plugins[0].verdict, Verdict::Excluded);
        assert_eq!(doubled(&device), [2.0, 4.0, 6.0]);

        host.load_more(&options().path(app.path())).unwrap();
        assert_eq!(names(&host), ["Fake0", "CPU"]);
        assert!(host.report().plugins.iter().map(|plugin| plugin.verdict).eq([Verdict::Loaded; 2]));
        drop(host);
        assert_eq!(doubled(&device), [2.0, 4.0, 6.0]);
    });
}

#[test]
fn threads_that_load_at_once_get_each_device_once() {
    in_own_process(|| {
        let (app, shared) = (app(), Host::new());
        fake(app.path().join("libggml-gpu.so"), &[]);
        fake(app.path().join("libggml-cpu-bad.so"), &["score=5000", "at=init", "do=segv"]);
        let options = options().path(app.path());
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| shared.load_more(&options).unwrap());
                scope.spawn(|| {
                    assert_eq!(doubled(&Host::load(&options).unwrap().select("cpu").unwrap()), [2.0, 4.0, 6.0])
                });
            }
        });
        assert_eq!(names(&shared), ["Fake0", "CPU"]);
        assert_eq!(shared.report().plugins.len(), 3);
    });
}

#[test]
fn a_backends_init_may_call_back_into_the_host() {
    static HOST: LazyLock<Host> = LazyLock::new(Host::new);
    static SEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());

    extern "C" fn init() -> *mut ggml_backend_reg {
        let folder = scratch();
        HOST.load_more(&options().plugin(fake(folder.path().join("inner.so"), &[]))).unwrap();
        *SEEN.lock().unwrap() = names(&HOST);
        std::ptr::null_mut()
    }

    in_own_process(|| {
        // SAFETY: `init` has the signature of `ggml_backend_init` and returns NULL, which is how a plugin reports
        // failure.
        let entry_points = unsafe { EntryPoints::new(init, None) };
        HOST.load_more(&options().plugin(RELEASE.avx2_plugin())).unwrap();
        assert!(HOST.register(entry_points).unwrap_err().to_string().contains("returned NULL"));
        assert_eq!(*SEEN.lock().unwrap(), ["Fake0", "CPU"]);
    });
}

#[test]
fn linked_backends_and_bare_devices_are_registered_once() {
    in_own_process(|| {
        let host = Host::load(&options()).unwrap();
        let backend = host.register(ggml_plugin_sdk::entry_points::<ggml_backend_cpu_ref::ReferenceBackend>()).unwrap();
        let (device, other) = (host.select("cpu-ref").unwrap(), Host::new());
        // SAFETY: the backend and the device belong to this process's core and are never freed, and NULL is allowed.
        unsafe {
            assert_eq!(host.register_raw(backend.as_raw()).unwrap(), backend);
            assert!(host.register_raw(std::ptr::null_mut()).is_err());
            assert_eq!(
                [(); 2].map(|()| other.register_device(device.as_raw()).unwrap()),
                [device.clone(), device.clone()]
            );
        }
        assert_eq!((host.backends().len(), other.backends().len()), (1, 0));
        assert_eq!(host.registered_devices(), other.devices());
        assert_eq!(doubled(&device), [2.0, 4.0, 6.0]);
    });
}

#[test]
fn the_process_keeps_its_core_and_a_family_its_variant() {
    in_own_process(|| {
        let app = app();
        let host = Host::load(&options().path(app.path()).core(RELEASE.core())).unwrap();
        let error = Host::load(&options().core(Release("0.9.4").core())).unwrap_err();
        assert!(error.to_string().contains("already uses"), "{error}");
        let later = scratch();
        fake(later.path().join("libggml-cpu-later.so"), &["score=5000"]);
        let reports = host.load_more(&options().path(later.path())).unwrap();
        assert!(reports[0].reason.as_ref().unwrap().contains("loaded earlier"), "{reports:?}");
        assert!(matches!(host.load_more(&options().require("gpu")), Err(Error::NoDevice { .. })));
    });
}

#[test]
fn every_variant_can_be_loaded_side_by_side() {
    in_own_process(|| {
        let app = app();
        app.add(&RELEASE.bin().join("libggml-cpu-sse42.so"));
        let host = Host::load(&options().path(app.path()).all_variants(true)).unwrap();
        assert_eq!(names(&host), ["CPU-haswell", "CPU-sse42"]);
        assert_eq!(doubled(&host.select("cpu-sse42").unwrap()), [2.0, 4.0, 6.0]);
    });
}

#[test]
fn a_program_finds_the_helper_near_it_and_one_that_does_not_work_is_an_error() {
    in_own_process(|| {
        let app = app();
        let file = fake(app.path().join("libggml-gpu.so"), &["do=segv"]);
        let error = Host::load(&options().path(app.path()).probe(Probe::Helper("/bin/true".into()))).unwrap_err();
        assert!(error.to_string().contains("/bin/true") && error.to_string().contains("handshake"), "{error}");
        let report = Host::load(&LoadOptions::new().path(app.path())).unwrap().report();
        assert_eq!((&report.plugins[0].path, report.plugins[0].verdict), (&file, Verdict::Crashed));
    });
}

#[test]
fn a_program_without_a_helper_loads_and_says_that_it_cannot_probe() {
    const FOLDER: &str = "LOADING_TEST_FOLDER";
    if let Some(folder) = std::env::var_os(FOLDER) {
        let report = Host::load(&LoadOptions::new().path(folder)).unwrap().report();
        assert!(report.warnings[0].contains("cannot probe") && !report.plugins[0].probed, "{report:?}");
        return assert_eq!(report.devices[0].name, "CPU");
    }
    let (app, far) = (app(), scratch());
    let program = write(far.path().join("a/b/c/placeholder"), "").with_file_name("test");
    std::fs::hard_link(std::env::current_exe().unwrap(), &program).unwrap();
    let mut alone = command_at(&program);
    alone.args([std::thread::current().name().unwrap(), "--exact"]).env(FOLDER, app.path()).env("PATH", "");
    assert!(ggml_testkit::run(&mut alone).success().stdout.contains("1 passed"));
}

#[test]
fn the_probe_works_in_a_program_that_ignores_its_children() {
    in_own_process(|| {
        let app = app();
        fake(app.path().join("libggml-gpu.so"), &["at=init", "do=segv"]);
        // SAFETY: `SIG_IGN` installs no handler, and the test has its own process, so no other test's children are
        // affected.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_IGN) };
        let report = Host::load(&options().path(app.path())).unwrap().report();
        assert!(report.plugins.iter().map(|plugin| plugin.verdict).eq([Verdict::Crashed, Verdict::Loaded]));
    });
}
