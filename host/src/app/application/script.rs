//! Reading a launcher script, without running it, to learn which program it starts.

use super::files::{self, folder_of, has_extension};
use super::view::LIBRARY_PATH;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// How much of a script is read.
const SCRIPT_BYTES: u64 = 64 << 10;
/// How many of the programs that a script names are looked at.
const PROGRAMS: usize = 32;
/// The longest value of a variable. Without a limit, a few lines that double a variable would fill the memory.
const VALUE_BYTES: usize = 32 << 10;
/// Marks a value that only running the script would tell. The rest of it is a guess, good enough to look for a program.
const UNKNOWN: &str = "\u{1}";
/// The commands with which scripts work out their own folder.
const PATH_COMMANDS: [&str; 4] = ["dirname", "readlink", "realpath", "cd "];

pub struct Script {
    pub text: String,
    pub language: Language,
}

pub enum Language {
    Python {
        interpreter: Option<PathBuf>,
    },
    JavaScript,
    Shell {
        /// The programs and scripts that it names. Those of its last lines come first.
        programs: Vec<PathBuf>,
        /// The variables that it exports whatever happens.
        variables: Vec<(OsString, OsString)>,
    },
}

impl Script {
    /// `None` if the file is no script. `inherited` are the variables that an outer wrapper has exported.
    pub fn read(file: &Path, inherited: &[(OsString, OsString)]) -> Option<Self> {
        let bytes = files::start_of(file, SCRIPT_BYTES);
        let text = String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned();
        let interpreter = interpreter_of(&text);
        let runs_on = |name: &str| interpreter.iter().any(|program| files::program_name(program).starts_with(name));
        let language = if runs_on("python") || interpreter.is_none() && has_extension(file, &["py"]) {
            let named = interpreter.and_then(|it| files::program_at(&it).or_else(|| files::on_path(&it)));
            let usual = || ["python3", "python"].iter().find_map(|name| files::on_path(name.as_ref()));
            Language::Python { interpreter: named.or_else(usual) }
        } else if runs_on("node") || has_extension(file, &["js", "mjs", "cjs", "ts"]) {
            Language::JavaScript
        } else if interpreter.is_some() || has_extension(file, &["sh", "cmd", "bat"]) {
            Shell::new(file, inherited).read(&text)
        } else {
            return None;
        };
        Some(Self { text, language })
    }
}

/// The program in a `#!` line, looking past `env`.
fn interpreter_of(text: &str) -> Option<PathBuf> {
    let mut words = text.lines().next()?.strip_prefix("#!")?.split_whitespace();
    let first = words.next()?;
    let program = if first.ends_with("/env") { words.find(|word| !word.starts_with('-'))? } else { first };
    Some(program.into())
}

/// As much of a shell as wrapper scripts use: assignments, variables, and ways to say "my own folder".
struct Shell {
    script: PathBuf,
    is_batch: bool,
    values: BTreeMap<String, String>,
    exported: BTreeMap<OsString, OsString>,
}

impl Shell {
    fn new(script: &Path, inherited: &[(OsString, OsString)]) -> Self {
        let (is_batch, exported) = (has_extension(script, &["cmd", "bat"]), inherited.iter().cloned().collect());
        Self { script: files::real(script), is_batch, values: BTreeMap::new(), exported }
    }

    fn read(mut self, text: &str) -> Language {
        let (mut lines, mut blocks) = (Vec::new(), Blocks::default());
        for line in text.replace("\\\n", " ").lines().filter(|line| !line.trim_start().starts_with('#')) {
            let words = self.words_of(line);
            let is_exported = words.iter().any(|word| word == "export" || !word.contains('='));
            // An indented line is in a branch, even one that we have not recognized.
            let is_indented = line.starts_with(char::is_whitespace);
            for (word, is_certain) in words.iter().zip(blocks.certainty_of(&words)) {
                self.assign(word, is_exported, is_certain && !is_indented);
            }
            lines.push(words);
        }
        let mut programs = Vec::new();
        for program in lines.iter().rev().flatten().filter_map(|word| self.program_named(word)) {
            if programs.len() < PROGRAMS && !programs.contains(&program) {
                programs.push(program);
            }
        }
        Language::Shell { programs, variables: self.exported.into_iter().collect() }
    }

    fn words_of(&self, line: &str) -> Vec<String> {
        if self.is_batch {
            let line = line.replace("%~dp0", &format!("{}/", folder_of(&self.script).display())).replace('\\', "/");
            return shlex::split(line.trim_start_matches('@')).unwrap_or_default();
        }
        // Values are put in after the split, so that one with spaces or quotes stays one word.
        let (line, values) = self.without_expansions(line);
        let mut values = values.into_iter();
        let mut fill = |word: String| {
            let pieces = word.split('\0').enumerate();
            pieces
                .map(|(at, piece)| if at == 0 { piece.into() } else { values.next().unwrap_or_default() + piece })
                .collect()
        };
        shlex::split(&line.replace(';', " ; ")).unwrap_or_default().into_iter().map(&mut fill).collect()
    }

    /// The line with a NUL in place of each `$` expansion, and the values of these.
    fn without_expansions(&self, mut rest: &str) -> (String, Vec<String>) {
        let (mut line, mut values) = (String::new(), Vec::new());
        while let Some((before, after)) = rest.split_once('$') {
            let (expansion, remainder) = after.split_at(expansion_length(after));
            line.extend([before, "\0"]);
            values.push(self.value_of(expansion));
            rest = remainder;
        }
        (line + rest, values)
    }

    /// The value of what follows a `$`. A command's output is known only if it names the script or a folder above it.
    fn value_of(&self, expansion: &str) -> String {
        if let Some(command) = expansion.strip_prefix('(') {
            let is_about_a_path = PATH_COMMANDS.iter().any(|name| command.contains(name));
            let innermost = command.rsplit_once('$').map(|(_, inner)| inner.split_at(expansion_length(inner)));
            let Some((inner, after)) = innermost.filter(|(inner, _)| is_about_a_path && !inner.starts_with('(')) else {
                return UNKNOWN.into();
            };
            let steps_up = command.matches("dirname").count() + after.matches("/..").count();
            return Path::new(&self.value_of(inner))
                .ancestors()
                .nth(steps_up)
                .map(|it| it.display().to_string())
                .unwrap_or_default();
        }
        let inside = expansion.trim_start_matches('{').trim_end_matches('}');
        let (name, modifier) = inside.split_at(inside.find(|it| !is_name_character(it)).unwrap_or(inside.len()));
        let value = match name {
            "0" | "BASH_SOURCE" => self.script.display().to_string(),
            _ => self.values.get(name).cloned().unwrap_or_else(|| self.variable(name)),
        };
        match modifier.strip_prefix(":-") {
            Some(default) if value.is_empty() && !default.contains('$') => default.into(),
            Some(_) if value.is_empty() => UNKNOWN.into(),
            _ if modifier.ends_with("%/*") => folder_of(value.as_ref()).display().to_string(),
            _ if modifier.starts_with(":+:") && !value.is_empty() => format!(":{value}"),
            _ if modifier.starts_with(":+$") && modifier.ends_with(':') && !value.is_empty() => format!("{value}:"),
            _ if modifier.starts_with(":+") && value.is_empty() => value,
            _ if name.is_empty() || name != "0" && name.starts_with(|it: char| it.is_ascii_digit()) => UNKNOWN.into(),
            _ if modifier.is_empty() || [":-", "-", "[0]"].iter().any(|it| modifier.starts_with(it)) => value,
            _ => format!("{UNKNOWN}{value}"),
        }
    }

    fn variable(&self, name: &str) -> String {
        let exported = self.exported.get(&OsString::from(name)).cloned();
        let inherited = || std::env::vars_os().find(|(known, _)| known == name).map(|(_, value)| value);
        exported.or_else(inherited).unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Handles a word of the form `NAME=VALUE`, and the name in `export NAME`.
    fn assign(&mut self, word: &str, is_exported: bool, is_certain: bool) {
        let known = || Some((word, self.values.get(word)?.clone()));
        let Some((name, value)) = word.split_once('=').map(|(name, value)| (name, value.into())).or_else(known) else {
            return;
        };
        if name.is_empty() || !name.chars().all(is_name_character) || value.len() > VALUE_BYTES || value.contains('\0')
        {
            return;
        }
        let is_known = |text: &str| is_certain && !text.contains(UNKNOWN) && !text.contains('`');
        if name == LIBRARY_PATH {
            let folders = Vec::from_iter(value.split(':').filter(|folder| is_known(folder))).join(":");
            self.exported.extend((is_exported && !folders.is_empty()).then(|| (name.into(), folders.into())));
        } else if !is_known(&value) {
            self.exported.remove(&OsString::from(name));
        // The child that asks the libraries is our own program, which must not get the application's preloads.
        } else if is_exported && name != "LD_PRELOAD" {
            self.exported.insert(name.into(), value.clone().into());
        }
        self.values.insert(name.into(), if is_certain { value } else { format!("{UNKNOWN}{value}") });
    }

    fn program_named(&self, word: &str) -> Option<PathBuf> {
        let word = files::with_home(word.replace(UNKNOWN, "").as_ref());
        // A wrapper that starts `./program` has changed to its own folder before.
        let beside = folder_of(&self.script).join(&word);
        let is_bare = word.file_name() == Some(word.as_os_str());
        let script = (has_extension(&beside, &["py", "js", "mjs"]) && beside.is_file()).then(|| beside.clone());
        script
            .or_else(|| files::on_path(&word))
            .or_else(|| files::program_at(&beside).filter(|_| self.is_batch || !is_bare))
    }
}

/// Follows the branches, loops and functions of a script, whose commands may never run.
#[derive(Default)]
struct Blocks {
    depth: usize,
}

impl Blocks {
    /// For each word of the next line, whether it is reached whatever happens.
    fn certainty_of(&mut self, words: &[String]) -> Vec<bool> {
        let (mut previous, mut is_conditional) = (";", false);
        let certainty = words.iter().map(|word| {
            let starts_command =
                [";", "&&", "||", "|", "then", "else", "do", "{"].contains(&previous) || previous.ends_with(')');
            match word.as_str() {
                "if" | "case" | "for" | "while" | "until" if starts_command => self.depth += 1,
                "fi" | "esac" | "done" | "}" if starts_command => self.depth = self.depth.saturating_sub(1),
                "&&" | "||" => is_conditional = true,
                _ => self.depth += usize::from(word == "{" || word.ends_with("(){")),
            }
            previous = word;
            self.depth == 0 && !is_conditional
        });
        certainty.collect()
    }
}

fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// How much of the text after a `$` belongs to the expansion.
fn expansion_length(text: &str) -> usize {
    let (open, close) = match text.chars().next() {
        Some('(') => ('(', ')'),
        Some('{') => ('{', '}'),
        _ => return text.find(|it| !is_name_character(it)).unwrap_or(text.len()),
    };
    let mut depth = 0;
    let mut closes = |character: char| {
        depth += i32::from(character == open) - i32::from(character == close);
        depth == 0
    };
    text.char_indices().find(|(_, character)| closes(*character)).map_or(text.len(), |(at, _)| at + 1)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn shell() -> Shell {
        Shell::new(Path::new("/opt/my app/bin/start"), &[])
    }

    #[test]
    fn the_usual_ways_to_name_the_scripts_folder_are_understood() {
        for way in [
            r#""$(dirname "$0")""#,
            r#"$(dirname -- "$(readlink -f "$0")")"#,
            r#""$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)""#,
            r#""${0%/*}""#,
        ] {
            assert_eq!(shell().words_of(&format!("exec {way}/real \"$@\""))[1], "/opt/my app/bin/real", "{way}");
        }
        assert_eq!(shell().words_of(r#"ROOT=$(cd "$(dirname "$0")/.." && pwd)"#), ["ROOT=/opt/my app"]);
    }

    #[test]
    fn only_variables_that_are_certainly_exported_are_kept() {
        let text = "HERE=${0%/*}\nexport A=$HERE/lib\nif x; then\n  export B=1\nfi\nC=2\nexport C\nD=3 exec y";
        let Language::Shell { variables, .. } = shell().read(text) else { panic!("it is a shell script") };
        let expected = [("A", "/opt/my app/bin/lib"), ("C", "2"), ("D", "3")];
        assert_eq!(variables, expected.map(|(name, value)| (name.into(), value.into())));
    }

    #[test]
    fn a_value_that_only_a_run_would_tell_is_not_exported() {
        for text in [
            "if x; then\nexport A=0\nfi",
            "if x; then export A=0; fi",
            "[ -e x ] && export A=0",
            "case $1 in\nx) export A=0;;\nesac",
            "f() {\nexport A=0\n}",
            "export A=$(pick-gpu)",
            "export A=$(cat $0)",
            "export A=`pick-gpu`",
            "export A=$1",
            "export A=1\nif x; then\n  A=0\nfi",
            "if x; then\n  B=0\nfi\nexport A=$B",
        ] {
            let text = format!("{text}\nexport LD_LIBRARY_PATH=$(x)/lib:/known");
            let Language::Shell { variables, .. } = shell().read(&text) else { panic!("it is a shell script") };
            assert_eq!(variables, [(LIBRARY_PATH.into(), "/known".into())], "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_is_read_without_a_panic(text in r#"([$(){}"'=;%/*:+ \n\\é0A\x00-]|dirname|export ){0,60}"#) {
            prop_assert!(matches!(shell().read(&text), Language::Shell { .. }), "{text}");
        }
    }
}
