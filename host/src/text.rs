//! Text from plugins and file names, made safe to show.

/// Whether a character can move a terminal's cursor, reorder or break the text around it, or is forbidden in XML.
pub fn is_hazard(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{fffe}' | '\u{ffff}')
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text on one line, with each character that is unsafe to print written as an escape sequence.
pub fn escape(text: impl std::fmt::Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        if is_hazard(character) {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    #[test]
    fn hazards_are_spelled_out_and_other_scripts_stay() {
        assert_eq!(super::escape("é\x1b[2J\n显卡\u{9b}\u{202e}"), "é\\u{1b}[2J\\n显卡\\u{9b}\\u{202e}");
    }
}
