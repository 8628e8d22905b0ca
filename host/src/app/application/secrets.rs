//! Keeping the secrets of a user's command out of a report, which people paste in public.

use std::ffi::OsString;

const MASK: &str = "YOUR-SECRET";
/// How the name of a secret option or variable ends. `-hft` is llama.cpp's short form of `--hf-token`.
const ENDINGS: [&str; 7] = ["key", "keys", "token", "secret", "password", "passwd", "-hft"];

/// The arguments, with a placeholder for the value in `--api-key VALUE`, `--api-key=VALUE` and `HF_TOKEN=VALUE`.
pub fn masked(arguments: &[OsString]) -> Vec<OsString> {
    let texts = Vec::from_iter(arguments.iter().map(|argument| argument.to_string_lossy()));
    let masks = masks_for(texts.iter().map(|text| &**text)).into_iter().zip(&texts);
    let masks = masks.map(|(mask, text)| mask.or_else(|| masked_line(text)));
    masks.zip(arguments).map(|(mask, argument)| mask.map_or_else(|| argument.clone(), OsString::from)).collect()
}

/// For an argument that is a whole command, as after `sh -c`. `None` if it has no secret.
fn masked_line(line: &str) -> Option<String> {
    let masks = masks_for(line.split_whitespace());
    let has_secret = masks.iter().any(Option::is_some);
    let mut masks = masks.into_iter();
    let pieces = line.split_inclusive(char::is_whitespace).map(|piece| {
        let word = piece.trim_end();
        let mask = if word.is_empty() { None } else { masks.next().flatten() };
        format!("{}{}", mask.as_deref().unwrap_or(word), &piece[word.len()..])
    });
    has_secret.then(|| pieces.collect())
}

/// What to show in place of each word that holds a secret.
fn masks_for<'a>(words: impl Iterator<Item = &'a str>) -> Vec<Option<String>> {
    let mut previous = "";
    let masks = words.map(|word| {
        let option = std::mem::replace(&mut previous, word);
        if option.starts_with('-') && names_secret(option) && !word.starts_with("--") {
            return Some(MASK.into());
        }
        word.split_once('=').filter(|(name, _)| names_secret(name)).map(|(name, _)| format!("{name}={MASK}"))
    });
    masks.collect()
}

fn names_secret(name: &str) -> bool {
    let is_a_name = !name.contains(|it: char| it == '=' || it.is_whitespace());
    is_a_name && ENDINGS.iter().any(|ending| name.to_ascii_lowercase().ends_with(ending))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_values_of_secrets_are_masked() {
        for (given, expected) in [
            ("--api_key|a b|--max-tokens|9", "--api_key|YOUR-SECRET|--max-tokens|9"),
            ("--Password=my key|x|HF_TOKEN=b|-hft|c", "--Password=YOUR-SECRET|x|HF_TOKEN=YOUR-SECRET|-hft|YOUR-SECRET"),
            ("-c|serve  --secret a\nwait", "-c|serve  --secret YOUR-SECRET\nwait"),
            ("--no-token|--api-key-file|keys|x", "--no-token|--api-key-file|keys|x"),
        ] {
            let [given, expected] = [given, expected].map(|it| Vec::from_iter(it.split('|').map(OsString::from)));
            assert_eq!(masked(&given), expected);
        }
    }
}
