//! Files that only the account can read, and that other machines read while this one writes.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use davit_slurm_protocol::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

pub fn now() -> Timestamp {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as Timestamp
}

/// Slurm's authentication already needs the machines' clocks to agree.
pub fn since(time: Timestamp) -> Duration {
    Duration::from_nanos(now().saturating_sub(time))
}

/// How long ago the file was changed. None if it is missing.
pub fn age(path: &Path) -> Option<Duration> {
    // Opening it makes NFS ask the server.
    let modified = File::open(path).ok()?.metadata().ok()?.modified().ok()?;
    Some(modified.elapsed().unwrap_or_default())
}

/// A file name for any text.
pub fn hashed(text: &str) -> String {
    format!("{:x}", Sha256::digest(text))
}

/// A hidden name beside `path` that no other process uses.
pub fn temporary(path: &Path) -> PathBuf {
    path.with_file_name(format!(".partial-{}-{}", std::process::id(), now()))
}

/// None in place of the error that says that a file is missing.
pub fn found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    result.map(Some).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(None) } else { Err(error) })
}

pub fn make_private_dir(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("cannot make {}", path.display()))
}

/// Gives a new folder this mode, whatever the umask.
pub fn make_dir(path: &Path, mode: u32) -> io::Result<()> {
    if !path.is_dir() {
        fs::create_dir_all(path)?;
        fs::set_permissions(path, Permissions::from_mode(mode))?;
    }
    Ok(())
}

/// Fails if the file exists.
pub fn create(path: &Path, content: &[u8], mode: u32) -> io::Result<File> {
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    Ok(file)
}

/// Writes a whole file beside `path`, and has `place` put it there.
fn write_beside<T>(path: &Path, content: &[u8], place: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
    let partial = temporary(path);
    // A network file system may report a full quota only at the flush.
    let placed = create(&partial, content, 0o600).and_then(|file| file.sync_data()).and_then(|()| place(&partial));
    let _ = fs::remove_file(&partial);
    placed.with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    write_beside(path, &serde_json::to_vec(value)?, |partial| fs::rename(partial, path))
}

/// Returns false if the file exists. Of several machines that try at once, one succeeds.
pub fn write_json_once(path: &Path, value: &impl Serialize) -> Result<bool> {
    write_beside(path, &serde_json::to_vec(value)?, |partial| match fs::hard_link(partial, path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        linked => linked.map(|()| true),
    })
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    // Opening the folder makes NFS drop what it remembers of the names in it.
    let _ = path.parent().map(File::open);
    let text = found(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))?;
    // The parser's own message could quote a secret.
    text.map(|text| serde_json::from_slice(&text).ok().with_context(|| format!("{} is damaged", path.display())))
        .transpose()
}

/// The names in a folder that are not hidden. A missing folder has none.
pub fn names(dir: &Path) -> Result<Vec<String>> {
    let list = || -> io::Result<Vec<String>> {
        let entries = found(fs::read_dir(dir))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    };
    let mut names = list().with_context(|| format!("cannot list {}", dir.display()))?;
    names.retain(|name| !name.starts_with('.'));
    Ok(names)
}

/// The last bytes of a file, as text. Empty if it cannot be read.
pub fn tail(path: &Path, bytes: u64) -> String {
    use std::io::{Read, Seek, SeekFrom};
    let mut text = Vec::new();
    let _ = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(bytes)))?;
        file.take(bytes).read_to_end(&mut text)
    });
    String::from_utf8_lossy(&text).into_owned()
}

/// Removes a tree, even where a container took its own permissions away. It follows no link.
pub fn remove_tree(path: &Path) -> Result<()> {
    if found(fs::remove_dir_all(path)).is_ok() {
        return Ok(());
    }
    let mut closed = vec![path.to_owned()];
    while let Some(dir) = closed.pop() {
        let _ = fs::set_permissions(&dir, Permissions::from_mode(0o700));
        let entries = fs::read_dir(&dir).into_iter().flatten().flatten();
        closed.extend(entries.filter(|it| it.file_type().is_ok_and(|kind| kind.is_dir())).map(|it| it.path()));
    }
    found(fs::remove_dir_all(path)).map(drop).with_context(|| format!("cannot remove {}", path.display()))
}
