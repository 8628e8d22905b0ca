//! The machine's GPUs, and the facts about the system that decide whether a program can reach them.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod listing;
mod machine;
mod node;

pub use machine::{Container, Machine, Packages};
pub use node::NodeAccess;

/// A maker of GPUs for which ggml has a backend of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vendor {
    Nvidia,
    Amd,
    Intel,
    Huawei,
    MooreThreads,
}

impl Vendor {
    pub fn from_pci_id(id: u32) -> Option<Self> {
        Some(match id {
            0x10de => Self::Nvidia,
            0x1002 => Self::Amd,
            0x8086 => Self::Intel,
            0x19e5 => Self::Huawei,
            0x1ed5 => Self::MooreThreads,
            _ => return None,
        })
    }

    /// The vendor that a device's description or a driver's file name mentions.
    pub fn mentioned_in(text: &str) -> Option<Self> {
        const WORDS: [(Vendor, &[&str]); 5] = [
            (Vendor::Nvidia, &["nvidia", "geforce", "quadro", "tesla", "nouveau"]),
            (Vendor::Amd, &["amd", "amdvlk", "radeon", "radv"]),
            (Vendor::Intel, &["intel"]),
            (Vendor::Huawei, &["ascend"]),
            (Vendor::MooreThreads, &["mtt", "musa"]),
        ];
        let text = text.to_ascii_lowercase();
        let words = Vec::from_iter(text.split(|letter: char| !letter.is_ascii_alphabetic()));
        WORDS.iter().find(|(_, own)| own.iter().any(|word| words.contains(word))).map(|(vendor, _)| *vendor)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Intel => "Intel",
            Self::Huawei => "Huawei",
            Self::MooreThreads => "Moore Threads",
        }
    }
}

/// A GPU or NPU as the operating system sees it, whether or not any backend can use it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Gpu {
    pub name: String,
    /// `None` for another vendor, and where the system does not say.
    pub vendor: Option<Vendor>,
    /// In the form that ggml's backends give as a device's id, such as `0000:01:00.0`.
    pub pci_address: Option<String>,
    pub kernel_driver: Option<String>,
    /// Its DRM render node, such as `/dev/dri/renderD128`. In a container the file may be missing.
    pub render_node: Option<String>,
    /// Its node under NVIDIA's own driver, such as `/dev/nvidia0`.
    pub nvidia_node: Option<String>,
}
