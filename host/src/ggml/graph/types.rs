//! Which tensor types a core has. It exports no count, and reads past its table when asked about one that it lacks.

use crate::{Error, Result};
use ggml_plugin_abi::{Core, Type, TypeInfo};
use std::ffi::CString;

/// Describes a type, or says that this core lacks it.
pub fn type_info(core: &'static Core, ty: Type) -> Result<TypeInfo> {
    // Each type added since 0.9.4 came with an exported decoder of its name.
    let decoder = |name: &str| CString::new(format!("dequantize_row_{}", name.to_ascii_lowercase())).ok();
    let present = ty.name().is_some_and(|name| ty <= Type::MXFP4 || decoder(name).is_some_and(|name| core.has(&name)));
    // SAFETY: the core has the type.
    let info = present.then(|| unsafe { TypeInfo::new(core, ty) }).filter(|info| info.block_len() > 0);
    info.ok_or_else(|| Error::unsupported(format!("ggml {}", core.version()), format!("tensors of {ty}")))
}

/// Every type that both this crate and the core know.
pub fn tensor_types(core: &'static Core) -> Vec<TypeInfo> {
    Type::KNOWN.iter().filter_map(|&ty| type_info(core, ty).ok()).collect()
}
