//! What the user is told. Standard output belongs to the tasks' logs, or to JSON, and the rest goes to standard error.
//!
//! Failures to write are ignored: a reader that has left, such as `head`, must not stop the tasks or the clean-up.

use std::io::{Write, stderr, stdout};
use std::sync::atomic::{AtomicBool, Ordering};

static BAR_IS_SHOWN: AtomicBool = AtomicBool::new(false);
const ERASE_LINE: &str = "\r\x1b[K";

pub fn say(message: impl std::fmt::Display) {
    let mut terminal = stderr().lock();
    erase_bar(&mut terminal);
    let _ = terminal.write_all(format!("davit: {message}\n").as_bytes());
}

pub fn print(bytes: &[u8]) {
    let mut output = stdout().lock();
    erase_bar(&mut stderr());
    let _ = output.write_all(bytes).and_then(|()| output.flush());
}

/// One line of `--json`.
pub fn emit(event: &serde_json::Value) {
    print(format!("{event}\n").as_bytes());
}

/// Draws a line that the next output replaces.
pub fn show_bar(line: &str) {
    let mut terminal = stderr().lock();
    // Wrapping is off meanwhile, because only one row is erased.
    let _ = terminal.write_all(format!("{ERASE_LINE}\x1b[?7l{line}\x1b[?7h").as_bytes());
    BAR_IS_SHOWN.store(true, Ordering::Relaxed);
}

fn erase_bar(terminal: &mut impl Write) {
    if BAR_IS_SHOWN.swap(false, Ordering::Relaxed) {
        let _ = terminal.write_all(ERASE_LINE.as_bytes());
    }
}

/// The API server's own message, if it answered.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
