//! ACL's virtual memory management (VMM): a reserved address range, into which physical memory is mapped on demand.

use super::sys::{self, Handle};
use super::{Address, Npu};
use ggml_plugin_sdk::{Error, Result};
use std::ptr::null_mut;

/// A reserved address range as large as the device's total memory. The owner must wait for queued work before it unmaps
/// memory or drops the range.
pub struct AddressRange {
    npu: &'static Npu,
    paging: &'static sys::Paging,
    start: Address,
    len: usize,
    granularity: usize,
    /// The address and physical memory handle of each mapping, oldest first.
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
    /// Reserves the range without mapping any memory. Fails if the device or the runtime does not support VMM.
    pub fn reserve(npu: &'static Npu) -> Result<Self> {
        let paging = npu.acl.paging.as_ref().ok_or_else(|| Error::failed("the runtime has no virtual memory"))?;
        let (mut granularity, mut start, option) = (0, null_mut(), sys::GRANULARITY_RECOMMENDED);
        // SAFETY: the properties are a temporary that outlives the call, and `granularity` is a local for the result.
        npu.blocking(|acl| unsafe {
            call!(acl, paging, aclrtMemGetAllocationGranularity(&mut properties(npu), option, &mut granularity))
        })?;
        let len = npu.memory()?.total.checked_next_multiple_of(granularity);
        let len = len.ok_or_else(|| Error::Failed(format!("the runtime gave a page size of {granularity}")))?;
        // SAFETY: `start` is a local for the result, and a null address hint lets the runtime choose the address.
        npu.blocking(|acl| unsafe { call!(acl, paging, aclrtReserveMemAddress(&mut start, len, 0, null_mut(), 0)) })?;
        Ok(Self { npu, paging, start: Address(start.expose_provenance()), len, granularity, mappings: Vec::new() })
    }

    pub fn start(&self) -> Address {
        self.start
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// The page size in bytes. The offset and length of every mapping must be multiples of it.
    pub fn granularity(&self) -> usize {
        self.granularity
    }

    /// Allocates `len` bytes of physical memory and maps them at `offset`.
    pub fn map(&mut self, offset: usize, len: usize) -> Result<()> {
        let (npu, paging, place, mut memory) = (self.npu, self.paging, self.start + offset, Handle::default());
        // SAFETY: the properties are a temporary that outlives the call, and `memory` is a local for the result.
        npu.blocking(|acl| unsafe { call!(acl, paging, aclrtMallocPhysical(&mut memory, len, &properties(npu), 0)) })?;
        // SAFETY: `memory` was just allocated with exactly `len` bytes, and is not mapped anywhere else.
        npu.blocking(|acl| unsafe { call!(acl, paging, aclrtMapMem(place.as_ptr(), len, 0, memory, 0)) })
            .inspect_err(|_| self.free(memory))?;
        self.mappings.push((place, memory));
        Ok(())
    }

    /// Unmaps the most recent mapping and frees its physical memory.
    pub fn unmap_last(&mut self) {
        if let Some((place, memory)) = self.mappings.pop() {
            // SAFETY: `map` mapped this address, and popping the entry means that it is unmapped only once.
            self.npu.release(|acl| unsafe { call!(acl, self.paging, aclrtUnmapMem(place.as_ptr())) });
            self.free(memory);
        }
    }

    fn free(&self, memory: Handle) {
        // SAFETY: `memory` came from `aclrtMallocPhysical` in `map`. Each caller has unmapped it or failed to map it,
        // and does not use the handle again.
        self.npu.release(|acl| unsafe { call!(acl, self.paging, aclrtFreePhysical(memory)) });
    }
}

impl Drop for AddressRange {
    fn drop(&mut self) {
        while !self.mappings.is_empty() {
            self.unmap_last();
        }
        // SAFETY: `start` came from `aclrtReserveMemAddress`, and the loop above removed every mapping.
        self.npu.release(|acl| unsafe { call!(acl, self.paging, aclrtReleaseMemAddress(self.start.as_ptr())) });
    }
}
