//! Reading a whole file, within a limit.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};

pub fn read(path: &Path, max_mib: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open(path)
        .and_then(|file| file.take((max_mib << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= max_mib << 20, "{} is larger than the limit of {max_mib} MiB", path.display());
    Ok(bytes)
}

/// UTF-8, or whatever a byte-order mark announces.
pub fn read_text(path: &Path, max_mib: u64) -> Result<String> {
    let bytes = read(path, max_mib)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// A plain open of a FIFO that has no writer would block for good. This way it reads as empty.
fn open(path: &Path) -> io::Result<File> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?;
    rustix::fs::fcntl_setfl(&file, OFlags::empty())?;
    Ok(file.into())
}
