//! Lists the GPUs on Linux, from sysfs and, where a sandbox hides that, from the device nodes.

use super::{Gpu, Machine, Vendor};

const PCI_DEVICES: &str = "/sys/bus/pci/devices";
const PCI_NAMES: [&str; 3] = ["/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids", "/usr/share/pci.ids"];
const DISPLAY_CLASS: u32 = 0x03;
const ACCELERATOR_CLASS: u32 = 0x12;
/// Kernel drivers that have a render node but no GPU that computes.
const VIRTUAL_DRIVERS: [&str; 8] = ["vgem", "vkms", "evdi", "qxl", "vmwgfx", "vboxvideo", "virtio-pci", "virtio_gpu"];

impl Machine {
    pub fn gpus(&self) -> Vec<Gpu> {
        if self.is_wsl() {
            return Vec::from_iter(self.wsl_gpu());
        }
        let mut gpus = Vec::from_iter(self.names_in(PCI_DEVICES).iter().filter_map(|address| self.pci_gpu(address)));
        gpus.extend(self.other_render_nodes(&gpus));
        if !gpus.iter().any(|gpu| gpu.vendor == Some(Vendor::Nvidia)) {
            gpus.extend(self.nvidia_nodes());
        }
        gpus
    }

    fn pci_gpu(&self, address: &str) -> Option<Gpu> {
        let folder = format!("{PCI_DEVICES}/{address}");
        let number = |file| {
            let text = self.read(&format!("{folder}/{file}"))?;
            u32::from_str_radix(text.trim().trim_start_matches("0x"), 16).ok()
        };
        let class = number("class")? >> 16;
        let vendor_id = number("vendor").filter(|_| matches!(class, DISPLAY_CLASS | ACCELERATOR_CLASS))?;
        let vendor = Vendor::from_pci_id(vendor_id)?;
        let computes = match vendor {
            // Huawei's display controllers are for a server's console, and Intel's accelerators are not GPUs.
            Vendor::Huawei => class == ACCELERATOR_CLASS,
            Vendor::Amd => true,
            _ => class == DISPLAY_CLASS,
        };
        let device_id = number("device").filter(|_| computes)?;
        let nvidia = self.read(&format!("/proc/driver/nvidia/gpus/{address}/information")).unwrap_or_default();
        let nvidia_field = |name| nvidia.lines().find_map(|line| Some(line.strip_prefix(name)?.trim().to_owned()));
        let render_node = self.names_in(&format!("{folder}/drm")).into_iter().find(|name| is_render_node(name));
        Some(Gpu {
            name: nvidia_field("Model:")
                .filter(|model| model != "Unknown")
                .or_else(|| Some(format!("{} {}", vendor.name(), self.pci_name(vendor_id, device_id)?)))
                .unwrap_or_else(|| format!("{} device {vendor_id:04x}:{device_id:04x}", vendor.name())),
            vendor: Some(vendor),
            pci_address: Some(address.into()),
            kernel_driver: self.link_name(&format!("{folder}/driver")),
            render_node: render_node.map(|name| format!("/dev/dri/{name}")),
            nvidia_node: nvidia_field("Device Minor:").map(|minor| format!("/dev/nvidia{minor}")),
        })
    }

    /// Looks a device up in `pci.ids`, where each vendor's line is followed by its devices, indented by one tab.
    fn pci_name(&self, vendor_id: u32, device_id: u32) -> Option<String> {
        let names = PCI_NAMES.iter().find_map(|file| self.read(file))?;
        let (vendor, device) = (format!("{vendor_id:04x}  "), format!("\t{device_id:04x}  "));
        let after_vendor = names.lines().skip_while(|line| !line.starts_with(&vendor)).skip(1);
        let mut devices = after_vendor.take_while(|line| line.starts_with(['\t', '#']));
        devices.find_map(|line| Some(line.strip_prefix(&device)?.to_owned()))
    }

    /// The GPUs behind the render nodes that no known PCI device has, such as those of Arm systems.
    fn other_render_nodes(&self, known: &[Gpu]) -> Vec<Gpu> {
        let mut names = [self.names_in("/sys/class/drm"), self.names_in("/dev/dri")].concat();
        names.sort();
        names.dedup();
        let gpu = |name: &String| {
            let (node, device) = (format!("/dev/dri/{name}"), format!("/sys/class/drm/{name}/device"));
            let kernel_driver = self.link_name(&format!("{device}/driver"));
            // vgem has no bound driver, but its device has the driver's name.
            let mut own_names = kernel_driver.clone().into_iter().chain(self.link_name(&device));
            let is_virtual = own_names.any(|name| VIRTUAL_DRIVERS.contains(&name.as_str()));
            let is_known = known.iter().any(|gpu| gpu.render_node.as_ref() == Some(&node));
            (!is_virtual && !is_known).then(|| Gpu {
                name: format!("GPU at {node}"),
                kernel_driver,
                render_node: Some(node),
                ..Gpu::default()
            })
        };
        names.iter().filter(|name| is_render_node(name)).filter_map(gpu).collect()
    }

    fn nvidia_nodes(&self) -> Vec<Gpu> {
        let is_numbered = |name: &String| name.strip_prefix("nvidia").is_some_and(|rest| rest.parse::<u32>().is_ok());
        let gpu = |name: String| Gpu {
            name: format!("NVIDIA GPU at /dev/{name}"),
            vendor: Some(Vendor::Nvidia),
            kernel_driver: Some("nvidia".into()),
            nvidia_node: Some(format!("/dev/{name}")),
            ..Gpu::default()
        };
        self.names_in("/dev").into_iter().filter(is_numbered).map(gpu).collect()
    }

    /// WSL shows all of Windows' GPUs through one node, and does not say what they are.
    fn wsl_gpu(&self) -> Option<Gpu> {
        let vendor = self.has("/usr/lib/wsl/lib/libcuda.so.1").then_some(Vendor::Nvidia);
        let name = format!("{} shared by WSL", if vendor.is_some() { "NVIDIA GPU" } else { "GPU" });
        self.has("/dev/dxg").then(|| Gpu { name, vendor, kernel_driver: Some("dxgkrnl".into()), ..Gpu::default() })
    }

    /// The sorted names in a folder. Empty if it cannot be read.
    fn names_in(&self, absolute: &str) -> Vec<String> {
        let entries = self.path(absolute).read_dir().into_iter().flatten().flatten();
        let mut names = Vec::from_iter(entries.filter_map(|entry| entry.file_name().into_string().ok()));
        names.sort();
        names
    }

    /// The last component of a symbolic link's target.
    fn link_name(&self, link: &str) -> Option<String> {
        self.path(link).read_link().ok().map(|target| crate::os::file_name(&target))
    }
}

fn is_render_node(name: &str) -> bool {
    name.starts_with("renderD")
}
