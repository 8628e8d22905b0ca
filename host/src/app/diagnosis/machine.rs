//! This command and this machine, as a bug report needs them.

use serde::Serialize;

#[derive(Serialize)]
pub struct HostReport {
    pub version: &'static str,
    pub os: String,
    pub cpu: String,
    pub cpu_features: Vec<&'static str>,
}

impl HostReport {
    pub fn new() -> Self {
        let os = format!("{}, {}", system_name(), std::env::consts::ARCH);
        Self { version: env!("CARGO_PKG_VERSION"), os, cpu: cpu_name(), cpu_features: cpu_features() }
    }
}

#[cfg(target_os = "linux")]
fn system_name() -> String {
    let distribution = field_of("/etc/os-release", "PRETTY_NAME", '=');
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let linux = format!("Linux {}", kernel.trim());
    Vec::from_iter(distribution.into_iter().chain([linux])).join(", ")
}

#[cfg(windows)]
fn system_name() -> String {
    "Windows".into()
}

/// The value in the first line of a file that has the form `KEY SEPARATOR VALUE`.
#[cfg(target_os = "linux")]
fn field_of(file: &str, key: &str, separator: char) -> Option<String> {
    let text = std::fs::read_to_string(file).ok()?;
    let (_, value) = text.lines().filter_map(|line| line.split_once(separator)).find(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches('"').to_owned())
}

#[cfg(target_arch = "x86_64")]
fn cpu_name() -> String {
    raw_cpuid::CpuId::new().get_processor_brand_string().map_or("unknown".into(), |brand| brand.as_str().trim().into())
}

#[cfg(not(target_arch = "x86_64"))]
fn cpu_name() -> String {
    // Most Arm CPUs have no name there, only the numbers of their maker and their design.
    let numbers =
        ["CPU implementer", "CPU part"].map(|key| Some(format!("{key} {}", field_of("/proc/cpuinfo", key, ':')?)));
    let numbers = Vec::from_iter(numbers.into_iter().flatten()).join(", ");
    field_of("/proc/cpuinfo", "model name", ':').unwrap_or(numbers)
}

/// The features that ggml's kernels can use, among those that the CPU has and the system has enabled.
pub fn cpu_features() -> Vec<&'static str> {
    macro_rules! detected {
        ($test:ident: $($feature:tt)*) => { vec![$(($feature, std::arch::$test!($feature))),*] };
    }

    #[cfg(target_arch = "x86_64")]
    let features = detected!(is_x86_feature_detected:
        "sse3" "ssse3" "sse4.2" "avx" "avx2" "fma" "f16c" "bmi2" "avxvnni" "avx512f" "avx512bw" "avx512vbmi" "avx512vnni" "avx512bf16");
    #[cfg(target_arch = "aarch64")]
    let features = detected!(is_aarch64_feature_detected: "neon" "fp16" "dotprod" "i8mm" "bf16" "sve" "sve2");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    let features: Vec<(&str, bool)> = Vec::new();
    features.into_iter().filter(|(_, is_present)| *is_present).map(|(name, _)| name).collect()
}
