//! Telling, without reading it, whether a file has changed.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

/// Differs whenever a file's content may. The default stands for a missing file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    identity: (u64, u64),
    length: u64,
    changed: (i64, i64),
}

impl Stamp {
    pub fn of(path: &Path) -> Self {
        let Ok(file) = std::fs::metadata(path) else { return Self::default() };
        let identity = (file.dev(), file.ino());
        if !file.is_file() {
            // A pipe, as from `<(command)`, can be read only once.
            return Self { identity, ..Self::default() };
        }
        Self { identity, length: file.len(), changed: (file.ctime(), file.ctime_nsec()) }
    }
}
