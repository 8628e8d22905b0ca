//! `libggml-FAMILY-VARIANT.so.VERSION`

use ggml_plugin_abi::variant::FileName;
use std::env::consts::DLL_PREFIX;
use std::fmt;

/// Libraries that are named like plugins and are none: the core, our own, and the bridge before it is installed.
const NOT_FAMILIES: [&str; 3] = ["base", "host", "bridge"];

/// A plugin's family and variant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PluginName {
    /// In lower case.
    pub family: String,
    pub variant: Option<String>,
}

impl PluginName {
    /// `None` for a file that a search passes by.
    pub fn parse(file_name: &str) -> Option<Self> {
        let name = Self::from_short(FileName::parse(file_name)?.short);
        let is_family = !name.family.is_empty() && !NOT_FAMILIES.contains(&name.family.as_str());
        (is_family && !is_registry(file_name)).then_some(name)
    }

    /// For a file that was asked for, which may have any name.
    pub fn of_any(file_name: &str) -> Self {
        Self::parse(file_name).unwrap_or_else(|| {
            let stem = file_name.split('.').find(|part| !part.is_empty()).unwrap_or(file_name);
            Self { family: stem.strip_prefix(DLL_PREFIX).unwrap_or(stem).to_ascii_lowercase(), variant: None }
        })
    }

    /// The plugin that this stands for, if `install` gave it this name in a borrowed family: `webgpu` for
    /// `metal-webgpu`.
    pub fn borrower(&self) -> Option<Self> {
        self.variant.as_deref().filter(|_| !self.is_cpu()).map(Self::from_short)
    }

    /// Whether it is in the CPU backend's family.
    pub fn is_cpu(&self) -> bool {
        self.family == "cpu"
    }

    /// From `cpu-haswell`.
    pub fn from_short(short: &str) -> Self {
        let (family, variant) = short.split_once('-').unwrap_or((short, ""));
        Self { family: family.to_ascii_lowercase(), variant: (!variant.is_empty()).then(|| variant.into()) }
    }
}

impl fmt::Display for PluginName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.family)?;
        self.variant.iter().try_for_each(|variant| write!(formatter, "-{variant}"))
    }
}

/// Whether a file is named as a core is, also after a packager has put a hash into the name.
pub fn is_core(file_name: &str) -> bool {
    FileName::parse(file_name).is_some_and(|name| PluginName::from_short(name.short).family == "base")
}

/// Whether a file is named as ggml's registry library is: `libggml.so`, also with a tag such as `libggml.v0.9.0.so`, or
/// with the hash that a wheel's packager adds, as in `libggml-684d824a.so.0.13.1`.
pub fn is_registry(file_name: &str) -> bool {
    let is_hash = |word: &str| [8, 32].contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let name = file_name.to_ascii_lowercase();
    match name.strip_prefix(&format!("{DLL_PREFIX}ggml.")) {
        Some(tagged) => FileName::parse(&format!("{DLL_PREFIX}ggml-any.{tagged}")).is_some(),
        None => FileName::parse(&name).is_some_and(|name| name.short.split('-').all(is_hash)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::env::consts::DLL_SUFFIX;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn family_and_variant_come_back_in_any_letter_case_and_under_any_version(
            family in "[g-z][a-z0-9_]{4,8}",
            variant in prop::option::of("[a-zA-Z0-9_. 显é-]{1,12}"),
            version in r"(\.[0-9]{1,3}){0,3}",
            loud: bool,
        ) {
            let name = PluginName { family: family.clone(), variant: variant.clone() };
            let case = |text: String| if loud { text.to_uppercase() } else { text };
            let variant = variant.map(|variant| format!("-{variant}")).unwrap_or_default();
            let file = case(format!("{DLL_PREFIX}ggml-{family}")) + &variant + &case(DLL_SUFFIX.into()) + &version;
            prop_assert_eq!(PluginName::parse(&file), Some(name));
            prop_assert!(!is_core(&file));
        }

        #[test]
        fn backups_partial_downloads_and_the_core_are_no_plugins(
            variant in "(-[a-z0-9]{1,8})?",
            ending in r"(\.1)?(\.bak|\.part|\.debug|~|\.|\.1a)",
        ) {
            prop_assert_eq!(PluginName::parse(&format!("{DLL_PREFIX}ggml-cpu{variant}{DLL_SUFFIX}{ending}")), None);
            let core = format!("{DLL_PREFIX}ggml-base{variant}{DLL_SUFFIX}");
            prop_assert!(is_core(&core) && PluginName::parse(&core).is_none());
        }
    }
}
