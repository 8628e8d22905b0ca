//! The file names of plugins, and the ranking of a backend's variants.
//!
//! A *family* is one backend, such as `cpu`. Its *variants* are builds for different hardware, such as `cpu-haswell`.
//! The host's loader and the SDK's search for a fallback both use this module.

use std::cmp::Reverse;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};

/// The parts of a file name of the form `libggml-FAMILY-VARIANT.so.VERSION`, or `ggml-FAMILY-VARIANT.dll` on Windows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FileName<'a> {
    /// The family and the variant, such as `cpu-haswell`, or the family alone.
    pub short: &'a str,
    /// Whether a version such as `.0.9.4` ends the name. ggml's own loader ignores such files.
    pub is_versioned: bool,
    /// Whether `libggml-` and `.so` are in lower case, as ggml's own loader requires.
    pub has_exact_case: bool,
}

impl<'a> FileName<'a> {
    /// Splits a file name, in any letter case. Returns `None` if the name is not that of a ggml library.
    pub fn parse(file_name: &'a str) -> Option<Self> {
        let unversioned = without_version(file_name);
        let (stem, suffix) = unversioned.split_at_checked(unversioned.len().checked_sub(DLL_SUFFIX.len())?)?;
        let expected = format!("{DLL_PREFIX}ggml-");
        let (prefix, short) = stem.split_at_checked(expected.len())?;
        (prefix.eq_ignore_ascii_case(&expected) && suffix.eq_ignore_ascii_case(DLL_SUFFIX)).then_some(Self {
            short,
            is_versioned: unversioned != file_name,
            has_exact_case: prefix == expected && suffix == DLL_SUFFIX,
        })
    }
}

fn without_version(mut name: &str) -> &str {
    while let Some((rest, number)) = name.rsplit_once('.')
        && !number.is_empty()
        && number.bytes().all(|byte| byte.is_ascii_digit())
    {
        name = rest;
    }
    name
}

/// A sort key that puts the best variant of a family first. The fields are compared in the order of declaration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VariantRank {
    /// The result of `ggml_backend_score`. A plugin without that export sorts after every plugin that has it.
    score: Reverse<Option<i32>>,
    /// Breaks ties alphabetically. A plain file such as `libggml-cpu.so` has no variant name, so it wins a tie.
    variant: Option<String>,
    /// Breaks the remaining ties by the order in which the files were found.
    found: usize,
}

impl VariantRank {
    /// Ranks a plugin by its score, then by its variant name, then by `found`, its position in the search order.
    pub fn new(score: Option<i32>, variant: Option<String>, found: usize) -> Self {
        Self { score: Reverse(score), variant, found }
    }

    /// Explains why `self` sorts before `loser`, as the end of a sentence whose subject is the winner.
    pub fn why_before(&self, loser: &Self) -> String {
        match (self.score.0, loser.score.0) {
            (Some(won), Some(lost)) if won > lost => format!("scores higher, {won} against {lost}"),
            (Some(_), None) => "has a score, and a variant without one is the last resort".into(),
            _ if self.variant != loser.variant => "ties with it and comes first by name".into(),
            _ => "ties with it and was found first".into(),
        }
    }
}
