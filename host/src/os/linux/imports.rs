//! Redirecting a loaded ELF module's calls to another module, by changing entries of its global offset table.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io;
use std::ops::Range;
use std::ptr::{with_exposed_provenance, with_exposed_provenance_mut};

const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_PLTREL: usize = 20;
const DT_JMPREL: usize = 23;

/// `Elf64_Rela`
#[repr(C)]
struct Relocation {
    offset: u64,
    info: u64,
    addend: i64,
}

/// Where a loaded module lies in memory.
#[derive(Default)]
pub struct Imports {
    base: usize,
    dynamic_section: usize,
    /// What the dynamic linker made read-only after it had relocated the module.
    protected: Range<usize>,
}

/// A changed entry. Dropping it puts the original back.
pub struct Redirection {
    entry: usize,
    original: usize,
    is_protected: bool,
}

/// Calls `visit` with each loaded module until it returns true. It must not open modules: the linker is locked.
fn find_module(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) -> bool {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

    unsafe extern "C" fn forward(info: *mut libc::dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: the linker passes a valid record, and `visit` is the closure below.
        unsafe { (*visit.cast::<Visit>())(&*info).into() }
    }

    let mut visit: Visit = &mut visit;
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut visit).cast()) != 0 }
}

/// A count that rises whenever the process loads a module. It is cheap to ask for.
pub fn modules_loaded_so_far() -> u64 {
    let mut count = 0;
    find_module(|info| {
        count = info.dlpi_adds;
        true
    });
    count
}

impl Imports {
    /// Those of the module that holds an address.
    pub fn of(address: usize) -> Option<Self> {
        let mut imports = Self::default();
        let is_found = find_module(|info| {
            // SAFETY: the linker gives the headers' address and count.
            let headers = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            let base = info.dlpi_addr as usize;
            let segments = |kind| {
                let of_kind = headers.iter().filter(move |header| header.p_type == kind);
                of_kind.map(|header| base + header.p_vaddr as usize..base + (header.p_vaddr + header.p_memsz) as usize)
            };
            let first = |kind| segments(kind).next().unwrap_or_default();
            imports =
                Self { base, dynamic_section: first(libc::PT_DYNAMIC).start, protected: first(libc::PT_GNU_RELRO) };
            segments(libc::PT_LOAD).any(|segment| segment.contains(&address))
        });
        (is_found && imports.dynamic_section != 0).then_some(imports)
    }

    /// Makes the module call `replacement` wherever it imports `name`.
    ///
    /// # Safety
    /// The module stays loaded, `replacement` can stand in for the function on any thread, and nothing else redirects
    /// the module's imports meanwhile.
    pub unsafe fn redirect(&self, name: &CStr, replacement: *const ()) -> io::Result<Vec<Redirection>> {
        // The linker protects only whole pages.
        let protected = page_of(self.protected.start)..page_of(self.protected.end);
        let redirect = |entry: usize| {
            let is_protected = protected.contains(&entry);
            // SAFETY: an entry of a loaded module, and the caller vouches for the replacement.
            let original = unsafe { replace(entry, replacement.expose_provenance(), is_protected) }?;
            Ok(Redirection { entry, original, is_protected })
        };
        // SAFETY: the module is loaded.
        unsafe { self.entries_of(name) }?.into_iter().map(redirect).collect()
    }

    /// # Safety
    /// The module is loaded.
    unsafe fn entries_of(&self, name: &CStr) -> io::Result<Vec<usize>> {
        // SAFETY: the linker has used these very tables. The dynamic section ends with a tag of 0.
        unsafe {
            let pairs = (0..).map(|index| *with_exposed_provenance::<[usize; 2]>(self.dynamic_section).add(index));
            let value = |tag| pairs.clone().take_while(|pair| pair[0] != 0).find(|pair| pair[0] == tag).map(|it| it[1]);
            // glibc makes these addresses absolute on most architectures, and other linkers do not.
            let address =
                |tag| value(tag).map(|address| if address < self.base { self.base + address } else { address });
            let has_addends = size_of::<usize>() == 8 && value(DT_PLTREL).is_none_or(|kind| kind == DT_RELA);
            let (Some(symbols), Some(names), true) = (address(DT_SYMTAB), address(DT_STRTAB), has_addends) else {
                return Err(io::Error::other("its relocations are of an unknown kind"));
            };
            let relocations = |(table, bytes)| {
                let count = value(bytes)? / size_of::<Relocation>();
                Some(std::slice::from_raw_parts(with_exposed_provenance::<Relocation>(address(table)?), count))
            };
            let is_wanted = |relocation: &&Relocation| {
                let symbol = with_exposed_provenance::<libc::Elf64_Sym>(symbols).add((relocation.info >> 32) as usize);
                let its_name = with_exposed_provenance::<c_char>(names + (*symbol).st_name as usize);
                relocation.addend == 0 && CStr::from_ptr(its_name) == name
            };
            let all = [(DT_JMPREL, DT_PLTRELSZ), (DT_RELA, DT_RELASZ)].into_iter().filter_map(relocations).flatten();
            let mut entries = Vec::from_iter(all.filter(is_wanted).map(|it| self.base + it.offset as usize));
            // One table may include the other.
            entries.sort_unstable();
            entries.dedup();
            Ok(entries)
        }
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        // SAFETY: the entry that `redirect` changed, in a module that its caller keeps loaded.
        let _ = unsafe { replace(self.entry, self.original, self.is_protected) };
    }
}

fn page_of(address: usize) -> usize {
    // SAFETY: it only reads the auxiliary vector.
    address - address % unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize
}

/// Gives the value that the entry had.
///
/// # Safety
/// `entry` is an entry of a loaded module's global offset table, and `value` is a function that fits it.
unsafe fn replace(entry: usize, value: usize, is_protected: bool) -> io::Result<usize> {
    use std::sync::atomic::{AtomicUsize, Ordering};

    // SAFETY: the page holds only data, and it stays readable for the threads that call through it.
    unsafe {
        let protect = |rights| libc::mprotect(with_exposed_provenance_mut(page_of(entry)), 1, rights) == 0;
        if is_protected && !protect(libc::PROT_READ | libc::PROT_WRITE) {
            return Err(io::Error::last_os_error());
        }
        let original = AtomicUsize::from_ptr(with_exposed_provenance_mut(entry)).swap(value, Ordering::SeqCst);
        if is_protected {
            protect(libc::PROT_READ);
        }
        Ok(original)
    }
}
