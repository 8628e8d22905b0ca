//! Virtual memory: a reserved range of addresses, backed from its start as far as is needed.

use super::sys::{self, Handle};
use super::{Address, Npu};
use ggml_plugin_sdk::{Error, Result};
use std::ptr::null_mut;

/// Addresses for all of a device's memory. Its owner waits for queued work before it unmaps or drops.
pub struct AddressRange {
    npu: &'static Npu,
    paging: &'static sys::Paging,
    start: Address,
    len: usize,
    granularity: usize,
    /// Each mapping's place and physical memory, in order.
    mappings: Vec<(Address, Handle)>,
}

fn properties(npu: &Npu) -> sys::PhysicalMemory {
    sys::PhysicalMemory {
        handle_type: sys::HANDLE_TYPE_NONE,
        allocation_type: sys::ALLOCATION_TYPE_PINNED,
        attribute: sys::HBM_MEM_HUGE,
        location_id: npu.id as u32,
        location_type: sys::LOCATION_DEVICE,
        reserved: 0,
    }
}

impl AddressRange {
    /// Fails where the device or the runtime has no virtual memory.
    pub fn reserve(npu: &'static Npu) -> Result<Self> {
        let paging = npu.acl.paging.as_ref().ok_or_else(|| Error::failed("the runtime has no virtual memory"))?;
        let (mut granularity, mut start, option) = (0, null_mut(), sys::GRANULARITY_RECOMMENDED);
        // SAFETY: it reads the properties and writes one number.
        npu.blocking(|acl| unsafe {
            call!(acl, paging, aclrtMemGetAllocationGranularity(&mut properties(npu), option, &mut granularity))
        })?;
        let len = npu.memory()?.total.checked_next_multiple_of(granularity);
        let len = len.ok_or_else(|| Error::Failed(format!("the runtime gave a page size of {granularity}")))?;
        // SAFETY: it writes one pointer.
        npu.blocking(|acl| unsafe { call!(acl, paging, aclrtReserveMemAddress(&mut start, len, 0, null_mut(), 0)) })?;
        Ok(Self { npu, paging, start: Address(start.expose_provenance()), len, granularity, mappings: Vec::new() })
    }

    pub fn start(&self) -> Address {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// What a mapping's offset and length are multiples of.
    pub fn granularity(&self) -> usize {
        self.granularity
    }

    /// Backs `len` bytes at `offset` with new memory.
    pub fn map(&mut self, offset: usize, len: usize) -> Result<()> {
        let (npu, paging, place, mut memory) = (self.npu, self.paging, self.start + offset, Handle::default());
        // SAFETY: it reads the properties and writes one handle.
        npu.blocking(|acl| unsafe { call!(acl, paging, aclrtMallocPhysical(&mut memory, len, &properties(npu), 0)) })?;
        // SAFETY: the memory is live and has this length.
        npu.blocking(|acl| unsafe { call!(acl, paging, aclrtMapMem(place.as_ptr(), len, 0, memory, 0)) })
            .inspect_err(|_| self.free(memory))?;
        self.mappings.push((place, memory));
        Ok(())
    }

    /// Undoes the latest [`map`](Self::map).
    pub fn unmap_last(&mut self) {
        if let Some((place, memory)) = self.mappings.pop() {
            // SAFETY: `map` mapped it.
            self.npu.release(|acl| unsafe { call!(acl, self.paging, aclrtUnmapMem(place.as_ptr())) });
            self.free(memory);
        }
    }

    fn free(&self, memory: Handle) {
        // SAFETY: `map` allocated it, and it is not mapped.
        self.npu.release(|acl| unsafe { call!(acl, self.paging, aclrtFreePhysical(memory)) });
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        while !self.mappings.is_empty() {
            self.unmap_last();
        }
        // SAFETY: `reserve` reserved it.
        self.npu.release(|acl| unsafe { call!(acl, self.paging, aclrtReleaseMemAddress(self.start.as_ptr())) });
    }
}
