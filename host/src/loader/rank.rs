//! The order of variants within a family, and of families.

use super::file_name::PluginName;
use crate::os::absolute;
use crate::{Error, Result};
use ggml_plugin_abi::variant::VariantRank;
use glob::{MatchOptions, Pattern};
use std::path::Path;

/// The smaller is the better. The fields count in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    preference: usize,
    variant: VariantRank,
}

impl Rank {
    /// `preference` is the index of the first `--prefer` glob that matches.
    pub fn new(preference: Option<usize>, score: Option<i32>, name: &PluginName, found: usize) -> Self {
        let preference = preference.unwrap_or(usize::MAX);
        Self { preference, variant: VariantRank::new(score, name.variant.clone(), found) }
    }

    /// Why `self` comes before `loser`, as the end of a sentence about the winner.
    pub fn why_before(&self, loser: &Self) -> String {
        if self.preference < loser.preference { "is preferred".into() } else { self.variant.why_before(&loser.variant) }
    }
}

/// A vendor's own API comes before a portable one, so that it gets a GPU that both can see. The CPU is last, as in ggml.
pub fn family_order(family: &str) -> (u8, &str) {
    let tier = match family {
        "vulkan" => 1,
        "opencl" | "webgpu" => 2,
        "cpu" => 3,
        _ => 0,
    };
    (tier, family)
}

/// The globs of `--exclude` or `--prefer`.
#[derive(Default)]
pub struct Globs(Vec<(String, Pattern)>);

impl Globs {
    pub fn new(option: &str, globs: &[String]) -> Result<Self> {
        let compile = |glob: &str| {
            let reason = |error: glob::PatternError| format!("{glob:?} is not a glob: {}", error.msg);
            let literal = is_path_of_a_file(glob).then(|| Pattern::escape(&absolute(glob.as_ref()).to_string_lossy()));
            let pattern = Pattern::new(literal.as_deref().unwrap_or(glob));
            Ok((glob.into(), pattern.map_err(|error| Error::Setting { name: option.into(), reason: reason(error) })?))
        };
        let lists =
            globs.iter().flat_map(|list| list.splitn(if is_path_of_a_file(list) { 1 } else { usize::MAX }, ','));
        lists.map(str::trim).map(compile).collect::<Result<_>>().map(Self)
    }

    /// The first glob that matches, with its index.
    pub fn first_match(&self, path: &Path, name: &PluginName) -> Option<(usize, &str)> {
        let whole = path.to_string_lossy();
        let file = path.file_name().unwrap_or_default().to_string_lossy();
        let short = name.to_string();
        let names = [&*file, &short, &name.family, name.variant.as_deref().unwrap_or(&short)];
        let any_case = MatchOptions { case_sensitive: false, ..MatchOptions::new() };
        let matches = |glob: &Pattern| {
            // Otherwise `*cuda*` would also drop the CPU plugins in a folder `llama-cuda`.
            if glob.as_str().contains(std::path::is_separator) {
                return glob.matches_with(&whole, any_case);
            }
            names.iter().any(|name| glob.matches_with(name, any_case))
        };
        self.0.iter().enumerate().find(|(_, glob)| matches(&glob.1)).map(|(index, glob)| (index, glob.0.as_str()))
    }
}

/// Such a text means that file, whatever brackets or commas are in it.
fn is_path_of_a_file(text: &str) -> bool {
    text.contains(std::path::is_separator) && Path::new(text).is_file()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// A preference, a score and a variant, from so few values that ties are common.
    type Entry = (Option<usize>, Option<i32>, Option<String>);

    fn entries() -> impl Strategy<Value = Vec<Entry>> {
        let score = prop::option::of(prop_oneof![1..4, Just(i32::MAX)]);
        prop::collection::vec((prop::option::weighted(0.2, 0..2_usize), score, prop::option::of("[ab]{1,2}")), 1..12)
    }

    /// Best first, each with the place in which it was found.
    fn ranked(entries: &[Entry]) -> Vec<(usize, Entry)> {
        let mut ranked: Vec<_> = entries.iter().cloned().enumerate().rev().collect();
        ranked.sort_by_key(|(found, (preference, score, variant))| {
            Rank::new(*preference, *score, &PluginName { family: "cpu".into(), variant: variant.clone() }, *found)
        });
        ranked
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_winner_is_preferred_then_scores_highest_then_is_first_by_name_then_by_place(entries in entries()) {
            let mut left: Vec<_> = entries.iter().cloned().enumerate().collect();
            let preference = entries.iter().filter_map(|entry| entry.0).min();
            left.retain(|(_, entry)| entry.0 == preference);
            let score = left.iter().filter_map(|(_, entry)| entry.1).max();
            left.retain(|(_, entry)| entry.1 == score);
            let variant = left.iter().map(|(_, entry)| entry.2.clone()).min().unwrap();
            left.retain(|(_, entry)| entry.2 == variant);
            prop_assert_eq!(&ranked(&entries)[0], &left[0]);
        }

        #[test]
        fn the_order_of_a_folder_does_not_change_the_ranking(
            (entries, shuffled) in entries().prop_flat_map(|all| (Just(all.clone()), Just(all).prop_shuffle()))
        ) {
            let order = |entries| Vec::from_iter(ranked(entries).into_iter().map(|(_, entry)| entry));
            prop_assert_eq!(order(&entries), order(&shuffled));
        }
    }
}
