//! What a guest can ask of an account.

use bytes::Bytes;
use davit_model::text::line;
use davit_model::{Error, ErrorKind, Result};

use crate::quote;

/// Linux's `PATH_MAX`.
const MAX_PATH_BYTES: usize = 4096;

/// Each is answered with a process. That of a read prints the file, or exits with 1 if there is none.
#[derive(Debug, Clone)]
pub enum Action {
    Run {
        words: Vec<String>,
        input: Bytes,
    },
    /// With `serves_node` it is such as a watch, which users' sessions must not keep out.
    Spawn {
        words: Vec<String>,
        serves_node: bool,
    },
    WriteFile {
        path: String,
        mode: u32,
        content: Bytes,
    },
    ReadFile {
        path: String,
    },
}

impl Action {
    /// Names it in logs and errors. A command's arguments are left out, since they may hold secrets.
    pub fn label(&self) -> String {
        match self {
            Self::Run { words, .. } | Self::Spawn { words, .. } => {
                format!("running {}", line(words.first().map_or("nothing", String::as_str), 64))
            }
            Self::WriteFile { path, .. } => format!("writing {}", line(path, 200)),
            Self::ReadFile { path } => format!("reading {}", line(path, 200)),
        }
    }

    /// Refuses what no server could be asked.
    pub fn check(&self) -> Result<()> {
        let invalid = |why: &str| Err(Error::new(ErrorKind::Invalid, why));
        match self {
            Self::Run { words, .. } | Self::Spawn { words, .. } => quote::command_line(words).map(drop),
            Self::WriteFile { mode, .. } if *mode > 0o7777 => invalid("a file's mode is at most 0o7777"),
            Self::WriteFile { path, .. } | Self::ReadFile { path } => {
                if path.is_empty() || path.ends_with('/') || path.contains('\0') || path.len() > MAX_PATH_BYTES {
                    return invalid("the path must name a file, with no NUL and at most 4,096 bytes");
                }
                Ok(())
            }
        }
    }
}
