//! One fuzz target for each parser of bytes from outside. `ci/fuzz` drives them; no part of the library's API.
//!
//! A target panics when its parser does or breaks a promise, and otherwise says whether the input was accepted.

use crate::app::model::gguf;
use crate::loader::file_name::{PluginName, is_core};
use crate::loader::probe::message::{Inbox, Reply, encode};
use crate::os::library::{elf, exports, pe, system_cache};
use crate::{LoadOptions, Type};
use crate::{limits, text};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

pub use ggml_backend_bridge::fuzzing::{commands as bridge_commands, reply as bridge_reply};

/// An ELF library's headers.
pub fn elf(data: &[u8]) -> bool {
    exports::of_elf(data);
    let Ok(links) = elf::read(data) else { return false };
    assert!(data.starts_with(b"\x7fELF") && links.needed.iter().all(|name| name.len() <= limits::NAME_BYTES));
    true
}

/// A DLL's headers.
pub fn pe(data: &[u8]) -> bool {
    let Ok(links) = pe::parse(data) else { return false };
    assert!(data.starts_with(b"MZ") && links.needed.len() <= limits::DEPENDENCIES + 1);
    true
}

/// glibc's list of libraries.
pub fn system_cache(data: &[u8]) -> bool {
    let files = system_cache::lookup(data, "libc.so.6".as_ref());
    assert!(files.iter().all(|file| !file.as_os_str().as_bytes().contains(&0)));
    !files.is_empty()
}

/// A plugin's file name.
pub fn file_name(data: &[u8]) -> bool {
    let file = String::from_utf8_lossy(data);
    let any = PluginName::of_any(&file);
    assert!(!text::escape(&any).chars().any(text::is_hazard));
    let Some(name) = PluginName::parse(&file) else { return false };
    assert!(name == any && name == PluginName::from_short(&name.to_string()) && !is_core(&file));
    true
}

/// What a probe sends.
pub fn probe_message(data: &[u8]) -> bool {
    let mut inbox = Inbox::default();
    inbox.push(data);
    let Ok(Some(reply)) = inbox.pop::<Reply>() else { return false };
    let mut again = Inbox::default();
    again.push(&encode(&reply).expect("it was within the limit"));
    assert_eq!(again.pop(), Ok(Some(reply)));
    true
}

/// One value, in every variable of the load options.
pub fn variables(data: &[u8]) -> bool {
    let Ok(options) = LoadOptions::from_variables(|_| Some(OsStr::from_bytes(data).into())) else { return false };
    assert!(!options.timeout.is_zero() && options.paths.iter().all(|path| !path.as_os_str().is_empty()));
    true
}

/// A model's header.
pub fn gguf(data: &[u8]) -> bool {
    let blocks = |ty| [(Type::F32, (1, 4)), (Type::Q8_0, (32, 34))].into_iter().find(|it| it.0 == ty).map(|it| it.1);
    let Ok(model) = gguf::parse(std::io::Cursor::new(data), data.len() as u64, &blocks) else { return false };
    assert!(model.tensors.iter().all(|tensor| tensor.bytes <= data.len() as u64));
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    type Target = fn(&[u8]) -> bool;

    #[test]
    fn each_parser_takes_a_valid_input_and_survives_its_mutations() {
        let seeds = ggml_testkit::script("fuzz", &["--seeds"]);
        let targets: [(&str, Target); 9] = [
            ("bridge_commands", bridge_commands),
            ("bridge_reply", bridge_reply),
            ("elf", elf),
            ("pe", pe),
            ("system_cache", system_cache),
            ("file_name", file_name),
            ("probe_message", probe_message),
            ("variables", variables),
            ("gguf", gguf),
        ];
        for (name, target) in targets {
            let (seed, mut rng) = (std::fs::read(seeds.join(name)).unwrap(), fastrand::Rng::with_seed(3));
            assert!(target(&seed), "{name}");
            let mutate = |_| {
                let mut input = seed.clone();
                for _ in 0..rng.usize(1..5) {
                    // Headers come first.
                    let reach = if rng.bool() { input.len() } else { input.len().min(600) };
                    input[rng.usize(..reach)] = [0, 0xff, rng.u8(..)][rng.usize(..3)];
                }
                input.truncate(if rng.u8(..4) == 0 { rng.usize(..seed.len()) } else { seed.len() });
                target(&input)
            };
            let accepted = (0..1000).map(mutate).filter(|&accepted| accepted).count();
            assert!(accepted < 1000, "{name} accepts anything");
        }
    }
}
