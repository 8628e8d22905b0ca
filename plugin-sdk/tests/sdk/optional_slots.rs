//! Each optional slot works when declared, and is NULL when not.

use crate::application::{Application, Started};
use crate::scripted::{Script, Scripted};
use ggml_plugin_sdk::abi::procs::{self, Proc};
use ggml_plugin_sdk::abi::{Layout, sys::*};
use ggml_plugin_sdk::{Diagnostics, Type, default_thread_count, is_stream_of};
use ggml_testkit::in_each_layout;
use std::ffi::{CStr, c_void};
use std::ptr::{null, null_mut};

/// Counts the non-NULL words of an object in the range `slots`.
fn filled<T>(object: *const T, slots: std::ops::Range<usize>) -> usize {
    slots.filter(|&slot| unsafe { *object.cast::<usize>().add(slot) } != 0).count()
}

fn props(app: &Application, device: *mut ggml_backend_device) -> ggml_backend_dev_props {
    let mut props = ggml_backend_dev_props::default();
    unsafe { (app.api.ggml_backend_dev_get_props)(device, &mut props) };
    props
}

/// Calls a stream's `graph_optimize`, its last slot, as the scheduler does.
pub fn optimize(app: &Application, stream: *mut ggml_backend, graph: *mut ggml_cgraph) {
    let slot = app.core.layout().measurement().stream_slots;
    // An old core leaves garbage in place of the third argument, which a dangling pointer imitates.
    let params = if app.core.layout() < Layout::C { std::ptr::dangling_mut() } else { null_mut() };
    unsafe { (*stream.cast::<ggml_stream_graph_optimize_t>().add(slot)).unwrap()(stream, graph, params) }
}

#[test]
fn slots_left_out_are_null_and_the_cores_fallbacks_run() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let Started { reg, device, stream } = app.start(Scripted(Script { bare: true, ..Script::default() }.into()));
        let (a, b) = (app.tensor(Type::F32, &[3]), app.tensor(Type::F32, &[3]));
        let (buffer, measured) = (app.allocate(device), app.core.layout().measurement());
        assert_eq!(filled(device, 0..measured.device_slots), 9);
        assert_eq!(filled(stream, 1..1 + measured.stream_slots), 3);
        assert_eq!(filled((app.api.ggml_backend_dev_buffer_type)(device), 0..measured.buffer_type_slots), 3);
        assert_eq!(filled(buffer, 0..measured.buffer_slots), 6);
        assert!(procs::SET_N_THREADS.lookup(reg).is_none() && procs::EXTRA_BUFFER_TYPES.lookup(reg).is_none());
        assert!(procs::FEATURES.lookup(reg).is_none() && procs::SET_ABORT_CALLBACK.lookup(reg).is_none());
        let caps = props(&app, device).caps;
        assert!(!(caps.r#async || caps.events || caps.host_buffer || caps.buffer_from_host_ptr));

        (app.api.ggml_backend_tensor_set_async)(stream, a, [1.0f32, 2.0, 3.0].as_ptr().cast(), 0, 12);
        (app.api.ggml_backend_tensor_copy_async)(stream, stream, a, b);
        assert_eq!(app.get(b), [1.0, 2.0, 3.0]);
    });
}

#[test]
fn transfers_copies_events_and_plans_reach_the_backend() {
    in_each_layout(|release| unsafe {
        let (app, scripted) = (Application::new(release), Scripted::default());
        let Started { device, stream, .. } = app.start(scripted.clone());
        let second = (app.api.ggml_backend_dev_init)(device, null());
        let [a, b, c] = [(); 3].map(|()| app.tensor(Type::F32, &[3]));
        let sum = app.add(b, c);
        app.allocate(device);

        (app.api.ggml_backend_tensor_set_async)(stream, a, [1.0f32, 2.0].as_ptr().cast(), 4, 8);
        (app.api.ggml_backend_tensor_copy_async)(stream, second, a, b);
        (app.api.ggml_backend_tensor_copy)(a, c);
        let event = (app.api.ggml_backend_event_new)(device);
        (app.api.ggml_backend_event_record)(event, second);
        (app.api.ggml_backend_event_wait)(stream, event);
        let plan = (app.build.ggml_backend_graph_plan_create)(stream, app.graph(&[sum]));
        assert_eq!((app.build.ggml_backend_graph_plan_compute)(stream, plan), GGML_STATUS_SUCCESS);
        let mut result = [7.0f32; 3];
        (app.api.ggml_backend_tensor_get_async)(stream, sum, result.as_mut_ptr().cast(), 0, 12);
        (app.api.ggml_backend_synchronize)(stream);
        assert_eq!(result, [0.0, 2.0, 4.0]);

        (app.build.ggml_backend_graph_plan_free)(stream, plan);
        (app.api.ggml_backend_event_free)(event);
        for callback in
            ["set_tensor_async", "cpy_tensor_async", "cpy_tensor", "event_wait", "event_free", "graph_plan_free"]
        {
            assert_eq!(scripted.count(callback), 1, "{callback}");
        }
        assert_eq!(
            (scripted.count("set_tensor"), scripted.count("get_tensor"), scripted.count("init_tensor")),
            (0, 0, 4)
        );
    });
}

#[test]
fn a_read_that_misses_its_wait_is_marked_and_never_written_late() {
    in_each_layout(|release| unsafe {
        let app = Application::new(release);
        let Started { device, stream, .. } = app.start(Scripted::default());
        let tensor = app.tensor(Type::F32, &[1]);
        app.allocate(device);
        let (event, mut target) = ((app.api.ggml_backend_event_new)(device), [7u8; 4]);
        (app.api.ggml_backend_tensor_get_async)(stream, tensor, target.as_mut_ptr().cast(), 0, 4);
        (app.api.ggml_backend_event_record)(event, stream);
        (app.api.ggml_backend_event_synchronize)(event);
        assert_eq!(target, [0xFF; 4]);
        (app.api.ggml_backend_synchronize)(stream);
        assert_eq!(std::ptr::read_volatile(&target), [0xFF; 4]);
        assert_eq!(app.compute(stream, app.graph(&[])), GGML_STATUS_FAILED);
    });
}

#[test]
fn host_extra_and_imported_buffers_work() {
    in_each_layout(|release| unsafe {
        let (app, scripted) = (Application::new(release), Scripted::default());
        let Started { reg, device, stream } = app.start(scripted.clone());
        let pinned = (app.api.ggml_backend_dev_host_buffer_type)(device);
        assert!(
            (app.api.ggml_backend_buft_is_host)(pinned) && !(app.api.ggml_backend_dev_supports_buft)(device, pinned)
        );
        assert!((app.api.ggml_backend_buft_alloc_buffer)(pinned, 4097).is_null());
        let tensor = app.tensor(Type::F32, &[2]);
        (app.api.ggml_backend_alloc_ctx_tensors_from_buft)(app.context, pinned);
        (app.api.ggml_backend_tensor_set_async)(stream, tensor, [1.0f32, 2.0].as_ptr().cast(), 0, 8);
        assert_eq!((*(*tensor).data.cast::<[f32; 2]>(), scripted.count("set_tensor_async")), ([1.0, 2.0], 0));

        let extras = procs::EXTRA_BUFFER_TYPES.lookup(reg).unwrap()(device);
        assert!((app.api.ggml_backend_dev_supports_buft)(device, *extras) && (*extras.add(1)).is_null());
        assert_eq!((app.api.ggml_backend_buft_get_max_size)(*extras), 1 << 20);
        let uses = procs::BUFFER_TYPE_USES.lookup(reg).unwrap()(*extras);
        assert_eq!(
            (CStr::from_ptr((*uses).op), (*uses).weight_type, (*uses.add(1)).op),
            (c"MUL_MAT", Type::Q4_0.0, null())
        );

        let mut mapped = [5.0f32, 6.0, 8.0];
        let imported = app.tensor(Type::F32, &[2]);
        (*imported).buffer =
            (app.api.ggml_backend_dev_buffer_from_host_ptr)(device, mapped.as_mut_ptr().cast(), 12, 12);
        (*imported).data = mapped.as_mut_ptr().add(1).cast();
        assert_eq!(app.get(imported), [6.0, 8.0]);
    });
}

#[test]
fn a_new_order_is_taken_only_if_sources_stay_first() {
    in_each_layout(|release| unsafe {
        let (app, scripted) = (Application::new(release), Scripted::default());
        let stream = app.start(scripted.clone()).stream;
        let leaf = app.tensor(Type::F32, &[1]);
        let (first, second) = (app.add(leaf, leaf), app.add(leaf, leaf));
        let (independent, chained) = (app.graph(&[first, second]), app.graph(&[app.add(first, leaf)]));
        optimize(&app, stream, independent);
        optimize(&app, stream, chained);
        assert_eq!(((app.api.ggml_graph_node)(independent, 0), (app.api.ggml_graph_node)(chained, 0)), (second, first));
        assert_eq!((scripted.count("reordered"), scripted.count("order refused")), (1, 1));
    });
}

#[test]
fn properties_and_functions_by_name_are_served() {
    extern "C" fn always(_: *mut c_void) -> bool {
        true
    }
    in_each_layout(|release| unsafe {
        let (app, scripted) = (Application::new(release), Scripted::default());
        let Started { reg, device, stream } = app.start(scripted.clone());
        let found = props(&app, device);
        let texts = [found.name, found.description, found.device_id].map(|text| CStr::from_ptr(text).to_str().unwrap());
        assert_eq!((texts, found.memory_total), (["Scripted0", "nul\u{fffd}inside", "0000:01:00.0"], 5));
        assert!(found.caps.r#async && found.caps.events && found.caps.host_buffer && found.caps.buffer_from_host_ptr);
        procs::SET_REGISTERED_SECOND.lookup(reg).unwrap()(device, true);
        assert_eq!(CStr::from_ptr((app.api.ggml_backend_name)(stream)), c"Scripted0-second");
        assert!(is_stream_of::<Scripted>(stream));

        let features = procs::FEATURES.lookup(reg).unwrap()(reg);
        assert_eq!((CStr::from_ptr((*features).name), (*features.add(1)).name), (c"SCRIPTED", null()));
        assert_eq!(Proc::<extern "C" fn() -> i32>::new(c"answer").lookup(reg).unwrap()(), 42);

        let cpumask = std::array::from_fn(|cpu| cpu == 3);
        let mut params =
            ggml_threadpool_params { cpumask, n_threads: 5, prio: 0, poll: 50, strict_cpu: true, paused: false };
        let pool = procs::THREADPOOL_NEW.lookup(reg).unwrap()(&mut params);
        for _ in 0..2 {
            procs::SET_N_THREADS.lookup(reg).unwrap()(stream, -1);
            procs::SET_THREADPOOL.lookup(reg).unwrap()(stream, pool);
        }
        procs::THREADPOOL_FREE.lookup(reg).unwrap()(pool);
        procs::SET_THREADPOOL.lookup(reg).unwrap()(stream, pool);
        // A count below 1 means the default count, or all of the pool's threads once there is a pool.
        let default = format!("{} threads", default_thread_count());
        let calls = [default.as_str(), "pool on Some([3])", "5 threads", "pool on None"];
        assert_eq!(calls.map(|call| scripted.count(call)), [1; 4]);

        let leaf = app.tensor(Type::F32, &[1]);
        let graph = app.graph(&[app.add(leaf, leaf)]);
        app.allocate(device);
        assert_eq!(app.compute(stream, graph), GGML_STATUS_SUCCESS);
        procs::SET_ABORT_CALLBACK.lookup(reg).unwrap()(stream, Some(always), null_mut());
        assert_eq!(app.compute(stream, graph), GGML_STATUS_ABORTED);

        let diagnostics = Diagnostics::read(reg).unwrap().unwrap();
        assert_eq!((diagnostics.counter("graphs"), &diagnostics.last_error), (Some(2), &None));
        assert_eq!(diagnostics.layout, app.core.layout().to_string());
    });
}
