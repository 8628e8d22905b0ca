//! Device memory and pinned host memory, and the translation of device addresses to the host pages that back them.

use crate::error::{Error, Result, Rule, code};
use crate::gate::{Out, give};
use crate::state::{Handle, State, Table};
use std::collections::BTreeMap;
use std::ops::Range;

/// The byte that fills uninitialized memory. It reads as NaN in every float type, and as an out-of-range index.
pub const JUNK: u8 = 0xff;
pub const PAGE: usize = 2 << 20;
/// Device addresses lie outside any process's address space, so dereferencing one on the host faults.
const DEVICE_ADDRESSES: Range<usize> = 0x00a0 << 48..0x00b0 << 48;

pub fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

/// An anonymous host mapping. Its pages use no physical memory until they are touched.
pub struct Pages {
    start: usize,
    size: usize,
}

impl Pages {
    pub fn new(size: usize) -> Result<Self> {
        require!(size > 0, Argument, "the size is 0");
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: without `MAP_FIXED`, the kernel picks unused addresses, so no existing memory is affected.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), size, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(Error::blameless(code::OUT_OF_MEMORY, format!("the host cannot back {size} bytes")));
        }
        Ok(Self { start: start as usize, size })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: `new` mapped `size` zeroed, writable bytes, which stay mapped until `drop`. Tasks also access them,
        // but only under the state lock, which the holder of `&mut self` has.
        unsafe { std::slice::from_raw_parts_mut(self.start as *mut u8, self.size) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `new` mapped exactly this range, and only this drop unmaps it.
        unsafe { libc::munmap(self.start as *mut _, self.size) };
    }
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    Device,
    Pinned,
    Reservation,
}

pub struct Block {
    pub kind: Kind,
    pub size: usize,
    /// The owning device. `None` for pinned memory, and for a reservation before its first mapping.
    pub device: Option<usize>,
    pub pages: Pages,
    /// For a reservation, maps the start address of each mapping to its end address and physical memory handle.
    pub mappings: BTreeMap<usize, (usize, Handle)>,
}

pub struct Physical {
    pub device: usize,
    pub size: usize,
    pub mapped: bool,
    /// The contents when the memory was last unmapped, which the next mapping restores.
    pub contents: Option<Vec<u8>>,
}

/// The location of an address range, as [`Memory::locate`] returns it.
pub struct Place {
    pub device: Option<usize>,
    /// Whether this is ordinary host memory that ACL did not allocate, whose bounds cannot be checked.
    pub pageable: bool,
    pub host_address: usize,
    pub starts_allocation: bool,
}

#[derive(Default)]
pub struct Memory {
    pub blocks: BTreeMap<usize, Block>,
    pub physical: Table<Physical>,
    addresses_used: usize,
}

impl Memory {
    pub fn add(&mut self, kind: Kind, size: usize, device: Option<usize>) -> Result<usize> {
        let mut pages = Pages::new(size)?;
        if kind != Kind::Reservation {
            pages.bytes().fill(JUNK);
        }
        let start = if kind == Kind::Pinned { pages.start } else { DEVICE_ADDRESSES.start + self.addresses_used };
        self.addresses_used += size.next_multiple_of(PAGE) + PAGE;
        self.blocks.insert(start, Block { kind, size, device, pages, mappings: BTreeMap::new() });
        Ok(start)
    }

    pub fn containing(&mut self, address: usize) -> Option<(usize, &mut Block)> {
        let (&start, block) = self.blocks.range_mut(..=address).next_back()?;
        (address - start < block.size).then_some((start, block))
    }

    pub fn starting_at(&self, address: usize, kind: Kind) -> Result<&Block> {
        let unknown = || Rule::Handle.broken(format!("{address:#x} is not the start of a live {kind:?} block"));
        self.blocks.get(&address).filter(|block| block.kind == kind).ok_or_else(unknown)
    }

    pub fn locate(&mut self, address: usize, size: usize) -> Result<Place> {
        require!(address != 0, Argument, "an address is null");
        let Some((start, block)) = self.containing(address) else {
            require!(!DEVICE_ADDRESSES.contains(&address), Bounds, "{address:#x} is in no live device allocation");
            return Ok(Place { device: None, pageable: true, host_address: address, starts_allocation: false });
        };
        let offset = address - start;
        require!(
            size <= block.size - offset,
            Bounds,
            "{size} bytes at offset {offset} leave a block of {}",
            block.size
        );
        let mut checked = address;
        while block.kind == Kind::Reservation && checked < address + size {
            let end = block.mappings.range(..=checked).next_back().map_or(0, |(_, &(end, _))| end);
            require!(end > checked, Bounds, "{checked:#x} is reserved but not mapped");
            checked = end;
        }
        Ok(Place {
            device: block.device,
            pageable: false,
            host_address: block.pages.start + offset,
            starts_allocation: offset == 0 && block.kind == Kind::Device,
        })
    }

    pub fn live(&self) -> [(&'static str, usize); 5] {
        let count = |kind| self.blocks.values().filter(|block| block.kind == kind).count();
        [
            ("device_memory", count(Kind::Device)),
            ("host_memory", count(Kind::Pinned)),
            ("reservations", count(Kind::Reservation)),
            ("physical_memory", self.physical.0.len()),
            ("mappings", self.blocks.values().map(|block| block.mappings.len()).sum()),
        ]
    }
}

impl State {
    pub fn require_room(&self, device: usize, size: usize) -> Result {
        let free = self.settings.memory.saturating_sub(self.devices[device].used);
        if size > free {
            return Err(Error::blameless(
                code::OUT_OF_MEMORY,
                format!("{size} bytes wanted, {free} free on device {device}"),
            ));
        }
        Ok(())
    }

    /// Refuses to free `range` while a queued or captured task uses it. Tasks hold raw host addresses, so the soundness
    /// of running them depends on this check.
    pub fn require_unused(&self, range: &Range<usize>) -> Result {
        let mut queued = self.streams.0.values().flat_map(|stream| &stream.queue);
        if let Some(entry) = queued.find(|entry| entry.task.touches(range)) {
            return Err(Rule::FreeBeforeSynchronize.broken(format!("a queued {} uses the memory", entry.task.name)));
        }
        if let Some(task) = self.captured_tasks().find(|task| task.touches(range)) {
            return Err(Rule::GraphLifetime.broken(format!("{} in a graph uses the memory", task.name)));
        }
        Ok(())
    }

    fn free(&mut self, address: usize, kind: Kind) -> Result {
        let &Block { size, device, .. } = self.memory.starting_at(address, kind)?;
        self.require_unused(&(address..address + size))?;
        self.memory.blocks.remove(&address);
        if let Some(device) = device {
            self.devices[device].used -= size;
        }
        Ok(())
    }
}

export! { "rt":
    fn aclrtMalloc(out: Out<usize>, size: usize, policy: i32) = attempt(|state| give(out, || {
        let device = state.current_device()?;
        require!((0..=2).contains(&policy), Argument, "unknown allocation policy {policy}");
        state.require_room(device, size)?;
        let address = state.memory.add(Kind::Device, size, Some(device))?;
        state.devices[device].used += size;
        Ok(address)
    }));

    fn aclrtMallocHost(out: Out<usize>, size: usize) = attempt(|state| give(out, || {
        state.current_device()?;
        // New memory is filled with junk, so a request beyond the test machine's RAM would get the process killed.
        if size > 16 << 30 {
            return Err(Error::blameless(code::OUT_OF_MEMORY, format!("{size} bytes cannot be pinned")));
        }
        state.memory.add(Kind::Pinned, size, None)
    }));

    fn aclrtFree(address: usize) = always(|state| state.free(address, Kind::Device));

    fn aclrtFreeHost(address: usize) = always(|state| state.free(address, Kind::Pinned));
}
