//! Commands and files on an `ssh://` endpoint. The host signs in, and quotes each word for the login shell.
//!
//! ```ignore
//! let queue = ssh::run("login", &["squeue", "--me", "--noheader"], b"")?;
//! ```
//!
//! A command that fails is no error: look at its [`Output::exit_code`]. The `ssh` interface in `wit/imports.wit` lists
//! the errors and the limits.

use crate::bindings::ssh as imported;
pub use crate::bindings::ssh::Output;
use crate::{Pipe, Result, strings};

/// Runs a short command with `input` as its stdin, and waits for its end.
pub fn run(endpoint: &str, words: &[&str], input: &[u8]) -> Result<Output> {
    imported::run(endpoint, &strings(words.iter().copied()), input)
}

/// Starts a command that may run for long. Such commands never take the sessions that [`run`] needs.
pub fn spawn(endpoint: &str, words: &[&str]) -> Result<Process> {
    let (pipe, process) = imported::spawn(endpoint, &strings(words.iter().copied()))?;
    Ok(Process { pipe, process })
}

/// Replaces a file all at once. Its folder must exist.
pub fn write_file(endpoint: &str, path: &str, mode: u32, content: &[u8]) -> Result<()> {
    imported::write_file(endpoint, path, mode, content)
}

/// None if there is no such file.
pub fn read_file(endpoint: &str, path: &str) -> Result<Option<Vec<u8>>> {
    imported::read_file(endpoint, path)
}

/// A command that runs. Dropping this closes its session, so a command that should end then must end with its stdin.
pub struct Process {
    pipe: Pipe,
    process: imported::Process,
}

impl Process {
    /// Writes go to the command's stdin, and reads come from its stdout.
    pub fn pipe(&self) -> &Pipe {
        &self.pipe
    }

    /// Ends the command's stdin, discards any stdout that is left, and waits for its exit code and stderr.
    pub fn finish(&self) -> Result<Output> {
        self.pipe.close_write();
        while let Ok(Some(_)) = self.pipe.read() {}
        self.process.finish()
    }
}
