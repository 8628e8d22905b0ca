//! `aclrtMemcpy` and `aclrtMemset`, and their asynchronous forms.

use super::memory::Place;
use super::{Access, Task};
use crate::error::{Error, Result, code};
use crate::settings::Chip;
use crate::state::{Handle, State};

const DEFAULT_KIND: i32 = 4;

struct Transfer {
    task: Task,
    pageable: bool,
    /// The `aclrtMemcpyKind` that the addresses imply.
    kind: i32,
}

impl State {
    fn destination(&mut self, address: usize, capacity: usize, count: usize) -> Result<Place> {
        require!(count <= capacity, Bounds, "{count} bytes into a capacity of {capacity}");
        self.memory.locate(address, count)
    }

    fn plan_copy(&mut self, to: usize, capacity: usize, from: usize, count: usize) -> Result<Transfer> {
        let current = self.current_device()?;
        let (target, source) = (self.destination(to, capacity, count)?, self.memory.locate(from, count)?);
        match (source.device, target.device) {
            (Some(a), Some(b)) if a != b && (a == current || b == current) => {
                require!(self.settings.chip != Chip::Ascend310P, PeerAccess, "a 310P cannot copy between devices");
                for (device, peer) in [(a, b), (b, a)] {
                    let enabled = self.devices[device].peers.contains(&peer);
                    require!(enabled, PeerAccess, "device {device} has not enabled access to device {peer}");
                }
            }
            (Some(owner), _) | (_, Some(owner)) => self.require_current(owner, "the memory")?,
            (None, None) => {}
        }
        let run = Box::new(move || {
            // SAFETY: `locate` checked the bounds of memory that ACL allocated, and `require_unused` refuses to free it
            // while the task is pending. Pageable memory must be valid for `count` bytes by `aclrtMemcpy`'s contract,
            // and such a copy runs before the call returns.
            unsafe { std::ptr::copy(source.host_address as *const u8, target.host_address as *mut u8, count) };
            Ok(())
        });
        let accesses =
            vec![Access { range: to..to + count, writes: true }, Access { range: from..from + count, writes: false }];
        Ok(Transfer {
            task: Task { name: "copy", is_kernel: false, accesses, run },
            pageable: source.pageable || target.pageable,
            kind: 2 * i32::from(source.device.is_some()) + i32::from(target.device.is_some()),
        })
    }

    fn plan_fill(&mut self, to: usize, capacity: usize, value: i32, count: usize) -> Result<Task> {
        let current = self.current_device()?;
        let target = self.destination(to, capacity, count)?;
        require!(!target.pageable, Bounds, "{to:#x} is host memory that ACL did not allocate");
        self.require_current(target.device.unwrap_or(current), "the memory")?;
        let run = Box::new(move || {
            // SAFETY: `destination` checked that the range is within a live ACL allocation, and `require_unused`
            // refuses to free it while the task is pending.
            unsafe { std::ptr::write_bytes(target.host_address as *mut u8, value as u8, count) };
            Ok(())
        });
        Ok(Task { name: "fill", is_kernel: false, accesses: vec![Access { range: to..to + count, writes: true }], run })
    }

    fn run_blocking(&mut self, task: &Task) -> Result {
        self.forbid_blocking_transfer_in_capture()?;
        self.require_ordered(task, None)?;
        (task.run)()
    }
}

export! { "rt":
    fn aclrtMemcpy(to: usize, capacity: usize, from: usize, count: usize, _kind: i32) = attempt(|state| {
        let transfer = state.plan_copy(to, capacity, from, count)?;
        state.run_blocking(&transfer.task)
    });

    fn aclrtMemcpyAsync(
        to: usize, capacity: usize, from: usize, count: usize, kind: i32, stream: Handle
    ) = attempt(|state| {
        let stream = state.own_stream(stream)?;
        let transfer = state.plan_copy(to, capacity, from, count)?;
        require!(
            kind == transfer.kind || kind == DEFAULT_KIND, Argument, "kind {kind} for a copy of kind {}", transfer.kind
        );
        if transfer.kind == 0 {
            return Err(Error::blameless(code::NOT_SUPPORTED, "a queued copy from host to host"));
        }
        if !transfer.pageable {
            return state.submit(stream, transfer.task);
        }
        state.forbid_pageable_copy_in_capture(stream)?;
        state.submit(stream, transfer.task)?;
        state.finish_stream(stream)
    });

    fn aclrtMemset(to: usize, capacity: usize, value: i32, count: usize) = attempt(|state| {
        let task = state.plan_fill(to, capacity, value, count)?;
        state.run_blocking(&task)
    });

    fn aclrtMemsetAsync(to: usize, capacity: usize, value: i32, count: usize, stream: Handle) = attempt(|state| {
        let stream = state.own_stream(stream)?;
        let task = state.plan_fill(to, capacity, value, count)?;
        state.submit(stream, task)
    });
}
