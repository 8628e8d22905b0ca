//! The four backends that `tune` may compare.

use crate::app::install::shipped;
use crate::loader::file_name::PluginName;
use crate::os::file_name;
use serde::{Deserialize, Serialize};
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    StockCpu,
    StockGpu,
    OurCpu,
    OurGpu,
}

impl Role {
    pub fn is_ours(self) -> bool {
        matches!(self, Self::OurCpu | Self::OurGpu)
    }

    pub fn is_cpu(self) -> bool {
        matches!(self, Self::StockCpu | Self::OurCpu)
    }

    /// What users call our plugin for this kind of device.
    pub fn alias(self) -> &'static str {
        if self.is_cpu() { "cpu" } else { "webgpu" }
    }

    /// Whether a file is our plugin for this kind of device, under its own name or a borrowed one.
    pub fn is_played_by(self, file: &Path) -> bool {
        let (ours, name) = (shipped::plugin_name(self.alias()), PluginName::of_any(&file_name(file)));
        name == ours || name.borrower() == Some(ours)
    }
}
