//! Making text that others wrote fit to show.

/// Guests and backends write some of what is shown, and must not steer the terminal.
pub fn one_line(text: &str) -> String {
    text.replace(char::is_control, " ")
}
