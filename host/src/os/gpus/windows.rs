//! Lists the GPUs on Windows: the display adapters that Device Manager shows.

use super::{Gpu, Machine, Vendor};
use std::ptr::{null, null_mut};
use windows_sys::Win32::Devices::DeviceAndDriverInstallation as setup;
use windows_sys::Win32::Foundation::INVALID_HANDLE_VALUE;

impl Machine {
    pub fn gpus(&self) -> Vec<Gpu> {
        let Some(adapters) = Adapters::present() else { return Vec::new() };
        (0..).map_while(|index| adapters.get(index)).filter_map(|adapter| adapters.describe(&adapter)).collect()
    }
}

/// An open device information set.
struct Adapters(setup::HDEVINFO);

impl Adapters {
    fn present() -> Option<Self> {
        // SAFETY: the class is a valid GUID, and the enumerator and the window may be NULL.
        let set = unsafe {
            setup::SetupDiGetClassDevsW(&setup::GUID_DEVCLASS_DISPLAY, null(), null_mut(), setup::DIGCF_PRESENT)
        };
        (set != INVALID_HANDLE_VALUE as setup::HDEVINFO).then(|| Self(set))
    }

    fn get(&self, index: u32) -> Option<setup::SP_DEVINFO_DATA> {
        let size = size_of::<setup::SP_DEVINFO_DATA>() as u32;
        let mut adapter = setup::SP_DEVINFO_DATA { cbSize: size, ..Default::default() };
        // SAFETY: the set is open, and `adapter` is an output struct with its size filled in.
        (unsafe { setup::SetupDiEnumDeviceInfo(self.0, index, &mut adapter) } != 0).then_some(adapter)
    }

    /// `None` for an adapter that is no GPU, such as that of a remote desktop or a virtual machine.
    fn describe(&self, adapter: &setup::SP_DEVINFO_DATA) -> Option<Gpu> {
        let text = |property| {
            let units = self.property(adapter, property)?;
            Some(String::from_utf16_lossy(units.split(|&unit| unit == 0).next()?))
        };
        let number = |property| self.property(adapter, property).map(|units| (units[1], units[0]));
        let hardware_id = text(setup::SPDRP_HARDWAREID)?.to_ascii_uppercase();
        // Qualcomm's Adreno is not on the PCI bus.
        let vendor = match hardware_id.strip_prefix("PCI\\VEN_") {
            Some(ids) => Some(Vendor::from_pci_id(u32::from_str_radix(ids.get(..4)?, 16).ok()?)?),
            None if hardware_id.contains("QCOM") => None,
            None => return None,
        };
        let place = number(setup::SPDRP_BUSNUMBER).zip(number(setup::SPDRP_ADDRESS)).filter(|_| vendor.is_some());
        Some(Gpu {
            name: text(setup::SPDRP_DEVICEDESC).unwrap_or(hardware_id),
            vendor,
            pci_address: place
                .map(|((_, bus), (device, function))| format!("0000:{bus:02x}:{device:02x}.{function:x}")),
            kernel_driver: text(setup::SPDRP_SERVICE),
            ..Gpu::default()
        })
    }

    /// A property's value as 16-bit units, followed by zeros.
    fn property(&self, adapter: &setup::SP_DEVINFO_DATA, property: u32) -> Option<[u16; 1024]> {
        let mut units = [0; 1024];
        let (start, bytes) = (units.as_mut_ptr().cast(), size_of_val(&units) as u32);
        // SAFETY: `adapter` is from this open set, `start` has room for `bytes`, and the other outputs may be NULL.
        let found = unsafe {
            setup::SetupDiGetDeviceRegistryPropertyW(self.0, adapter, property, null_mut(), start, bytes, null_mut())
        };
        (found != 0).then_some(units)
    }
}

impl Drop for Adapters {
    fn drop(&mut self) {
        // SAFETY: the set is open, and is not used again.
        unsafe { setup::SetupDiDestroyDeviceInfoList(self.0) };
    }
}
