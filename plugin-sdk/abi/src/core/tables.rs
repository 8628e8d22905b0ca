//! Checks a core's constant tables: the operation names, by which plugins recognise operations, and the type traits.

use super::{Api, c_text};
use crate::Type;
use std::ffi::CStr;

/// Types that every release has, as (type, name, elements per block, bytes per block, is quantized).
const TYPES: [(Type, &CStr, i64, usize, bool); 4] = [
    (Type::F32, c"f32", 1, 4, false),
    (Type::F16, c"f16", 1, 2, false),
    (Type::Q8_0, c"q8_0", 32, 34, true),
    (Type::Q4_K, c"q4_K", 256, 144, true),
];

/// Fails with a description of the first table that differs from ggml's.
pub(super) fn check(api: &Api) -> Result<(), String> {
    let names = [
        ("ggml_op_name", api.ggml_op_name),
        ("ggml_unary_op_name", api.ggml_unary_op_name),
        ("ggml_glu_op_name", api.ggml_glu_op_name),
    ];
    for (function, name_of) in names {
        // SAFETY: each function indexes a table of names that is never empty, so index 0 is valid.
        if unsafe { name_of(0) }.is_null() {
            return Err(format!("{function} returns NULL"));
        }
    }
    for (ty, name, block_len, block_bytes, is_quantized) in TYPES {
        // SAFETY: every core has these types. The name pointer is dereferenced only after the other fields have
        // matched, and `is_quantized` is read as a byte because a patched core may have a value there that is no valid
        // `bool`.
        let is_known = unsafe {
            let traits = (api.ggml_get_type_traits)(ty.0);
            !traits.is_null()
                && ((*traits).blck_size, (*traits).type_size) == (block_len, block_bytes)
                && (&raw const (*traits).is_quantized).cast::<u8>().read() == u8::from(is_quantized)
                && (!is_quantized || (*traits).to_float.is_some() && (*traits).from_float_ref.is_some())
                && c_text((*traits).type_name) == name
        };
        if !is_known {
            return Err(format!("its traits of {ty} (ggml_get_type_traits) are not ggml's"));
        }
    }
    Ok(())
}
