//! Detects which tensor types the loaded ggml supports.
//!
//! ggml does not export its number of types, and reads past the end of its traits table when asked about an unknown
//! type.

use crate::{Error, Result};
use ggml_plugin_abi::{Core, Type, TypeInfo};
use std::ffi::CString;

/// Returns the traits of `ty`, or [`Error::Unsupported`] if this ggml version lacks the type.
pub fn type_info(core: &'static Core, ty: Type) -> Result<TypeInfo> {
    // Every type added after ggml 0.9.4 came with an exported `dequantize_row_<type>` function.
    let decoder = |name: &str| CString::new(format!("dequantize_row_{}", name.to_ascii_lowercase())).ok();
    let present = ty.name().is_some_and(|name| ty <= Type::MXFP4 || decoder(name).is_some_and(|name| core.has(&name)));
    // SAFETY: the core has the type: every supported release has those up to MXFP4, and for a later type the core
    // exports its dequantization function.
    let info = present.then(|| unsafe { TypeInfo::new(core, ty) }).filter(|info| info.block_len() > 0);
    info.ok_or_else(|| Error::unsupported(format!("ggml {}", core.version()), format!("tensors of {ty}")))
}

/// Every tensor type that both this crate and the loaded ggml support.
pub fn tensor_types(core: &'static Core) -> Vec<TypeInfo> {
    Type::KNOWN.iter().filter_map(|&ty| type_info(core, ty).ok()).collect()
}
