//! Redirects the functions that a loaded ELF module imports, by patching its global offset table (GOT).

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

/// The addresses needed to find and patch a loaded module's GOT entries.
#[derive(Default)]
pub struct Imports {
    base: usize,
    dynamic_section: usize,
    /// The RELRO segment, which the dynamic linker made read-only after relocating the module.
    protected: Range<usize>,
}

/// A patched GOT entry. Dropping it restores the original function.
pub struct Redirection {
    entry: usize,
    original: usize,
    is_protected: bool,
}

/// Calls `visit` for each loaded module until it returns true, and returns whether it did. `visit` must not load
/// libraries, because `dl_iterate_phdr` holds the dynamic linker's lock.
fn find_module(mut visit: impl FnMut(&libc::dl_phdr_info) -> bool) -> bool {
    type Visit<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info) -> bool;

    /// # Safety
    /// `info` must be valid, and `visit` must point to a `Visit` that nothing else uses during the call.
    unsafe extern "C" fn forward(info: *mut libc::dl_phdr_info, _size: usize, visit: *mut c_void) -> c_int {
        // SAFETY: `dl_iterate_phdr` passes a valid record, and passes back the pointer to `visit` given below.
        unsafe { (*visit.cast::<Visit>())(&*info).into() }
    }

    let mut visit: Visit = &mut visit;
    // SAFETY: the data pointer refers to a `Visit`, as `forward` requires, and `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(forward), (&raw mut visit).cast()) != 0 }
}

/// A counter that increases whenever the process loads a module. Reading it is cheap.
pub fn modules_loaded_so_far() -> u64 {
    let mut count = 0;
    find_module(|info| {
        count = info.dlpi_adds;
        true
    });
    count
}

impl Imports {
    /// The imports of the module that contains `address`. `None` if there is no such module or it has no dynamic
    /// section.
    pub fn of(address: usize) -> Option<Self> {
        let mut imports = Self::default();
        let is_found = find_module(|info| {
            // SAFETY: `dlpi_phdr` points to `dlpi_phnum` program headers, which stay mapped during the callback.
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

    /// Makes the module call `replacement` instead of the imported function `name`, until the result is dropped.
    ///
    /// # Safety
    /// Until every returned `Redirection` is dropped:
    ///
    /// - The module must stay loaded.
    /// - `replacement` must be safe to call in place of the original function, from any thread.
    /// - Nothing else may redirect the module's imports.
    pub unsafe fn redirect(&self, name: &CStr, replacement: *const ()) -> io::Result<Vec<Redirection>> {
        // The dynamic linker rounds both ends of the RELRO segment down to a page boundary.
        let protected = page_of(self.protected.start)..page_of(self.protected.end);
        let redirect = |entry: usize| {
            let is_protected = protected.contains(&entry);
            // SAFETY: `entries_of` found `entry` in this module's relocations for `name`. The caller guarantees that
            // the module is loaded and that `replacement` can replace that function.
            let original = unsafe { replace(entry, replacement.expose_provenance(), is_protected) }?;
            Ok(Redirection { entry, original, is_protected })
        };
        // SAFETY: the caller guarantees that the module stays loaded.
        unsafe { self.entries_of(name) }?.into_iter().map(redirect).collect()
    }

    /// The addresses of the GOT entries through which the module refers to the symbol `name`.
    ///
    /// # Safety
    /// The module must stay loaded during the call.
    unsafe fn entries_of(&self, name: &CStr) -> io::Result<Vec<usize>> {
        // SAFETY: the caller keeps the module loaded, and the dynamic linker relocated it with these same tables, so
        // they are mapped and well formed. The scan of the dynamic section stops at its `DT_NULL` terminator.
        unsafe {
            let pairs = (0..).map(|index| *with_exposed_provenance::<[usize; 2]>(self.dynamic_section).add(index));
            let value = |tag| pairs.clone().take_while(|pair| pair[0] != 0).find(|pair| pair[0] == tag).map(|it| it[1]);
            // glibc rewrites these values to absolute addresses on most architectures. Other dynamic linkers leave them
            // relative to the module's base.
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
            // The `DT_RELA` range may include the `DT_JMPREL` table, so an entry can appear twice.
            entries.sort_unstable();
            entries.dedup();
            Ok(entries)
        }
    }
}

impl Drop for Redirection {
    fn drop(&mut self) {
        // SAFETY: this restores the original value of the GOT entry that `redirect` patched. The caller of `redirect`
        // keeps the module loaded until this drop.
        let _ = unsafe { replace(self.entry, self.original, self.is_protected) };
    }
}

fn page_of(address: usize) -> usize {
    // SAFETY: `getauxval` has no preconditions.
    address - address % unsafe { libc::getauxval(libc::AT_PAGESZ) } as usize
}

/// Atomically sets a GOT entry and returns its previous value.
///
/// # Safety
/// `entry` must be the address of a loaded module's GOT entry, and `value` a function that can be called through it.
/// `is_protected` must say whether the entry's page is read-only, and no other thread may be patching that page.
unsafe fn replace(entry: usize, value: usize, is_protected: bool) -> io::Result<usize> {
    use std::sync::atomic::{AtomicUsize, Ordering};

    // SAFETY: the caller guarantees a GOT entry, which is pointer-aligned, and it is writable during the swap. Its page
    // holds no code and stays readable throughout, so other threads can keep calling through it.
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
