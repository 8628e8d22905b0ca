//! A panic in any callback leaves the process alive, with a message that names the callback.

use crate::application::{Application, RawTensor, Started};
use crate::optional_slots::optimize;
use crate::scripted::Scripted;
use ggml_plugin_sdk::abi::{procs, sys::*};
use ggml_plugin_sdk::{Backend, Core, Diagnostics, Error, Result, Type, entry_points};
use ggml_testkit::{Release, in_child, in_each_layout};
use std::ptr::{null, null_mut};
use std::sync::Mutex;

/// A stream, a buffer, tensors and a graph, all created before the backend is told to panic.
struct Scene<'a> {
    app: &'a Application,
    started: Started,
    tensors: [RawTensor; 3],
    buffer: *mut ggml_backend_buffer,
    graph: *mut ggml_cgraph,
}

impl<'a> Scene<'a> {
    fn new(app: &'a Application, scripted: &Scripted) -> Self {
        let started = app.start(scripted.clone());
        let (a, b) = (app.tensor(Type::F32, &[2]), app.tensor(Type::F32, &[2]));
        let sum = app.add(a, b);
        Self { app, buffer: app.allocate(started.device), started, tensors: [a, b, sum], graph: app.graph(&[sum]) }
    }

    /// Makes the core call `callback`, and checks the return value that signals failure, if the callback has one.
    ///
    /// # Safety
    /// The scene's stream, buffer and graph have not been freed.
    unsafe fn provoke(&self, callback: &str) {
        let (app, api, Started { reg, device, stream }, [a, b, sum]) =
            (self.app, self.app.api, &self.started, self.tensors);
        let (reg, device, stream) = (*reg, *device, *stream);
        let mut values = [7.0f32; 2];
        unsafe {
            let (buft, event) = ((api.ggml_backend_dev_buffer_type)(device), || (api.ggml_backend_event_new)(device));
            let plan = || (app.build.ggml_backend_graph_plan_create)(stream, self.graph);
            match callback {
                "get_proc_address" => {
                    assert!((*reg).iface.get_proc_address.unwrap()(reg, c"answer".as_ptr()).is_null())
                }
                "get_memory" => {
                    let (mut free, mut total) = (1, 1);
                    (api.ggml_backend_dev_memory)(device, &mut free, &mut total);
                    assert_eq!((free, total), (0, 0));
                }
                "init_backend" => assert!((api.ggml_backend_dev_init)(device, null()).is_null()),
                "supports_op" => assert!(!(api.ggml_backend_dev_supports_op)(device, sum)),
                "supports_buft" => {
                    assert!(!(api.ggml_backend_dev_supports_buft)(device, (api.ggml_backend_cpu_buffer_type)()))
                }
                "offload_op" => assert!(!(api.ggml_backend_dev_offload_op)(device, sum)),
                "buffer_from_host_ptr" => assert!(
                    (api.ggml_backend_dev_buffer_from_host_ptr)(device, values.as_mut_ptr().cast(), 8, 8).is_null()
                ),
                "alloc_buffer" => assert!((api.ggml_backend_buft_alloc_buffer)(buft, 64).is_null()),
                "event_new" => assert!(event().is_null()),
                "graph_compute" => assert_eq!(app.compute(stream, self.graph), GGML_STATUS_FAILED),
                "graph_plan_create" => assert!(plan().is_null()),
                "graph_plan_compute" => {
                    assert_eq!((app.build.ggml_backend_graph_plan_compute)(stream, plan()), GGML_STATUS_FAILED)
                }
                "cpy_tensor" => {
                    app.set(a, &[1.0, 2.0]);
                    (api.ggml_backend_tensor_copy)(a, b);
                    assert_eq!(app.get(b), [1.0, 2.0]);
                }

                "get_alloc_size" => assert_eq!((api.ggml_backend_buft_get_alloc_size)(buft, a), 8),
                "init_tensor" => {
                    app.tensor(Type::F32, &[2]);
                    assert!(app.allocate(device).is_null());
                }
                "set_tensor" => app.set(a, &values),
                "get_tensor" => assert!(app.get(a).iter().all(|value| value.is_nan())),
                "memset_tensor" => (api.ggml_backend_tensor_memset)(a, 1, 0, 8),
                "clear" => (api.ggml_backend_buffer_clear)(self.buffer, 1),
                "reset" => (api.ggml_backend_buffer_reset)(self.buffer),
                "free_buffer" => (api.ggml_backend_buffer_free)((api.ggml_backend_buft_alloc_buffer)(buft, 64)),
                "free" => (api.ggml_backend_free)((api.ggml_backend_dev_init)(device, null())),
                "set_tensor_async" => (api.ggml_backend_tensor_set_async)(stream, a, values.as_ptr().cast(), 0, 8),
                "get_tensor_async" | "synchronize" => {
                    (api.ggml_backend_tensor_get_async)(stream, a, values.as_mut_ptr().cast(), 0, 8);
                    (api.ggml_backend_synchronize)(stream);
                    assert!(values.iter().all(|value| value.is_nan()));
                }
                "cpy_tensor_async" => (api.ggml_backend_tensor_copy_async)(stream, stream, a, b),
                "event_record" => (api.ggml_backend_event_record)(event(), stream),
                "event_wait" => (api.ggml_backend_event_wait)(stream, event()),
                "event_synchronize" => (api.ggml_backend_event_synchronize)(event()),
                "event_free" => (api.ggml_backend_event_free)(event()),
                "graph_plan_free" => (app.build.ggml_backend_graph_plan_free)(stream, plan()),
                "graph_optimize" => optimize(app, stream, self.graph),
                "set_n_threads" => procs::SET_N_THREADS.lookup(reg).unwrap()(stream, 2),
                "set_threadpool" => {
                    let pool = procs::THREADPOOL_NEW.lookup(reg).unwrap()(&mut std::mem::zeroed());
                    procs::SET_THREADPOOL.lookup(reg).unwrap()(stream, pool);
                }
                _ => panic!("no way to reach {callback}"),
            }
        }
    }

    fn last_error(&self) -> String {
        unsafe { Diagnostics::read(self.started.reg) }.unwrap().unwrap().last_error.unwrap_or_default()
    }
}

/// Panics in each callback in turn. After each, passes `check` the next graph's status, the last error and the expected
/// cause.
fn after_panics(release: Release, callbacks: &'static str, check: impl Fn(ggml_status, String, String)) {
    std::panic::set_hook(Box::new(|panic| {
        if panic.payload_as_str() != Some("scripted fault") {
            eprintln!("{panic}");
        }
    }));
    let app = Application::new(release);
    for callback in callbacks.split_whitespace() {
        let scripted = Scripted::default();
        let scene = Scene::new(&app, &scripted);
        scripted.panic_in(callback);
        unsafe { scene.provoke(callback) };
        scripted.panic_in("");
        app.allocate(null_mut());
        let status = app.compute(scene.started.stream, scene.graph);
        check(status, scene.last_error(), format!("{callback} failed: the plugin panicked: scripted fault"));
    }
}

#[test]
fn a_panic_that_ggml_can_be_told_about_fails_only_that_call() {
    let callbacks = "get_proc_address get_memory init_backend supports_op supports_buft offload_op \
        buffer_from_host_ptr alloc_buffer event_new graph_compute graph_plan_create graph_plan_compute cpy_tensor";
    in_each_layout(|release| {
        after_panics(release, callbacks, |status, error, cause| {
            assert!(
                status == GGML_STATUS_SUCCESS && error.starts_with("Scripted") && error.ends_with(&cause),
                "{cause}: {error}"
            );
        });
    });
}

#[test]
fn a_panic_that_ggml_cannot_be_told_about_fails_the_next_graph() {
    let callbacks = "get_alloc_size init_tensor set_tensor get_tensor memset_tensor clear reset free_buffer free \
        set_tensor_async get_tensor_async synchronize cpy_tensor_async event_record event_wait event_synchronize \
        event_free graph_plan_free graph_optimize set_n_threads set_threadpool";
    in_each_layout(|release| {
        after_panics(release, callbacks, |status, error, cause| {
            let expected = format!("Scripted0: graph_compute failed: the device is unusable since {cause}");
            assert_eq!((status, error), (GGML_STATUS_FAILED, expected));
        });
    });
}

#[test]
fn an_operand_in_another_backends_buffer_fails_the_graph() {
    in_each_layout(|release| {
        let app = Application::new(release);
        let scene = Scene::new(&app, &Scripted::default());
        let sum = app.add(scene.tensors[0], scene.tensors[1]);
        app.allocate(null_mut());
        assert_eq!(app.compute(scene.started.stream, app.graph(&[sum])), GGML_STATUS_FAILED);
        assert!(scene.last_error().ends_with("lies in CPU, not in this device's memory"), "{}", scene.last_error());
    });
}

/// A backend whose start-up fails. `STAGE` 0 scores 0, 1 returns an error, and 2 to 4 panic in `score`, `new` and
/// `devices`.
struct FailsAt<const STAGE: usize>;

impl<const STAGE: usize> Backend for FailsAt<STAGE> {
    type Device = Scripted;
    const NAME: &'static str = "Failing";

    fn score(_: &'static Core) -> Result<u32> {
        match STAGE {
            0 => Ok(0),
            1 => Err(Error::failed("no driver")),
            2 => panic!("in score"),
            _ => Ok(9),
        }
    }

    fn new(_: &'static Core) -> Result<Self> {
        assert!(STAGE != 3, "in new");
        Ok(Self)
    }

    fn devices(&self) -> Result<Vec<Scripted>> {
        std::panic::panic_any(4)
    }
}

struct Messages(Mutex<String>);

impl log::Log for Messages {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        *self.0.lock().unwrap() += &format!("{}\n", record.args());
    }

    fn flush(&self) {}
}

#[test]
fn a_failed_start_gives_zero_or_null_and_says_why() {
    static MESSAGES: Messages = Messages(Mutex::new(String::new()));
    in_child(&["start-up"], |_| {
        Application::new(Release("1.0.0"));
        log::set_logger(&MESSAGES).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        for (backend, score, message) in [
            (entry_points::<FailsAt<0>>(), 0, "Failing: scores 0: it does not support this machine"),
            (entry_points::<FailsAt<1>>(), 0, "Failing: scores 0: no driver"),
            (entry_points::<FailsAt<2>>(), 0, "Failing: ggml_backend_score failed: the plugin panicked: in score"),
            (entry_points::<FailsAt<3>>(), 9, "Failing: ggml_backend_init failed: the plugin panicked: in new"),
            (entry_points::<FailsAt<4>>(), 9, "Failing: ggml_backend_init failed: the plugin panicked: (no message)"),
        ] {
            assert_eq!(unsafe { (backend.score().unwrap()(), backend.init()()) }, (score, null_mut()));
            let logged = std::mem::take(&mut *MESSAGES.0.lock().unwrap());
            assert!(logged.contains(message), "{logged}");
        }
        let working = entry_points::<Scripted>().init();
        assert!(unsafe { !working().is_null() && working() == working() });
    });
}
