//! Guessing which ggml release a plugin is from. A plugin carries no version, so the evidence is how it differs from
//! the core: in its imports, its `api_version`, or the first operation that it computes wrongly.

use ggml_plugin_abi::Layout;

const UNKNOWN: &str = "another release of ggml";

/// Functions that only some cores export, each with the releases that do.
const IMPORTS: [(&str, &str); 13] = [
    ("ggml_build_forward_select", "ggml 0.9.6 or later"),
    ("ggml_backend_tensor_set_2d", "ggml 0.10 or later"),
    ("ggml_backend_tensor_get_2d", "ggml 0.10 or later"),
    ("ggml_rope_set_offset", "ggml 0.21 or later"),
    ("ggml_op_alloc_size_may_expand", "ggml 0.22 or later"),
    ("ggml_backend_buft_alloc_buffer_n", "ggml 0.26 or later"),
    ("ggml_backend_tensor_set_n", "ggml 0.29 or later"),
    ("ggml_backend_tensor_get_n", "ggml 0.29 or later"),
    ("ggml_rope_set_truncate", "ggml 1.0.0 or later"),
    ("ggml_graph_next_uid", "ggml 0.10 to 0.28"),
    ("ggml_graph_view", "a ggml before 0.29"),
    ("ggml_hash_set_", "a ggml before 0.29"),
    ("ggml_print_backtrace", "a ggml before 0.29"),
];

/// The values of `GGML_OP_MUL`, `GGML_OP_RMS_NORM` and `GGML_OP_UNARY`: an early, a middle and a late entry of the
/// enum.
pub type Numbering = [i32; 3];

const NUMBERINGS: [(&str, Layout, Numbering); 9] = [
    ("0.9.4", Layout::A, [7, 24, 80]),
    ("0.9.5 to 0.9.7", Layout::A, [7, 25, 85]),
    ("0.9.8 to 0.9.11", Layout::A, [7, 25, 86]),
    ("0.10 to 0.14", Layout::B, [7, 25, 86]),
    ("0.15 to 0.16", Layout::B, [7, 25, 87]),
    ("0.17 to 0.23", Layout::B, [7, 25, 91]),
    ("0.26", Layout::C, [7, 25, 91]),
    ("0.29", Layout::D, [7, 25, 92]),
    ("1.0.0", Layout::D, [6, 24, 89]),
];

/// The change between releases that an operation of the proof can reveal.
#[derive(Clone, Copy, Debug)]
pub enum Drift {
    /// It has one number and one meaning in every release.
    None,
    /// Its number differs between two releases whenever the entry of a [`Numbering`] at this index does.
    Number(usize),
    /// Plugins of these releases ignore one of its parameters.
    Meaning(&'static str),
}

pub fn by_import(symbol: &str) -> &'static str {
    IMPORTS.iter().find(|(import, _)| symbol.starts_with(import)).map_or(UNKNOWN, |(_, release)| release)
}

pub fn by_api_version(version: i32) -> &'static str {
    match version {
        1 => "a ggml before 0.9.4",
        2 => "ggml 0.9.4 to 0.23",
        3 => "ggml 0.26 or later",
        4.. => "a ggml after 1.0.0",
        _ => UNKNOWN,
    }
}

/// The releases that would fail an operation on this core after passing everything before it.
pub fn by_failure(layout: Layout, core: Numbering, drift: Drift) -> Option<String> {
    let marker = match drift {
        Drift::None => return None,
        Drift::Meaning(releases) => return Some(releases.into()),
        Drift::Number(marker) => marker,
    };
    // Layouts C and D have the same `api_version` and the same streams, so the earlier checks cannot tell them apart.
    let looks_the_same = |other: Layout| other == layout || other.min(layout) >= Layout::C;
    let suspects =
        NUMBERINGS.iter().filter(|(_, other, numbers)| looks_the_same(*other) && numbers[marker] != core[marker]);
    let releases: Vec<_> = suspects.map(|(releases, ..)| *releases).collect();
    (!releases.is_empty()).then(|| format!("ggml {}", releases.join(" or ")))
}
