//! Gives a graph's nodes unique names, because some backends and debugging tools identify nodes by name.

use crate::ggml::runtime::core_function;
use crate::{Core, Graph, Result};
use ggml_plugin_abi::sys::{ggml_cgraph, ggml_tensor};
use std::collections::HashSet;
use std::ffi::{CStr, c_char};

impl Graph {
    /// Appends `#` and a number to each node name that an input or an earlier node already has. Returns the number of
    /// nodes renamed.
    pub fn make_names_unique(&self) -> Result<usize> {
        // SAFETY: the handle keeps the graph and its tensors alive, on this thread only.
        unsafe { make_names_unique(self.tensors()[0].core(), self.as_raw()) }
    }

    /// [`make_names_unique`](Self::make_names_unique) for a graph that C code has built.
    ///
    /// # Safety
    /// The graph and its tensors are live and belong to `core`, and nothing else uses them during the call.
    #[doc(hidden)]
    pub unsafe fn make_names_unique_raw(core: &'static Core, graph: *mut ggml_cgraph) -> Result<usize> {
        // SAFETY: the caller guarantees a valid graph of `core` that nothing else is using.
        unsafe { make_names_unique(core, graph) }
    }
}

/// # Safety
/// The graph and its tensors must be valid and belong to `core`, and nothing else may use them during the call.
unsafe fn make_names_unique(core: &'static Core, graph: *mut ggml_cgraph) -> Result<usize> {
    type SetName = unsafe extern "C" fn(*mut ggml_tensor, *const c_char) -> *mut ggml_tensor;
    let api = core.api();
    // SAFETY: the caller guarantees exclusive access to a valid graph and its tensors. `ggml_set_name` has the
    // signature `SetName` in every release, and copies the name.
    unsafe {
        let set_name: SetName = core_function(core, "ggml_set_name")?;
        let name_of = |tensor: *mut ggml_tensor| CStr::from_ptr((api.ggml_get_name)(tensor)).to_bytes().to_vec();
        let nodes: Vec<_> = (0..(api.ggml_graph_n_nodes)(graph)).map(|at| (api.ggml_graph_node)(graph, at)).collect();
        let is_node: HashSet<_> = nodes.iter().copied().collect();
        let sources = nodes.iter().flat_map(|&node| (*node).src);
        let inputs = sources.filter(|source| !source.is_null() && !is_node.contains(source));

        let mut taken: HashSet<_> = inputs.map(name_of).collect();
        let repeats: Vec<_> = nodes.into_iter().filter(|&node| !taken.insert(name_of(node))).collect();
        let mut number = 0;
        for &node in &repeats {
            let mut stem = name_of(node);
            loop {
                number += 1;
                let suffix = format!("#{number}\0");
                // The core truncates names to a length that is a build option, so shorten the stem until the suffix
                // fits.
                loop {
                    let name = [&stem, suffix.as_bytes()].concat();
                    set_name(node, name.as_ptr().cast());
                    if name_of(node).len() + 1 == name.len() || stem.is_empty() {
                        break;
                    }
                    // Remove one whole UTF-8 character.
                    while stem.pop().is_some_and(|byte| byte & 0xC0 == 0x80) {}
                }
                if taken.insert(name_of(node)) {
                    break;
                }
            }
        }
        Ok(repeats.len())
    }
}
