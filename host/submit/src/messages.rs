//! What the user is told on standard error. Standard output belongs to the tasks.

use std::io::Write;

/// A closed standard error must not stop the clean-up, so a failure to write is ignored.
pub fn say(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "davit: {message}");
}

/// The API server's own message, if it answered.
pub fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
