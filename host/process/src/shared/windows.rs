//! Shared memory on Windows: an unnamed section, whose handle is duplicated into the child.

use crate::{Channel, Process};
use std::io::{self, Read};
use std::os::windows::io::{AsRawHandle, FromRawHandle, HandleOrNull, OwnedHandle};
use std::ptr::{NonNull, null};
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;
use windows_sys::Win32::System::Memory::{
    CreateFileMappingW, FILE_MAP_WRITE, MEMORY_MAPPED_VIEW_ADDRESS, MapViewOfFile, PAGE_READWRITE, UnmapViewOfFile,
};

/// Zeroed memory that a parent and its child have both mapped. The other process can write it at any time, so it is
/// only given out as a pointer.
pub struct SharedMemory {
    memory: NonNull<[u8]>,
    /// Until it is sent.
    section: Option<OwnedHandle>,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for SharedMemory {}
// SAFETY: a shared reference gives out only a raw pointer.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Creates memory for [`send`](Self::send).
    pub fn new(len: usize) -> io::Result<Self> {
        let (high, low) = ((len as u64 >> 32) as u32, len as u32);
        // SAFETY: the section has no name and no file, and the handle that is returned is NULL or new and ours.
        let section = unsafe {
            let handle = CreateFileMappingW(INVALID_HANDLE_VALUE, null(), PAGE_READWRITE, high, low, null());
            OwnedHandle::try_from(HandleOrNull::from_raw_handle(handle)).map_err(|_| io::Error::last_os_error())?
        };
        Ok(Self { memory: map(&section, len)?, section: Some(section) })
    }

    /// Hands new memory to the child, which must call [`receive`](Self::receive) at this point of the channel.
    pub fn send(&mut self, child: &mut Process) {
        if let Some(section) = self.section.take() {
            child.send_handle(section);
        }
    }

    /// In the child: maps the memory that the parent has sent, which must hold `len` bytes.
    pub fn receive(channel: &mut Channel, len: usize) -> io::Result<Self> {
        let mut value = [0; 8];
        channel.read_exact(&mut value)?;
        let handle = std::ptr::without_provenance_mut(u64::from_le_bytes(value) as usize);
        // SAFETY: at this point of the channel is a handle that the parent has duplicated into this process.
        let section = unsafe { OwnedHandle::from_raw_handle(handle) };
        Ok(Self { memory: map(&section, len)?, section: None })
    }

    /// The memory, which is aligned to a page and stays mapped until this value is dropped.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this value owns the view.
        unsafe { UnmapViewOfFile(MEMORY_MAPPED_VIEW_ADDRESS { Value: self.memory.as_ptr().cast() }) };
    }
}

fn map(section: &OwnedHandle, len: usize) -> io::Result<NonNull<[u8]>> {
    // SAFETY: the handle is open. The call fails if it is no section of at least `len` bytes.
    let view = unsafe { MapViewOfFile(section.as_raw_handle(), FILE_MAP_WRITE, 0, 0, len) };
    Ok(NonNull::slice_from_raw_parts(NonNull::new(view.Value.cast()).ok_or_else(io::Error::last_os_error)?, len))
}
