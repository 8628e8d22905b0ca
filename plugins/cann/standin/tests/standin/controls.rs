//! The libraries' exports, the settings, failure injection and the report.

use crate::acl::*;
use crate::session::*;
use std::process::Command;

#[test]
fn each_library_gives_only_its_own_symbols() {
    let symbols = ["aclInit", "aclCreateTensor", "aclnnAdd", "aclnnMm", "aclnnRotaryPositionEmbedding"];
    for (file, own) in [
        ("lib64/libacl_rt.so", 0..1),
        ("lib64/libnnopbase.so", 1..2),
        ("lib64/libopapi_math.so", 2..3),
        ("lib64/libopapi_nn.so", 3..4),
        ("lib64/libopapi_transformer.so", 4..5),
        ("legacy/lib64/libascendcl.so", 0..1),
        ("legacy/lib64/libnnopbase.so", 1..2),
        ("legacy/lib64/libopapi.so", 2..5),
    ] {
        let library = open(file);
        // SAFETY: the test only checks that each symbol exists, and never calls or dereferences it.
        let found: Vec<_> = symbols.into_iter().filter(|&name| unsafe { library.get::<P>(name) }.is_ok()).collect();
        assert_eq!(found, symbols[own], "{file}");
    }
}

#[test]
fn the_nth_call_fails_once_or_from_then_on() {
    let _session = Session::start(&[]);
    let calls = |plan| {
        ok(set("FAIL", plan));
        [aclrtMalloc(&mut 0, 1, 0), aclrtSynchronizeDevice(), aclrtMalloc(&mut 0, 1, 0), aclrtMalloc(&mut 0, 1, 0)]
    };
    assert_eq!(calls("2"), [0, 507000, 0, 0]);
    assert_eq!(calls("2+"), [0, 507000, 207001, 207001]);
    assert_eq!(calls("aclrtMalloc:2"), [0, 0, 207001, 0]);
    ok(set("FAIL_CODE", "507899"));
    assert_eq!(calls("aclrtmalloc:2+"), [0, 0, 507899, 507899]);
    assert_eq!((count("injected_failures"), count("calls/aclrtMalloc"), count("live/device_memory")), (7, 12, 7));
    assert_eq!(on_another_thread(|| text(aclGetRecentErrMsg())), "");
    assert_eq!([(); 2].map(|()| text(aclGetRecentErrMsg())), ["aclrtMalloc: injected failure", ""]);
}

#[test]
fn a_caller_that_cleans_up_leaks_nothing_when_every_call_fails() {
    let _session = Session::start(&[]);
    let (stream, x, factor, array) = (made(aclrtCreateStream), blank(F32, &[1]), scalar(2.), aclCreateIntArray(&1, 1));
    let prepared = InplaceMuls(x.id, factor);
    ok(aclrtMemsetAsync(x.data, 4, 0, 4, stream));
    ok(aclmdlRICaptureBegin(stream, 0));
    assert_eq!(count("live_total"), 6);
    ok(set("FAIL", "1+"));
    assert_eq!(scalar(1.), 0);
    let in_aclnn =
        [prepared.queue(stream), aclDestroyTensor(x.id), aclDestroyScalar(factor), aclDestroyIntArray(array)];
    let in_runtime = [
        aclmdlRICaptureEnd(stream, &mut 0),
        aclrtSynchronizeStream(stream),
        aclrtFree(x.data),
        aclrtDestroyStream(stream),
    ];
    assert_eq!((in_aclnn, in_runtime, count("live_total")), ([561000; 4], [507000; 4], 0));
}

#[test]
fn a_kernel_fault_shows_at_the_wait() {
    let _session = Session::start(&[("FAULT", "2")]);
    let x = tensor(F32, &[1], &[1.]);
    [2., 3., 5.].into_iter().for_each(|factor| ok(InplaceMuls(x.id, scalar(factor)).queue(0)));
    assert_eq!([(); 2].map(|()| aclrtSynchronizeStream(0)), [507015, 0]);
    assert_eq!(x.values(), [10.]);
}

#[test]
fn junk_settings_are_refused_by_name() {
    let _session = Session::uninitialized(&[("DEVICES", "0")]);
    ok(aclInit(0));
    assert_eq!(aclrtGetDeviceCount(&mut 0), 207004);
    for (name, value) in [("DEVICES", "17"), ("MEMORY", "much"), ("CHIP", "950"), ("FAIL", "0"), ("COLOUR", "red")] {
        assert_eq!(set(name, value), 100000);
        assert!(text(aclGetRecentErrMsg()).contains(name));
    }
}

#[test]
fn the_environment_sets_the_machine_and_the_report_is_written_at_exit() {
    if std::env::var_os("ACL_STANDIN_REPORT").is_some() {
        ok(aclInit(0));
        assert_eq!((made(aclrtGetDeviceCount), text(aclrtGetSocName()).as_str()), (2, "Ascend310P3"));
        assert_ne!(aclrtFree(0), 0);
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("the report.json");
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.arg("the_environment_sets_the_machine").env("ACL_STANDIN_REPORT", &path);
    child.envs([("ACL_STANDIN_DEVICES", "4"), ("ASCEND_RT_VISIBLE_DEVICES", "1,3"), ("ACL_STANDIN_CHIP", " 310p ")]);
    ggml_testkit::run(&mut child).success();
    let report: serde_json::Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    assert_eq!((&report["total_calls"], &report["violations"][0]["call"]), (&4.into(), &"aclrtFree".into()));
}
