//! Reading a core's tables of names. This runs only in the child.
//!
//! ggml exports neither the tables nor their lengths, and its accessors do not check an index. So each table is read
//! until an entry is no longer a name inside the core.

use super::Marker;
use crate::protocol::{Dialect, TypeInfo};
use ggml_plugin_sdk::abi::{Module, c_text};
use ggml_plugin_sdk::{Core, Type};
use std::ffi::{c_char, c_int};
use std::hash::Hasher;
use std::path::Path;

pub type NameOf = unsafe extern "C-unwind" fn(c_int) -> *const c_char;

/// Far more entries than any table has.
const MAX_ENTRIES: c_int = 256;

pub fn describe(core: &Core) -> Dialect {
    let api = core.api();
    let tables = [api.ggml_op_name, api.ggml_unary_op_name, api.ggml_glu_op_name];
    let [operations, unary_functions, glu_functions] = tables.map(|table| names(core, table, &tables));
    let markers = Marker::ALL.iter().map(|marker| marker.symbol()).filter(|symbol| core.has(symbol));
    Dialect {
        version: core.version().into(),
        build: build_of(core.path()),
        operations,
        unary_functions,
        glu_functions,
        types: types(core),
        has_compute_flag: core.quirks().compute_flag,
        markers: markers.map(|symbol| symbol.to_string_lossy().into()).collect(),
    }
}

/// A hash of a core's file, which is the same for each copy of that file.
pub fn build_of(core: &Path) -> Option<u64> {
    // A program that has ggml linked in may be huge, and no plugin has it as its own core.
    const LARGEST_CORE: u64 = 64 << 20;
    core.metadata().ok().filter(|metadata| metadata.len() <= LARGEST_CORE)?;
    let mut hasher = std::hash::DefaultHasher::new();
    hasher.write(&std::fs::read(core).ok()?);
    Some(hasher.finish())
}

fn names(core: &Core, table: NameOf, all_tables: &[NameOf]) -> Vec<String> {
    // SAFETY: every table has a first entry.
    let starts = Vec::from_iter(all_tables.iter().map(|table| unsafe { table(0) }));
    let name = |index| {
        // SAFETY: the accessor only loads a word. The first index past the table loads one of the core's next data.
        let address = unsafe { table(index) };
        let is_constant = |name: &String| name.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'));
        // The linker may have put another of the tables right behind this one.
        text_in(core, address).filter(|name| is_constant(name) && (index == 0 || !starts.contains(&address)))
    };
    (0..MAX_ENTRIES).map_while(name).collect()
}

fn types(core: &Core) -> Vec<TypeInfo> {
    // SAFETY: every core has type 0. The accessor may abort on a number that is too large, so the table is read itself.
    let table = unsafe { (core.api().ggml_get_type_traits)(0) };
    let entry = |number: c_int| {
        let traits = table.wrapping_add(number as usize);
        // SAFETY: the first entry past the table lies in the core's next data. Any bits are valid for these fields.
        let (name, len, bytes) = unsafe { ((*traits).type_name, (*traits).blck_size, (*traits).type_size) };
        let is_plausible = (1..=4096).contains(&len) && (1..=4096).contains(&bytes);
        match text_in(core, name).filter(|_| is_plausible) {
            Some(name) => Some(TypeInfo { name, block_len: len as usize, block_bytes: bytes }),
            // Every supported core reaches MXFP4, with gaps for retired types. A fork's table may have other gaps.
            None => (number < Type::MXFP4.0).then(|| TypeInfo { name: String::new(), block_len: 0, block_bytes: 0 }),
        }
    };
    (0..MAX_ENTRIES).map_while(entry).collect()
}

/// The short, non-empty string at an address, if that address lies in the core.
fn text_in(core: &Core, address: *const c_char) -> Option<String> {
    Module::containing(address.cast()).filter(|module| module.path().file_name() == core.path().file_name())?;
    // SAFETY: the address is in a loaded segment of the core, and its segments have zero bytes before they end.
    let text = unsafe { c_text(address) }.to_str().ok()?;
    (1..=64).contains(&text.len()).then(|| text.into())
}
