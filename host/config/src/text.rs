//! Making text that others wrote fit to show.

/// No name, path or digest that a person reads is longer than this, so a longer word is a value gone wrong.
const LONGEST_WORD: usize = 300;
const LONGEST_LINE: usize = 1500;
const LONGEST_MESSAGE: usize = 6000;

/// Guests and backends write some of what is shown, and must not steer the terminal.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// An error with its causes, for a person to read. Errors quote values, and a value in a file can be megabytes long.
pub fn describe(error: &anyhow::Error) -> String {
    abbreviate(&format!("{error:#}"))
}

/// Cuts the middle out of whatever is too long. The end is kept, because it says how to mend the fault.
pub fn abbreviate(message: &str) -> String {
    let abbreviate_line = |line: &str| {
        let words: Vec<_> = line.split(' ').map(|word| without_middle(word, LONGEST_WORD)).collect();
        without_middle(&words.join(" "), LONGEST_LINE)
    };
    // First a rough cut, so that the work does not grow with the value.
    let lines: Vec<_> = without_middle(message, 100 * LONGEST_MESSAGE).split('\n').map(abbreviate_line).collect();
    without_middle(&lines.join("\n"), LONGEST_MESSAGE)
}

fn without_middle(text: &str, longest: usize) -> String {
    if text.len() <= longest {
        return text.to_owned();
    }
    let start = &text[..text.floor_char_boundary(longest / 3)];
    let end = &text[text.ceil_char_boundary(text.len() - longest / 3)..];
    format!("{start}[…]{end}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_huge_value_is_cut_and_the_advice_stays() {
        for piece in ["x", "é", "two words ", "line\n"] {
            let message = abbreviate(&format!("f.toml:1: `{}` is not a port; use a number", piece.repeat(1 << 20)));
            assert!(message.len() <= LONGEST_MESSAGE, "{piece:?}: {}", message.len());
            assert!(message.starts_with("f.toml:1: `") && message.ends_with("` is not a port; use a number"));
        }
    }

    #[test]
    fn an_ordinary_message_is_untouched() {
        let message = "put these lines in its table:\n\n[node.grants]\nfiles = [\"a\",  \"b\"]\n";
        assert_eq!(abbreviate(message), message);
    }
}
