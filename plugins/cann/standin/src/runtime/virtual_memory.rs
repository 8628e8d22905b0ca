//! Virtual memory management: address reservations, physical memory, and the mappings between them.

use super::memory::{JUNK, Kind, PAGE, Physical, overlap};
use crate::error::{Error, Result, Rule, code};
use crate::gate::{Out, give};
use crate::state::{Handle, State};

/// `aclrtPhysicalMemProp`.
#[repr(C)]
struct Properties {
    handle_type: i32,
    allocation_type: i32,
    attribute: i32,
    location_id: u32,
    location_type: i32,
    reserve: u64,
}

impl State {
    fn require_virtual_memory(&self) -> Result {
        self.settings.vmm.then_some(()).ok_or_else(|| Error::blameless(code::NOT_SUPPORTED, "no virtual memory"))
    }

    fn device_of(&self, properties: Option<&Properties>) -> Result<usize> {
        self.require_virtual_memory()?;
        match properties {
            Some(&Properties {
                handle_type: 0,
                allocation_type: 0,
                attribute: 0 | 1 | 4 | 5,
                location_id,
                location_type: 1,
                reserve: 0,
            }) => self.device_index(location_id),
            _ => Err(Rule::Argument.broken("the properties do not describe pinned memory on a device")),
        }
    }

    fn map(&mut self, address: usize, size: usize, handle: Handle) -> Result {
        let &mut Physical { device, size: whole, mapped, .. } = self.memory.physical.get(handle)?;
        self.require_current(device, "the physical memory")?;
        require!(size == whole, Argument, "{size} bytes of a handle of {whole}");
        require!(address.is_multiple_of(PAGE) && size.is_multiple_of(PAGE), Alignment, "a mapping is not whole pages");
        require!(!mapped, NotModelled, "the physical memory is already mapped");
        let contents = self.memory.physical.get(handle)?.contents.clone();
        let (start, block) = self
            .memory
            .containing(address)
            .filter(|(start, block)| block.kind == Kind::Reservation && address + size <= start + block.size)
            .ok_or_else(|| Rule::Bounds.broken("the mapping is not inside a reservation"))?;
        let taken = block.mappings.iter().any(|(&start, &(end, _))| overlap(&(start..end), &(address..address + size)));
        require!(!taken, Bounds, "the mapping overlaps another");
        require!(*block.device.get_or_insert(device) == device, CurrentDevice, "the reservation serves another device");
        block.mappings.insert(address, (address + size, handle));
        let bytes = &mut block.pages.bytes()[address - start..][..size];
        match contents {
            Some(contents) => bytes.copy_from_slice(&contents),
            None => bytes.fill(JUNK),
        }
        self.memory.physical.get(handle)?.mapped = true;
        Ok(())
    }

    fn unmap(&mut self, address: usize) -> Result {
        let unknown = || Rule::Handle.broken(format!("no mapping starts at {address:#x}"));
        let (_, block) = self.memory.containing(address).ok_or_else(unknown)?;
        let &(end, handle) = block.mappings.get(&address).ok_or_else(unknown)?;
        self.require_unused(&(address..end))?;
        let (start, block) = self.memory.containing(address).ok_or_else(unknown)?;
        block.mappings.remove(&address);
        let contents = block.pages.bytes()[address - start..end - start].to_vec();
        let physical = self.memory.physical.get(handle)?;
        (physical.mapped, physical.contents) = (false, Some(contents));
        Ok(())
    }
}

export! { "rt":
    fn aclrtMemGetAllocationGranularity(
        properties: Option<&Properties>, option: i32, out: Out<usize>
    ) = attempt(|state| {
        state.device_of(properties)?;
        require!(matches!(option, 0 | 1), Argument, "unknown granularity option {option}");
        give(out, || Ok(PAGE))
    });

    fn aclrtReserveMemAddress(
        out: Out<usize>, size: usize, alignment: usize, wanted: usize, flags: u64
    ) = attempt(|state| {
        state.require_virtual_memory()?;
        state.current_device()?;
        require!(alignment == 0 && wanted == 0, Argument, "the alignment and the wanted address must be 0");
        require!(flags <= 1, Argument, "unknown flags {flags:#x}");
        give(out, || state.memory.add(Kind::Reservation, size, None))
    });

    fn aclrtMallocPhysical(
        out: Out<Handle>, size: usize, properties: Option<&Properties>, flags: u64
    ) = attempt(|state| {
        let device = state.device_of(properties)?;
        state.require_current(device, "the wanted memory")?;
        require!(size > 0 && flags == 0, Argument, "the size must not be 0, and the flags must be");
        state.require_room(device, size)?;
        give(out, || {
            state.devices[device].used += size;
            Ok(state.memory.physical.add(Physical { device, size, mapped: false, contents: None }))
        })
    });

    fn aclrtMapMem(address: usize, size: usize, offset: usize, handle: Handle, flags: u64) = attempt(|state| {
        require!(offset == 0 && flags == 0, Argument, "the offset and the flags must be 0");
        state.map(address, size, handle)
    });

    fn aclrtUnmapMem(address: usize) = always(|state| state.unmap(address));

    fn aclrtFreePhysical(handle: Handle) = always(|state| {
        require!(!state.memory.physical.get(handle)?.mapped, Order, "the physical memory is still mapped");
        let physical = state.memory.physical.remove(handle)?;
        state.devices[physical.device].used -= physical.size;
        Ok(())
    });

    fn aclrtReleaseMemAddress(address: usize) = always(|state| {
        require!(state.memory.starting_at(address, Kind::Reservation)?.mappings.is_empty(), Order, "mappings remain");
        state.memory.blocks.remove(&address);
        Ok(())
    });
}
