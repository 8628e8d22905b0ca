//! Choosing a file name under which ggml's own loader finds a plugin.
//!
//! That loader looks only for a fixed list of backend families. In each it takes the `FAMILY-VARIANT` file with the
//! highest positive score, and otherwise the plain `FAMILY` file. A plugin of any other family has to borrow the name
//! of a family that the application does not use.

use crate::loader::file_name::PluginName;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

/// The families whose names can be borrowed, because every release looks for them. The one that the user is least
/// likely to need later comes first.
const SPARE_FAMILIES: [&str; 9] = ["metal", "musa", "cann", "sycl", "hip", "opencl", "cuda", "vulkan", "blas"];
/// The other families that ggml's loader knows, which are never borrowed. Some exist only in later releases, but a C
/// plugin of such a family fits only a core whose loader knows the family anyway.
const OTHER_FAMILIES: [&str; 7] = ["cpu", "rpc", "hexagon", "openvino", "virtgpu", "zdnn", "zendnn"];
/// Ends the name of a bridge that keeps its plugin's family.
const ISOLATED: &str = "-isolated";

#[derive(Debug, PartialEq, Eq)]
pub struct Name {
    pub file: String,
    /// The family in the name, when that is not the plugin's own.
    pub borrowed_family: Option<String>,
}

/// Chooses the name. `installed` is the plugin's file from an earlier installation, and `taken` lists the application's
/// files.
pub fn choose(plugin: &PluginName, has_score: bool, installed: Option<&str>, taken: &[String]) -> Result<Name, String> {
    let named = |name: PluginName| Name {
        file: file_of(&name),
        borrowed_family: Some(name.family).filter(|family| *family != plugin.family),
    };
    let is_read = |name: &PluginName| has_score || name.variant.is_none();
    if let Some(name) = installed.and_then(PluginName::parse).filter(is_read) {
        return Ok(named(name));
    }
    if let Some(installed) = installed {
        return Err(format!("{plugin} has no score, which it needs as {installed}; uninstall that first"));
    }
    if is_searched_family(&plugin.family) && is_read(plugin) {
        return Ok(named(plugin.clone()));
    }
    // Under a borrowed name it would load before the stock CPU plugin, and become the application's CPU even if slower.
    if plugin.is_cpu() {
        return Err(format!("{plugin} has no score, so ggml's loader never picks it; name it in GGML_BACKEND_PATH"));
    }
    let used: Vec<_> = taken.iter().filter_map(|name| PluginName::parse(name)).map(|name| name.family).collect();
    let family = SPARE_FAMILIES.iter().find(|family| !used.iter().any(|used| used == *family)).ok_or_else(|| {
        format!("ggml's loader does not look for {plugin}, and every backend name to install it under is in use")
    })?;
    Ok(named(PluginName { family: (*family).into(), variant: has_score.then(|| plugin.to_string()) }))
}

/// What to call the bridge that stands for a plugin. The application's loader may be older than the plugin's family, so
/// the family is kept only if every release knows it, or if the application's files, `taken`, have a plugin of it.
pub fn isolated(plugin: &PluginName, taken: &[String]) -> PluginName {
    let is_in_use = taken.iter().filter_map(|name| PluginName::parse(name)).any(|name| name.family == plugin.family);
    let is_known =
        plugin.is_cpu() || SPARE_FAMILIES.contains(&&*plugin.family) || is_in_use && is_searched_family(&plugin.family);
    PluginName::from_short(&if is_known { format!("{plugin}{ISOLATED}") } else { format!("isolated-{plugin}") })
}

/// Another bridge among `names` that would compete with `file`. All bridges have the same score, so either could win.
pub fn competing_bridge(file: &str, names: &[String]) -> Option<String> {
    competitors(file, names).into_iter().find(|name| PluginName::of_any(name).to_string().ends_with(ISOLATED))
}

/// Whether ggml's loader looks for plugins of this family.
pub fn is_searched_family(family: &str) -> bool {
    SPARE_FAMILIES.contains(&family) || OTHER_FAMILIES.contains(&family)
}

/// The other variants among `names` whose scores ggml's loader compares with that of `file`.
pub fn competitors(file: &str, names: &[String]) -> Vec<String> {
    let family = PluginName::of_any(file).family;
    let is_competitor = |name: &&String| {
        let parsed = PluginName::parse(name).filter(|other| other.family == family && other.variant.is_some());
        *name != file && parsed.is_some_and(|other| file_of(&other) == **name)
    };
    names.iter().filter(is_competitor).cloned().collect()
}

pub fn file_of(name: &PluginName) -> String {
    format!("{DLL_PREFIX}ggml-{name}{DLL_SUFFIX}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(plugin: &str, has_score: bool, taken: &[&str]) -> Result<String, String> {
        let taken = Vec::from_iter(taken.iter().map(|name| file_of(&PluginName::from_short(name))));
        let name = choose(&PluginName::from_short(plugin), has_score, None, &taken)?;
        Ok(PluginName::of_any(&name.file).to_string())
    }

    #[test]
    fn a_name_that_the_loader_reads_stays() {
        assert_eq!(chosen("cpu-rs", true, &["cpu-haswell"]).unwrap(), "cpu-rs");
        assert_eq!(chosen("vulkan", false, &[]).unwrap(), "vulkan");
    }

    #[test]
    fn any_other_borrows_a_free_family() {
        assert_eq!(chosen("webgpu", true, &["cpu"]).unwrap(), "metal-webgpu");
        assert_eq!(chosen("webgpu", true, &["metal", "musa-x"]).unwrap(), "cann-webgpu");
        assert_eq!(chosen("cuda-old", false, &["cuda"]).unwrap(), "metal");
    }

    #[test]
    fn a_bridge_keeps_a_newer_family_only_where_the_application_has_it() {
        let plugin = PluginName::from_short("openvino");
        assert_eq!(isolated(&plugin, &[]).to_string(), "isolated-openvino");
        assert_eq!(isolated(&plugin, &[file_of(&plugin)]).to_string(), "openvino-isolated");
    }

    #[test]
    fn what_would_never_load_is_refused() {
        assert!(chosen("webgpu", true, &SPARE_FAMILIES).unwrap_err().contains("in use"));
        assert!(chosen("cpu-ref", false, &[]).unwrap_err().contains("GGML_BACKEND_PATH"));
    }
}
