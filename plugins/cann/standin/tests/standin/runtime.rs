//! The rules of devices, memory, streams and events.

use crate::acl::*;
use crate::session::*;
use std::os::fd::AsRawFd;

const PAGE: usize = 2 << 20;
const ON_DEVICE_0: Properties = Properties([0, 0, 4, 0, 1, 0, 0, 0]);

/// Reads pinned memory directly, as a program would, so that no ACL call can run pending work or report a race.
fn peek(pinned: P) -> u8 {
    // SAFETY: every caller passes an address from `aclrtMallocHost` that has not been freed.
    unsafe { (pinned as *const u8).read_volatile() }
}

#[test]
fn calls_must_come_in_order() {
    let session = Session::uninitialized(&[]);
    ok(aclrtGetVersion(&mut 0, &mut 0, &mut 0));
    session.refused(aclrtSetDevice(0), 100001, "order");
    ok(aclInit(0));
    assert_eq!(aclInit(0), 100002);
    session.refused(aclrtMalloc(&mut 0, 1, 0), 107002, "current-device");
    session.refused(aclrtSetDevice(1), 107001, "argument");
    ok(aclrtSetDevice(0));
    ok(aclrtSetDevice(0));
    assert_eq!(count("redundant_set_device"), 1);
    let stream = made(aclrtCreateStream);
    ok(aclrtResetDevice(0));
    ok(aclrtSynchronizeStream(stream));
    session.refused(aclFinalize(), 107000, "order");
    ok(aclrtResetDevice(0));
    session.refused(aclrtDestroyStream(stream), 107000, "handle");
    ok(aclFinalize());
    session.refused(aclFinalize(), 100037, "order");
}

#[test]
fn the_current_device_belongs_to_a_thread_and_must_own_what_is_used() {
    let session = Session::start(&[("DEVICES", "2")]);
    let (context, stream, x) = (made(aclrtGetCurrentContext), made(aclrtCreateStream), blank(F32, &[1]));
    session.refused(on_another_thread(|| aclrtSynchronizeStream(stream)), 107002, "current-device");
    ok(aclrtSetDevice(1));
    assert_eq!(made(aclrtGetDevice), 1);
    session.refused(aclrtDestroyStream(stream), 107003, "current-device");
    session.refused(aclrtMemset(x.data, 4, 0, 4), 107003, "current-device");
    session.refused(Silu(x.id, x.id).queue(0), 361001, "current-device");
    ok(aclrtSetCurrentContext(context));
    ok(aclrtDestroyStream(stream));
}

#[test]
fn a_copy_between_devices_needs_access_from_both() {
    let session = Session::start(&[("DEVICES", "2")]);
    let source = tensor(F32, &[1], &[7.]);
    ok(aclrtSetDevice(1));
    let target = blank(F32, &[1]);
    ok(aclrtDeviceEnablePeerAccess(0, 0));
    session.refused(aclrtMemcpy(target.data, 4, source.data, 4, 3), 107000, "peer-access");
    assert_eq!(made(|out| aclrtDeviceCanAccessPeer(out, 1, 0)), 1);
    ok(aclrtSetDevice(0));
    ok(aclrtDeviceEnablePeerAccess(1, 0));
    ok(aclrtSetDevice(1));
    ok(aclrtMemcpy(target.data, 4, source.data, 4, 3));
    assert_eq!(target.values(), [7.]);
    ok(set("PEER", "Off"));
    assert_eq!((made(|out| aclrtDeviceCanAccessPeer(out, 1, 0)), aclrtDeviceEnablePeerAccess(0, 0)), (0, 207000));
}

#[test]
fn a_stream_cannot_wait_for_an_event_of_another_device() {
    let session = Session::start(&[("DEVICES", "2")]);
    let event = made(aclrtCreateEvent);
    ok(aclrtSetDevice(1));
    session.refused(aclrtStreamWaitEvent(0, event), 107003, "current-device");
}

#[test]
fn device_memory_is_junk_bounded_limited_and_unreadable() {
    let session = Session::start(&[("MEMORY", "1k")]);
    let (block, mut free, mut total) = (malloc(1000), 0, 0);
    assert_eq!(download(block, 1000), [0xff; 1000]);
    let (_reader, writer) = std::io::pipe().unwrap();
    // SAFETY: only the kernel reads the address, and `write` returns `EFAULT` for a bad one instead of crashing.
    assert_eq!(unsafe { libc::write(writer.as_raw_fd(), block as *const _, 1) }, -1);
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::EFAULT));
    ok(aclrtGetMemInfo(1, &mut free, &mut total));
    assert_eq!((free, total, aclrtMalloc(&mut 0, 25, 0)), (24, 1024, 207001));
    session.refused(aclrtMalloc(&mut 0, 0, 0), 107000, "argument");
    session.refused(aclrtMemset(block + 1, 1000, 0, 1000), 107000, "bounds");
    session.refused(aclrtMemset(block, 1, 0, 2), 107000, "bounds");
    session.refused(aclrtMemset(&raw mut free as P, 1, 0, 1), 107000, "bounds");
    ok(aclrtFree(block));
    session.refused(aclrtFree(block), 107000, "handle");
    session.refused(aclrtMemset(block, 1, 0, 1), 107000, "bounds");
}

#[test]
fn a_pinned_copy_waits_for_a_synchronize_and_a_pageable_one_blocks() {
    let session = Session::start(&[]);
    let (stream, block, pinned) = (made(aclrtCreateStream), malloc(1), made(|out| aclrtMallocHost(out, 1)));
    ok(aclrtMemsetAsync(block, 1, 5, 1, stream));
    ok(aclrtMemcpyAsync(pinned, 1, block, 1, 2, stream));
    assert_eq!(peek(pinned), 0xff);
    let mut pageable = 0u8;
    session.refused(aclrtMemcpy(&raw mut pageable as P, 1, block, 1, 2), 107000, "race");
    session.refused(aclrtMemcpyAsync(pinned, 1, block, 1, 1, stream), 107000, "argument");
    session.refused(aclrtFree(block), 107000, "free-before-synchronize");
    session.refused(aclrtFreeHost(pinned), 107000, "free-before-synchronize");
    session.refused(aclrtDestroyStream(stream), 107000, "free-before-synchronize");
    session.refused(aclrtResetDevice(0), 107000, "free-before-synchronize");
    assert_eq!(aclrtMemcpyAsync(pinned, 1, &raw mut pageable as P, 1, 0, stream), 207000);
    ok(aclrtMemcpyAsync(&raw mut pageable as P, 1, block, 1, 2, stream));
    assert_eq!((pageable, peek(pinned)), (5, 5));
    [aclrtFree(block), aclrtFreeHost(pinned), aclrtDestroyStream(stream)].into_iter().for_each(ok);
    assert_eq!(count("live_total"), 0);
}

#[test]
fn an_event_orders_streams_up_to_its_latest_record() {
    let session = Session::start(&[]);
    let (first, second, block) = (made(aclrtCreateStream), made(aclrtCreateStream), malloc(2));
    let (event, pinned) = (made(|out| aclrtCreateEventExWithFlag(out, 1)), made(|out| aclrtMallocHost(out, 1)));
    assert_eq!(made(|out| aclrtQueryEventStatus(event, out)), 1);
    ok(aclrtMemsetAsync(block, 1, 5, 1, first));
    ok(aclrtRecordEvent(event, first));
    session.refused(aclrtMemcpyAsync(pinned, 1, block, 1, 2, second), 107000, "race");
    ok(aclrtStreamWaitEvent(second, event));
    ok(aclrtMemsetAsync(block + 1, 1, 6, 1, first));
    ok(aclrtRecordEvent(event, first));
    ok(aclrtMemcpyAsync(pinned, 1, block, 1, 2, second));
    ok(aclrtSynchronizeStream(second));
    assert_eq!((peek(pinned), count("queued")), (5, 1));
    assert_eq!([(); 2].map(|()| made(|out| aclrtQueryEventStatus(event, out))), [0, 1]);
    ok(aclrtMemsetAsync(block, 1, 7, 1, first));
    ok(aclrtRecordEvent(event, first));
    ok(aclrtSynchronizeEvent(event));
    assert_eq!(download(block, 2), [7, 6]);
}

#[test]
fn events_need_their_flags_and_run_out() {
    let session = Session::start(&[("CHIP", "310P")]);
    let event = made(|out| aclrtCreateEventExWithFlag(out, 8));
    session.refused(aclrtStreamWaitEvent(0, event), 107000, "argument");
    session.refused(aclrtResetEvent(event, 0), 107000, "argument");
    ok(aclrtDestroyEvent(event));
    ok(aclrtResetEvent(made(|out| aclrtCreateEventWithFlag(out, 1)), 0));
    (1..1023).for_each(|_| ok(aclrtCreateEvent(&mut 0)));
    (0..1024).for_each(|_| ok(aclrtCreateStream(&mut 0)));
    assert_eq!((aclrtCreateEvent(&mut 0), aclrtCreateStream(&mut 0)), (207007, 207008));
}

#[test]
fn virtual_memory_joins_mappings_and_is_undone_in_order() {
    let session = Session::start(&[]);
    assert_eq!(made(|out| aclrtMemGetAllocationGranularity(&ON_DEVICE_0, 1, out)), PAGE);
    let base = made(|out| aclrtReserveMemAddress(out, 8 << 30, 0, 0, 1));
    let [low, high] = [(); 2].map(|()| made(|out| aclrtMallocPhysical(out, PAGE, &ON_DEVICE_0, 0)));
    session.refused(aclrtMallocPhysical(&mut 0, PAGE, &Properties([0, 0, 4, 1, 0, 0, 0, 0]), 0), 107000, "argument");
    session.refused(aclrtMapMem(base, 2 * PAGE, 0, low, 0), 107000, "argument");
    session.refused(aclrtMapMem(base + 64, PAGE, 0, low, 0), 107000, "alignment");
    ok(aclrtMapMem(base, PAGE, 0, low, 0));
    session.refused(aclrtMapMem(base, PAGE, 0, high, 0), 107000, "bounds");
    session.refused(aclrtMemset(base + PAGE - 1, 2, 9, 2), 107000, "bounds");
    ok(aclrtMapMem(base + PAGE, PAGE, 0, high, 0));
    ok(aclrtMemsetAsync(base + PAGE - 1, 2, 9, 2, 0));
    session.refused(aclrtUnmapMem(base), 107000, "free-before-synchronize");
    ok(aclrtSynchronizeDevice());
    session.refused(aclrtFreePhysical(low), 107000, "order");
    session.refused(aclrtReleaseMemAddress(base), 107000, "order");
    [aclrtUnmapMem(base), aclrtUnmapMem(base + PAGE), aclrtMapMem(base, PAGE, 0, high, 0)].into_iter().for_each(ok);
    assert_eq!(download(base, 2), [9, 0xff]);
    [aclrtUnmapMem(base), aclrtFreePhysical(low), aclrtFreePhysical(high), aclrtReleaseMemAddress(base)]
        .into_iter()
        .for_each(ok);
    assert_eq!((count("live_total"), count("device_bytes")), (0, 0));
    ok(set("VMM", "off"));
    assert_eq!(aclrtMemGetAllocationGranularity(&ON_DEVICE_0, 1, &mut 0), 207000);
}
