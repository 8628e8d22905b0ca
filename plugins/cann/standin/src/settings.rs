//! The `ACL_STANDIN_*` settings: the simulated hardware, and the failures to inject.

use std::collections::BTreeSet;

const NAMES: [&str; 9] = ["DEVICES", "MEMORY", "CHIP", "VMM", "PEER", "FAIL", "FAIL_CODE", "FAULT", "REPORT"];
pub const MAX_DEVICES: usize = 16;

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Chip {
    #[default]
    Ascend910B,
    Ascend310P,
}

/// A parsed `FAIL` or `FAULT` setting. It fires on the `nth` call or kernel, and on every later one if `stays` is set.
/// With a `function`, only calls of that function count.
pub struct Trigger {
    function: Option<String>,
    nth: u64,
    stays: bool,
    seen: u64,
}

impl Trigger {
    fn parse(text: &str) -> Option<Self> {
        let (function, count) = text.split_once(':').map_or((None, text), |(name, count)| (Some(name.into()), count));
        let nth = count.strip_suffix('+').unwrap_or(count).parse().ok().filter(|&nth| nth > 0)?;
        Some(Self { function, nth, stays: count.ends_with('+'), seen: 0 })
    }

    pub fn fires(&mut self, function: &str) -> bool {
        if self.function.as_ref().is_some_and(|wanted| !wanted.eq_ignore_ascii_case(function)) {
            return false;
        }
        self.seen += 1;
        self.seen == self.nth || (self.stays && self.seen > self.nth)
    }
}

#[derive(Default)]
pub struct Settings {
    installed: usize,
    visible: Option<BTreeSet<usize>>,
    pub memory: usize,
    pub chip: Chip,
    pub vmm: bool,
    pub peer: bool,
    pub fail: Option<Trigger>,
    pub fail_code: Option<i32>,
    pub fault: Option<Trigger>,
    pub report: Option<String>,
    /// The error message for an invalid environment variable, with which `aclInit` then fails.
    pub complaint: Option<String>,
}

impl Settings {
    pub fn from_environment() -> Self {
        let variable = |name: &str| std::env::var_os(name).unwrap_or_default().to_string_lossy().into_owned();
        let mut settings = Self::default();
        for name in NAMES {
            if let Err(complaint) = settings.set(name, &variable(&format!("ACL_STANDIN_{name}"))) {
                settings.complaint = Some(complaint);
            }
        }
        let visible = variable("ASCEND_RT_VISIBLE_DEVICES");
        if !visible.is_empty() {
            settings.visible = Some(visible.split(',').map_while(|id| id.trim().parse().ok()).collect());
        }
        settings
    }

    pub fn devices(&self) -> usize {
        self.visible.as_ref().map_or(self.installed, |visible| visible.range(..self.installed).count())
    }

    pub fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let name = name.to_ascii_uppercase();
        self.try_set(&name, value.trim()).ok_or_else(|| format!("ACL_STANDIN_{name} cannot be {value:?}"))
    }

    fn try_set(&mut self, name: &str, value: &str) -> Option<()> {
        let lower = value.to_ascii_lowercase();
        let or = |default| if value.is_empty() { default } else { lower.as_str() };
        match name {
            "DEVICES" => self.installed = or("1").parse().ok().filter(|&count| count <= MAX_DEVICES)?,
            "MEMORY" => self.memory = bytes(or("8g"))?,
            "CHIP" if or("910b") == "910b" => self.chip = Chip::Ascend910B,
            "CHIP" if lower == "310p" => self.chip = Chip::Ascend310P,
            "VMM" => self.vmm = switch(or("on"))?,
            "PEER" => self.peer = switch(or("on"))?,
            "FAIL" => self.fail = optional(value, Trigger::parse)?,
            "FAIL_CODE" => self.fail_code = optional(value, |text| text.parse().ok().filter(|&code| code != 0))?,
            "FAULT" => self.fault = optional(value, |text| Trigger::parse(text).filter(|t| t.function.is_none()))?,
            "REPORT" => self.report = optional(value, |path| Some(path.into()))?,
            _ => return None,
        }
        Some(())
    }
}

fn optional<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Option<T>> {
    if text.is_empty() { Some(None) } else { parse(text).map(Some) }
}

fn switch(text: &str) -> Option<bool> {
    match text {
        "on" | "1" | "true" | "yes" => Some(true),
        "off" | "0" | "false" | "no" => Some(false),
        _ => None,
    }
}

fn bytes(text: &str) -> Option<usize> {
    let scaled =
        [('k', 10), ('m', 20), ('g', 30)].iter().find_map(|&(unit, bits)| Some((text.strip_suffix(unit)?, bits)));
    let (number, bits) = scaled.unwrap_or((text, 0));
    number.parse::<usize>().ok()?.checked_mul(1 << bits)
}
