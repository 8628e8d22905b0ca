//! What the host decides about a plugin file, why, and what the user can do about it.

use serde::{Deserialize, Serialize};
use std::fmt;

/// What the host decided about one candidate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// Its devices are registered.
    Loaded,
    /// Another variant of its family, or the same file under another name, was taken.
    Outranked,
    /// The plugin says that it cannot run on this machine, or the file is no plugin but a backend that its ggml build
    /// links directly.
    Unsupported,
    /// The user dropped or unloaded it.
    Excluded,
    /// It is for another API version, core or architecture.
    Incompatible,
    /// The file, a library that it needs or what it registers is faulty.
    Broken,
    /// It died, threw or exited in the probe.
    Crashed,
    /// Its probe did not end in time.
    TimedOut,
}

impl Verdict {
    /// The word that the JSON uses, such as `timed-out`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Loaded => "loaded",
            Self::Outranked => "outranked",
            Self::Unsupported => "unsupported",
            Self::Excluded => "excluded",
            Self::Incompatible => "incompatible",
            Self::Broken => "broken",
            Self::Crashed => "crashed",
            Self::TimedOut => "timed-out",
        }
    }

    /// Whether something is wrong with the file, as opposed to its not being needed here.
    pub const fn is_fault(self) -> bool {
        matches!(self, Self::Incompatible | Self::Broken | Self::Crashed | Self::TimedOut)
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// Why a plugin is not loaded: any verdict but `loaded`, with its cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Refusal {
    pub verdict: Verdict,
    pub reason: String,
    pub remedy: Option<Remedy>,
}

/// What the user can do about a faulty plugin. Every verdict that is a fault comes with a remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remedy {
    CheckPath,
    Reinstall,
    Permissions,
    OtherMachine,
    InstallLibrary,
    NewerSystem,
    DynamicBuild,
    SameRelease,
    CheckDriver,
    NoDevice,
    MoreTime,
    TryAgain,
    TellAuthor,
    InstallHelper,
}

impl Remedy {
    pub fn advice(self) -> &'static str {
        match self {
            Self::CheckPath => "Point the name at the plugin's file, or remove it.",
            Self::Reinstall => "Download or build the file again, or remove it.",
            Self::Permissions => "Let this user read the file, on a file system that allows programs to run.",
            Self::OtherMachine => "Get the build for this system and processor.",
            Self::InstallLibrary if cfg!(windows) => {
                "Install the DLL, put it beside the plugin, or add its folder to PATH."
            }
            Self::InstallLibrary => {
                "Install the library, put it beside the plugin, or add its folder to LD_LIBRARY_PATH."
            }
            Self::NewerSystem => "Use the libraries that it was built against, or build it on this system.",
            Self::DynamicBuild => "Use a build made with -DGGML_BACKEND_DL=ON.",
            Self::SameRelease => "Take the plugin and the core from one build of ggml. --core chooses the core.",
            Self::CheckDriver => "Check the device's driver, then tell the plugin's author. --exclude skips the file.",
            Self::NoDevice => {
                "Check the device's driver. If this machine has no such device, --exclude skips the file."
            }
            Self::MoreTime => "Check the device's driver. If the plugin is only slow to start, raise --timeout.",
            Self::TryAgain => "Check this user's limits on processes, open files and memory, and try again.",
            Self::InstallHelper => {
                "Put the ggml-host command beside the program or on PATH, or name it in GGML_HOST_PROBE."
            }
            Self::TellAuthor => "Tell the plugin's author. --exclude skips the file.",
        }
    }
}

impl Refusal {
    /// Nothing is wrong with the file: it is outranked, unsupported or excluded.
    pub fn passed_over(verdict: Verdict, reason: impl Into<String>) -> Self {
        Self { verdict, reason: reason.into(), remedy: None }
    }

    pub fn fault(verdict: Verdict, reason: impl Into<String>, remedy: Remedy) -> Self {
        Self { verdict, reason: reason.into(), remedy: Some(remedy) }
    }

    pub fn broken(reason: impl Into<String>, remedy: Remedy) -> Self {
        Self::fault(Verdict::Broken, reason, remedy)
    }

    /// A `broken` verdict for a plugin that violates ggml's backend interface.
    pub fn malformed(reason: impl Into<String>) -> Self {
        Self::broken(reason, Remedy::TellAuthor)
    }

    /// An `incompatible` verdict for a plugin that belongs to another ggml release or core.
    pub fn foreign(reason: impl Into<String>) -> Self {
        Self::fault(Verdict::Incompatible, reason, Remedy::SameRelease)
    }
}
