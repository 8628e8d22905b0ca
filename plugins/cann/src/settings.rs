//! Settings from environment variables, which have the same names as in ggml's own CANN backend.

use std::ffi::OsString;
use std::num::NonZeroUsize;

const PREFIX: &str = "GGML_CANN_";
/// Each captured graph uses up ACL streams, and a device has only 1984 of those (1024 on the 310P).
const MAX_CACHE_CAPACITY: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolChoice {
    /// The virtual memory pool if the device supports it, otherwise the best-fit pool.
    Automatic,
    Virtual,
    BestFit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    pub capture: bool,
    /// Whether an ADD and the RMS_NORM after it may run as one operator.
    pub fusion: bool,
    pub cache_capacity: NonZeroUsize,
    pub pool: PoolChoice,
    pub pinned: bool,
    /// The smallest batch size at which an operation with weights in host memory is offloaded to the NPU.
    pub offload_min_batch: usize,
}

impl Settings {
    const DEFAULT: Self = Self {
        capture: false,
        fusion: true,
        cache_capacity: NonZeroUsize::new(12).unwrap(),
        pool: PoolChoice::Automatic,
        pinned: true,
        offload_min_batch: 32,
    };

    /// Returns the settings, and a warning for each variable that is invalid or unknown. An empty variable counts as
    /// unset.
    pub fn parse(environment: impl IntoIterator<Item = (OsString, OsString)>) -> (Self, Vec<String>) {
        let (mut settings, mut warnings) = (Self::DEFAULT, Vec::new());
        for (name, value) in environment {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if !value.trim().is_empty()
                && let Err(why) = settings.set(&name.to_ascii_uppercase(), &value.trim().to_ascii_lowercase())
            {
                warnings.push(format!("{}={value:?} is ignored: {why}", name.escape_debug()));
            }
        }
        (settings, warnings)
    }

    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        match name {
            "GGML_CANN_ACL_GRAPH" => self.capture = switch(value)?,
            "GGML_CANN_OPERATOR_FUSION" => self.fusion = switch(value)?,
            "GGML_CANN_NO_PINNED" => self.pinned = !switch(value)?,
            "GGML_CANN_GRAPH_CACHE_CAPACITY" => {
                let capacity = value.parse().ok().filter(|count: &NonZeroUsize| count.get() <= MAX_CACHE_CAPACITY);
                self.cache_capacity = capacity.ok_or(format!("use a number from 1 to {MAX_CACHE_CAPACITY}"))?;
            }
            "GGML_CANN_MEM_POOL" => {
                self.pool = match value {
                    "auto" => PoolChoice::Automatic,
                    "vmm" => PoolChoice::Virtual,
                    "best-fit" | "prio" | "leg" => PoolChoice::BestFit,
                    _ => return Err("use auto, vmm or best-fit".into()),
                }
            }
            "GGML_OP_OFFLOAD_MIN_BATCH" => self.offload_min_batch = value.parse().or(Err("use a whole number"))?,
            _ if name.starts_with(PREFIX) => return Err("this plugin has no such setting".into()),
            _ => {}
        }
        Ok(())
    }
}

fn switch(value: &str) -> Result<bool, &'static str> {
    match value {
        "on" | "1" | "yes" | "y" | "true" | "enable" => Ok(true),
        "off" | "0" | "no" | "n" | "false" | "disable" => Ok(false),
        _ => Err("use on or off"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(variables: &[(&str, &str)]) -> (Settings, Vec<String>) {
        Settings::parse(variables.iter().map(|&(name, value)| (name.into(), value.into())))
    }

    #[test]
    fn letter_case_and_spaces_do_not_matter() {
        let parsed = parse(&[
            ("GGML_CANN_ACL_GRAPH", " oN "),
            ("GGML_CANN_OPERATOR_FUSION", "Off"),
            ("ggml_cann_mem_pool", "Best-Fit"),
            ("GGML_CANN_NO_PINNED", "TRUE"),
            ("GGML_CANN_GRAPH_CACHE_CAPACITY", "3\n"),
            ("GGML_OP_OFFLOAD_MIN_BATCH", "0"),
        ]);
        let (cache_capacity, pool) = (NonZeroUsize::new(3).unwrap(), PoolChoice::BestFit);
        assert_eq!(
            parsed,
            (
                Settings { capture: true, fusion: false, cache_capacity, pool, pinned: false, offload_min_batch: 0 },
                vec![]
            )
        );
    }

    #[test]
    fn empty_and_unrelated_variables_change_nothing() {
        assert_eq!(parse(&[("GGML_CANN_NO_PINNED", ""), ("PATH", "/bin")]), (Settings::DEFAULT, vec![]));
    }

    #[test]
    fn junk_is_named_and_leaves_the_default() {
        for (name, value) in [
            ("GGML_CANN_ACL_GRAPH", "Maybe"),
            ("GGML_CANN_MEM_POOL", "内存"),
            ("GGML_CANN_GRAPH_CACHE_CAPACITY", "0"),
            ("GGML_CANN_GRAPH_CACHE_CAPACITY", "1025"),
            ("GGML_CANN_GRAPH_CACHE_CAPACITY", "12x"),
            ("GGML_OP_OFFLOAD_MIN_BATCH", "-1"),
            ("GGML_CANN_ACL_GRAPHS", "off"),
        ] {
            let (settings, warnings) = parse(&[(name, value)]);
            assert_eq!(settings, Settings::DEFAULT);
            assert!(matches!(&warnings[..], [one] if one.starts_with(&format!("{name}=\"{value}\" is ignored: "))));
        }
    }
}
