//! The last good component of each reference, for when its registry is down.
//!
//! An entry is one file, so that it is replaced all at once: a line of JSON, then the component.

use std::fs::DirBuilder;
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bytes::Bytes;
use davit_config::Remote;

use crate::artifact::PulledComponent;

/// Signed ones are kept apart, so that a node which needs no signature cannot displace one.
fn entry(folder: &Path, remote: &Remote) -> PathBuf {
    let kind = if remote.key.is_some() { "signed" } else { "plain" };
    folder.join(davit_sandbox::digest(remote.to_string().as_bytes())).with_extension(kind)
}

/// A damaged entry counts as missing.
pub fn load(folder: &Path, remote: &Remote) -> Option<PulledComponent> {
    let entry = Bytes::from(std::fs::read(entry(folder, remote)).ok()?);
    let end = entry.iter().position(|byte| *byte == b'\n')?;
    let pulled = PulledComponent { component: entry.slice(end + 1..), ..serde_json::from_slice(&entry[..end]).ok()? };
    pulled.is_whole(remote).then_some(pulled)
}

pub fn store(folder: &Path, remote: &Remote, pulled: &PulledComponent) -> Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", serde_json::to_string(pulled)?)?;
    file.write_all(&pulled.component)?;
    file.persist(entry(folder, remote))?;
    Ok(())
}
