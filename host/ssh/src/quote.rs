//! Turning words into a command line. SSH sends one string, which the account's login shell splits again, and that
//! shell may be of the Bourne or the C family.

use davit_model::{Error, ErrorKind, Result};

/// The line is one argument of the login shell, and Linux allows an argument 128 KiB.
const MAX_LINE_BYTES: usize = 100 << 10;

pub(crate) fn command_line(words: &[String]) -> Result<String> {
    let invalid = |why: &str| Err(Error::new(ErrorKind::Invalid, why));
    if words.first().is_none_or(|program| program.is_empty() || program.starts_with('-')) {
        return invalid("a command needs a program, whose name does not start with a hyphen");
    }
    if words.iter().any(|word| word.contains('\0')) {
        return invalid("a command's words may hold no NUL");
    }
    let mut line = words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ");
    // No way to quote a newline suits both families, so such a line travels escaped, and `sh` restores and runs it.
    if line.contains('\n') {
        let escaped = line.replace('\\', r"\\").replace('\n', r"\n");
        line = format!(r#"/bin/sh -c 'eval "exec $(printf %b "$1")"' sh {}"#, quoted(&escaped));
    }
    if line.len() > MAX_LINE_BYTES {
        return invalid("a command may have 100 KiB once it is quoted; send the rest as its input");
    }
    Ok(line)
}

/// Some shells see `!` and `\` even between single quotes, but all accept a backslash before them outside.
fn quoted(word: &str) -> String {
    let mut text = String::new();
    let mut inside = false;
    for character in word.chars() {
        let is_special = matches!(character, '\'' | '!' | '\\');
        if is_special == inside {
            text.push('\'');
            inside = !inside;
        }
        if is_special {
            text.push('\\');
        }
        text.push(character);
    }
    match (inside, word.is_empty()) {
        (true, _) => text + "'",
        (false, true) => "''".into(),
        (false, false) => text,
    }
}

/// The words as a person would type them into `sh`, with quotes only where they are needed.
pub fn readable(words: &[String]) -> String {
    let is_plain =
        |word: &str| !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "%+,-./:=@_".contains(c));
    let shown =
        |word: &String| if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) };
    words.iter().map(shown).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, failure_persistence: None, ..ProptestConfig::default() })]

        /// The end-to-end tests try the other login shells.
        #[test]
        fn a_shell_gets_each_word_as_it_was(words in prop::collection::vec(r#"[a-cn0é '"\\!$`()*?~#;&|<>{}%\n\r\t=-]{0,12}"#, 1..6)) {
            let command = [vec!["printf".into(), r"%s\0".into()], words.clone()].concat();
            let printed = Command::new("sh").arg("-c").arg(command_line(&command).unwrap()).output().unwrap().stdout;
            prop_assert_eq!(String::from_utf8(printed).unwrap(), words.join("\0") + "\0");
        }
    }

    #[test]
    fn what_no_shell_could_take_is_refused() {
        for words in [vec![], vec![String::new()], vec!["a".into(), "\0".into()], vec!["a".repeat(MAX_LINE_BYTES)]] {
            assert_eq!(command_line(&words).unwrap_err().kind, ErrorKind::Invalid);
        }
    }
}
