//! Shared memory on Linux: a sealed `memfd`, whose descriptor crosses the channel and is closed once it is mapped.

use crate::{Channel, Process};
use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::ptr::{NonNull, null_mut};

/// Zeroed memory that a parent and its child have both mapped. The other process can write it at any time, so it is
/// only given out as a pointer.
pub struct SharedMemory {
    memory: NonNull<[u8]>,
    /// Until it is sent.
    descriptor: Option<OwnedFd>,
}

// SAFETY: a mapping belongs to no thread.
unsafe impl Send for SharedMemory {}
// SAFETY: a shared reference gives out only a raw pointer.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    /// Creates memory for [`send`](Self::send). It takes up no space until it is touched.
    pub fn new(len: usize) -> io::Result<Self> {
        // SAFETY: the name is NUL-terminated, and a descriptor that `memfd_create` returns is new and ours.
        let file = unsafe {
            let flags = libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING;
            File::from_raw_fd(checked(libc::memfd_create(c"ggml-host-shared".as_ptr(), flags))?)
        };
        file.set_len(len as u64)?;
        // If the child could shrink the file, the parent would die of SIGBUS.
        // SAFETY: the descriptor is open, and this command takes an integer.
        checked(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_ADD_SEALS, libc::F_SEAL_SHRINK) })?;
        Ok(Self { memory: map(&file, len)?, descriptor: Some(file.into()) })
    }

    /// Hands new memory to the child, which must call [`receive`](Self::receive) at this point of the channel.
    pub fn send(&mut self, child: &mut Process) {
        if let Some(descriptor) = self.descriptor.take() {
            child.send_descriptor(&descriptor);
        }
    }

    /// In the child: maps the memory that the parent has sent, which must hold `len` bytes.
    pub fn receive(channel: &mut Channel, len: usize) -> io::Result<Self> {
        let file = File::from(receive_descriptor(channel)?);
        if file.metadata()?.len() < len as u64 {
            return Err(io::Error::other("the shared memory is shorter than announced"));
        }
        Ok(Self { memory: map(&file, len)?, descriptor: None })
    }

    /// The memory, which is aligned to a page and stays mapped until this value is dropped.
    pub fn memory(&self) -> NonNull<[u8]> {
        self.memory
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: this value owns the mapping.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), self.memory.len()) };
    }
}

fn checked(returned: c_int) -> io::Result<c_int> {
    if returned < 0 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

fn map(file: &File, len: usize) -> io::Result<NonNull<[u8]>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: without an address, `mmap` replaces no existing mapping.
    let start = unsafe { libc::mmap(null_mut(), len, access, libc::MAP_SHARED, file.as_raw_fd(), 0) };
    let start = NonNull::new(start).filter(|start| start.as_ptr() != libc::MAP_FAILED);
    Ok(NonNull::slice_from_raw_parts(start.ok_or_else(io::Error::last_os_error)?.cast(), len))
}

/// The ancillary data that carries one descriptor.
#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    descriptor: c_int,
}

const RIGHTS_LEN: usize = size_of::<libc::cmsghdr>() + size_of::<c_int>();

/// Runs `transfer` on a message of one byte with `descriptor` attached, and returns the descriptor that it then has.
fn with_message(descriptor: c_int, transfer: impl Fn(&mut libc::msghdr) -> isize) -> io::Result<c_int> {
    // SAFETY: both structs hold only integers and pointers, so all zeros is a valid value.
    let (mut message, mut rights): (libc::msghdr, Rights) = unsafe { std::mem::zeroed() };
    (rights.header.cmsg_level, rights.header.cmsg_type) = (libc::SOL_SOCKET, libc::SCM_RIGHTS);
    (rights.header.cmsg_len, rights.descriptor) = (RIGHTS_LEN as _, descriptor);
    let mut byte = 0_u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
    (message.msg_control, message.msg_controllen) = ((&raw mut rights).cast(), size_of::<Rights>() as _);
    while transfer(&mut message) < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    if message.msg_controllen == 0 || rights.header.cmsg_type != libc::SCM_RIGHTS || rights.descriptor < 0 {
        return Err(io::Error::other("no shared memory came over the channel"));
    }
    Ok(rights.descriptor)
}

pub(crate) fn send_descriptor(channel: &Channel, descriptor: &OwnedFd) -> io::Result<()> {
    // SAFETY: `with_message` passes a message whose buffers are valid during the call.
    let send = |message: &mut libc::msghdr| unsafe { libc::sendmsg(channel.as_raw_fd(), message, libc::MSG_NOSIGNAL) };
    with_message(descriptor.as_raw_fd(), send).map(drop)
}

fn receive_descriptor(channel: &Channel) -> io::Result<OwnedFd> {
    // SAFETY: `with_message` passes a message whose buffers are valid during the call. A descriptor that arrives is new
    // and ours.
    unsafe {
        let receive = |message: &mut libc::msghdr| libc::recvmsg(channel.as_raw_fd(), message, libc::MSG_CMSG_CLOEXEC);
        Ok(OwnedFd::from_raw_fd(with_message(-1, receive)?))
    }
}
