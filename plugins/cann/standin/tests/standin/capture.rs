//! Graph capture and replay.

use crate::acl::*;
use crate::session::*;

const GLOBAL: i32 = 0;
const THREAD_LOCAL: i32 = 1;
const RELAXED: i32 = 2;

#[test]
fn a_graph_runs_only_when_executed_and_holds_its_memory() {
    let session = Session::start(&[]);
    let (stream, x) = (made(aclrtCreateStream), tensor(F32, &[1], &[1.]));
    ok(aclmdlRICaptureBegin(stream, GLOBAL));
    ok(InplaceMuls(x.id, scalar(3.)).queue(stream));
    ok(aclDestroyTensor(x.id));
    let graph = made(|out| aclmdlRICaptureEnd(stream, out));
    ok(aclrtSynchronizeStream(stream));
    assert_eq!(x.values(), [1.]);
    (0..2).for_each(|_| ok(aclmdlRIExecuteAsync(graph, stream)));
    session.refused(aclmdlRIDestroy(graph), 107000, "free-before-synchronize");
    ok(aclrtSynchronizeStream(stream));
    assert_eq!((x.values(), count("captures"), count("replays")), (vec![9.], 1, 2));
    session.refused(aclrtFree(x.data), 107000, "graph-lifetime");
    ok(aclmdlRIDestroy(graph));
    ok(aclrtFree(x.data));
}

#[test]
fn a_blocking_call_invalidates_the_capture() {
    let session = Session::start(&[]);
    let (stream, event, block, byte) = (made(aclrtCreateStream), made(aclrtCreateEvent), malloc(1), 0u8);
    let calls: [(&dyn Fn() -> i32, i32); 6] = [
        (&|| aclrtSynchronizeStream(stream), 107027),
        (&aclrtSynchronizeDevice, 107027),
        (&|| aclrtSynchronizeEvent(event), 107027),
        (&|| aclrtQueryEventStatus(event, &mut 0), 107027),
        (&|| aclrtMemcpy(block, 1, &raw const byte as P, 1, 1), 107030),
        (&|| aclrtMemcpyAsync(block, 1, &raw const byte as P, 1, 1, stream), 107041),
    ];
    let status = || made(|out| aclmdlRICaptureGetInfo(stream, out, &mut 0));
    for (call, code) in calls {
        ok(aclmdlRICaptureBegin(stream, GLOBAL));
        assert_eq!(status(), 1);
        session.refused(call(), code, "capture");
        assert_eq!((status(), aclmdlRICaptureEnd(stream, &mut 0), status()), (2, 507903, 0));
    }
}

#[test]
fn the_mode_decides_which_threads_may_fill_memory() {
    let session = Session::start(&[]);
    let (stream, block) = (made(aclrtCreateStream), malloc(1));
    let fill_elsewhere = |mut mode| {
        on_another_thread(|| {
            ok(aclrtSetDevice(0));
            ok(aclmdlRICaptureThreadExchangeMode(&mut mode));
            aclrtMemset(block, 1, 0, 1)
        })
    };
    ok(aclmdlRICaptureBegin(stream, GLOBAL));
    ok(fill_elsewhere(RELAXED));
    session.refused(fill_elsewhere(GLOBAL), 107030, "capture");
    assert_eq!(aclmdlRICaptureEnd(stream, &mut 0), 507903);
    ok(aclmdlRICaptureBegin(stream, THREAD_LOCAL));
    ok(fill_elsewhere(GLOBAL));
    ok(aclmdlRICaptureEnd(stream, &mut 0));
    ok(aclmdlRICaptureBegin(stream, RELAXED));
    ok(aclrtMemset(block, 1, 0, 1));
}

#[test]
fn begin_and_end_must_match() {
    let session = Session::start(&[]);
    let stream = made(aclrtCreateStream);
    let end_elsewhere = || on_another_thread(|| aclrtSetDevice(0) + aclmdlRICaptureEnd(stream, &mut 0));
    session.refused(aclmdlRICaptureBegin(0, GLOBAL), 107000, "capture");
    session.refused(aclmdlRICaptureEnd(stream, &mut 0), 107029, "capture");
    ok(aclmdlRICaptureBegin(stream, RELAXED));
    ok(end_elsewhere());
    ok(aclmdlRICaptureBegin(stream, GLOBAL));
    session.refused(aclmdlRICaptureBegin(stream, GLOBAL), 107027, "capture");
    session.refused(end_elsewhere(), 107038, "capture");
}
