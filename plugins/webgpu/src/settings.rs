//! The plugin's settings, read from the `GGML_WEBGPU_*` environment variables.

use crate::engine::Tier;

#[derive(Clone, Copy)]
pub struct Settings {
    pub software: bool,
    pub profile: bool,
    pub highest_tier: Tier,
}

impl Settings {
    pub fn from_environment() -> Self {
        Self {
            software: switch("GGML_WEBGPU_SOFTWARE"),
            profile: switch("GGML_WEBGPU_PROFILE"),
            highest_tier: choice("GGML_WEBGPU_TIER", &Tier::ALL.map(|tier| (tier.name(), tier)))
                .unwrap_or(Tier::Matrix),
        }
    }
}

fn switch(variable: &str) -> bool {
    let on = ["1", "on", "true", "yes"].map(|word| (word, true));
    let off = ["0", "off", "false", "no"].map(|word| (word, false));
    choice(variable, &[on, off].concat()).unwrap_or(false)
}

fn choice<T: Copy>(variable: &str, choices: &[(&str, T)]) -> Option<T> {
    let value = std::env::var_os(variable)?;
    let value = value.to_string_lossy();
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value.trim()));
    if found.is_none() && !value.trim().is_empty() {
        let words: Vec<_> = choices.iter().map(|&(word, _)| word).collect();
        log::warn!("{variable}={value:?} is ignored: use one of {}", words.join(", "));
    }
    found.map(|&(_, choice)| choice)
}
