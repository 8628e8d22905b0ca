//! The higher score that `ggml-host tune` gives this plugin after measuring it to beat a variant that outscores it.
//!
//! The score is kept in a file beside the plugin, with a description of the CPU and of the folder's ggml libraries. It
//! holds only while that description is true, so the plugin never displaces a variant that it was not measured against.

use ggml_plugin_sdk::abi::Module;
use ggml_plugin_sdk::abi::variant::FileName;
use ggml_plugin_sdk::log;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// The file's name.
pub const FILE: &str = ".ggml-host-tuning";
const FIRST_LINE: &str = "ggml-host tuning, format 1";
/// How much of a library is hashed. Its start has the build ID or the link time, and the size of each segment.
const HASHED_BYTES: u64 = 4096;
const LARGEST_FILE: u64 = 1 << 16;

/// The content of the file that gives the plugin in `folder` this score on this CPU.
pub fn describe(folder: &Path, score: u32) -> io::Result<String> {
    let mut libraries = Vec::new();
    for entry in folder.read_dir()? {
        let (file, name) = entry.map(|entry| (entry.path(), entry.file_name().to_string_lossy().into_owned()))?;
        let short = FileName::parse(&name).map_or("", |name| name.short);
        // This plugin's own file is left out, so that updating it keeps the score.
        if (short.starts_with("cpu") && !short.starts_with("cpu-rs") || short.starts_with("base")) && file.is_file() {
            let (size, hash) = (file.metadata()?.len(), fnv(&start_of(&file, HASHED_BYTES)?));
            libraries.push(format!("library {name:?} {size} {hash:016x}\n"));
        }
    }
    libraries.sort();
    Ok(format!("{FIRST_LINE}\nscore {score}\ncpu {}\n{}", processor(), libraries.concat()))
}

/// The plugin's score: `usual`, unless a file beside the plugin gives a higher one that still holds.
pub(crate) fn score(usual: u32) -> u32 {
    Module::this().and_then(|plugin| tuned_score(plugin.path().parent()?)).map_or(usual, |tuned| tuned.max(usual))
}

fn tuned_score(folder: &Path) -> Option<u32> {
    let file = Some(folder.join(FILE)).filter(|file| file.is_file())?;
    let text = String::from_utf8(start_of(&file, LARGEST_FILE).ok()?).ok()?;
    let score = text.lines().nth(1)?.strip_prefix("score ")?.parse().ok()?;
    let holds = describe(folder, score).ok()?.lines().eq(text.trim_start_matches('\u{feff}').lines());
    if !holds {
        log::info!("CPU: {} is for another CPU or other libraries; run `ggml-host tune` again", file.display());
    }
    holds.then_some(score)
}

fn start_of(file: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)?.take(length).read_to_end(&mut bytes).map(|_| bytes)
}

/// FNV-1a. Unlike the standard library's hash, it is the same in every build.
fn fnv(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}

/// The name, the model number and the instruction sets. A virtual machine may give one name to many models.
#[cfg(target_arch = "x86_64")]
fn processor() -> String {
    let (model, features) = (raw_cpuid::cpuid!(1).eax, raw_cpuid::cpuid!(7, 0));
    format!("{} {model:x} {:x} {:x}", crate::system::processor_name(), features.ebx, features.ecx)
}

/// The model of the first core, and the instruction sets.
#[cfg(not(target_arch = "x86_64"))]
fn processor() -> String {
    let model = std::fs::read_to_string("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1");
    #[cfg(target_os = "linux")]
    // SAFETY: `getauxval` has no preconditions.
    let features = [libc::AT_HWCAP, libc::AT_HWCAP2].map(|kind| unsafe { libc::getauxval(kind) });
    #[cfg(not(target_os = "linux"))]
    let features = std::env::var_os("PROCESSOR_IDENTIFIER");
    format!("{} {features:x?}", model.unwrap_or_default().trim())
}
