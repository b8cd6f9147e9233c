//! Files in a container, through its archive endpoint. On a running container Podman does this in its own process,
//! in a millisecond or so.

use std::io::{self, Cursor, Read};

use base64::prelude::{BASE64_URL_SAFE, Engine};
use davit_sdk::http::{Mode, Request};
use davit_sdk::{Error, Pipe, Result, host, time};
use serde::Deserialize;
use tar::{EntryType, Header};

use crate::api;

/// A link to the root, which the last entry of an archive breaks; see [`pack`].
const DETOUR: &str = "detour";
const END_OF_ARCHIVE: [u8; 1024] = [0; 1024];
const LARGEST_TEXT: u64 = 8 << 20;
/// As an entry's user or group, leaves that as it is.
pub const UNCHANGED: u32 = u32::MAX;

/// Something to write, at an absolute path.
#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub path: String,
    pub content: Content,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Folder,
    File(Vec<u8>),
    Link(String),
    /// The entry's owner and mode are applied to `target`, as is this time, in seconds.
    HardLink {
        target: String,
        modified: u64,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stat {
    pub size: u64,
    #[serde(default)]
    pub mtime: String,
    /// Go's `fs.FileMode`.
    mode: u32,
    /// Where a symbolic link finally leads.
    pub link_target: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Folder,
    File,
    Link,
    Socket,
    CharDevice,
    BlockDevice,
    Fifo,
}

impl Entry {
    pub fn folder(path: impl Into<String>, mode: u32, gid: u32) -> Self {
        Self { path: path.into(), content: Content::Folder, mode, uid: 0, gid }
    }

    pub fn file(path: impl Into<String>, mode: u32, content: impl Into<Vec<u8>>) -> Self {
        Self { path: path.into(), content: Content::File(content.into()), mode, uid: 0, gid: 0 }
    }

    pub fn link(path: impl Into<String>, target: impl Into<String>) -> Self {
        Self { path: path.into(), content: Content::Link(target.into()), mode: 0o777, uid: 0, gid: 0 }
    }
}

impl Stat {
    /// As `chmod` takes them.
    pub fn permissions(&self) -> u32 {
        let special =
            [(23, 0o4000), (22, 0o2000), (20, 0o1000)].into_iter().filter(|(bit, _)| self.mode >> bit & 1 == 1);
        special.fold(self.mode & 0o777, |mode, (_, bit)| mode | bit)
    }

    pub fn kind(&self) -> Kind {
        let bits = [
            (31, Kind::Folder),
            (27, Kind::Link),
            (24, Kind::Socket),
            (21, Kind::CharDevice),
            (26, Kind::BlockDevice),
            (25, Kind::Fifo),
        ];
        bits.into_iter().find(|(bit, _)| self.mode >> bit & 1 == 1).map_or(Kind::File, |(_, kind)| kind)
    }
}

fn request(method: &str, container: &str, path: &str) -> Request {
    api::container(method, container, "/archive").query("path", path)
}

fn upload(container: &str, folder: &str, archive: io::Result<Vec<u8>>) -> Result<Request> {
    let archive = archive.map_err(|error| Error::invalid(format!("a file cannot be written: {error}")))?;
    let request = request("PUT", container, folder).query("copyUIDGID", false);
    Ok(request.header("content-type", "application/x-tar").body(archive))
}

/// Writes entries in order, below `folder`. Missing parents are made, and whatever is in the way is replaced.
pub fn put(container: &str, folder: &str, entries: &[Entry]) -> Result<()> {
    api::change(&upload(container, folder, pack(entries))?)
}

/// Like [`put`] at the root, but fails rather than replace a file with a folder, or a folder with a file.
pub fn put_gently(container: &str, entries: &[Entry]) -> Result<()> {
    api::change(&upload(container, "/", pack(entries))?.query("noOverwriteDirNonDir", true))
}

/// Removes a file or a tree, which the API has no call for. Podman clears the place for a hard link before it makes
/// the link, and a hard link to a folder always fails.
pub fn remove(container: &str, path: &str) -> Result<()> {
    let mut builder = tar::Builder::new(Vec::new());
    let link = builder.append_link(&mut header(EntryType::Link), path.trim_start_matches('/'), "dev");
    let response = upload(container, "/", link.and_then(|()| builder.into_inner()))?.send()?;
    if stat(container, path)?.is_none() { Ok(()) } else { Err(api::refusal(&response).context("removing a file")) }
}

/// Describes a path without following its last link.
pub fn stat(container: &str, path: &str) -> Result<Option<Stat>> {
    let response = request("HEAD", container, path).send()?;
    // A dangling link is a 404 with this header.
    match response.header("x-docker-container-path-stat") {
        Some(encoded) => {
            let json = BASE64_URL_SAFE.decode(encoded).unwrap_or_default();
            serde_json::from_slice(&json).map_err(|error| Error::unavailable(format!("examining {path}: {error}")))
        }
        None if response.status == 404 => Ok(None),
        None => Err(response.error().context(format!("examining {path}"))),
    }
}

/// What a path finally leads to.
pub fn final_kind(container: &str, path: &str) -> Result<Option<Kind>> {
    match stat(container, path.trim_end_matches('/'))? {
        Some(link) if link.kind() == Kind::Link => Ok(stat(container, &link.link_target)?.map(|stat| stat.kind())),
        found => Ok(found.map(|stat| stat.kind())),
    }
}

/// A small file's text, which is empty if there is no such file.
pub fn text(container: &str, path: &str) -> Result<String> {
    let mut bytes = Vec::new();
    read(container, path, |file| file.take(LARGEST_TEXT + 1).read_to_end(&mut bytes).map(|_| false))?;
    if bytes.len() as u64 > LARGEST_TEXT {
        return Err(Error::invalid(format!("{path} is larger than {} MiB", LARGEST_TEXT >> 20)));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Hands each entry of a file or tree to `visit`, as it arrives, until that returns false.
pub fn read(
    container: &str,
    path: &str,
    visit: impl FnMut(&mut tar::Entry<'_, Download>) -> io::Result<bool>,
) -> Result<()> {
    walk(&request("GET", container, path), visit).map_err(|error| error.context(format!("reading {path}")))
}

/// Like [`read`], for any request that an archive answers. A 404 has no entries.
pub fn walk(request: &Request, mut visit: impl FnMut(&mut tar::Entry<'_, Download>) -> io::Result<bool>) -> Result<()> {
    let Some(pipe) = open(request)? else { return Ok(()) };
    let mut archive = tar::Archive::new(Download { pipe, unread: Cursor::default() });
    let mut visit_all = || {
        for entry in archive.entries()? {
            if !visit(&mut entry?)? {
                break;
            }
        }
        Ok(())
    };
    visit_all().map_err(|error: io::Error| Error::unavailable(error.to_string()))
}

/// A tree as one archive of at most `limit` bytes, which is empty if there is no such tree.
pub fn download(container: &str, path: &str, limit: usize) -> Result<Vec<u8>> {
    let Some(pipe) = open(&request("GET", container, path))? else { return Ok(END_OF_ARCHIVE.into()) };
    let archive = pipe.read_to_end(limit).map_err(|error| error.context(format!("reading {path}")))?;
    // Podman has sent its status by the time that a copy fails, and can then only stop.
    if !archive.ends_with(&END_OF_ARCHIVE) {
        return Err(Error::unavailable(format!("reading {path}: the archive was cut off")));
    }
    Ok(archive)
}

fn open(request: &Request) -> Result<Option<Pipe>> {
    match request.open(Mode::Body)? {
        Ok((_, pipe)) => Ok(Some(pipe)),
        Err(response) if response.status == 404 => Ok(None),
        Err(response) => Err(response.error()),
    }
}

pub struct Download {
    pipe: Pipe,
    unread: Cursor<Vec<u8>>,
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.position() == self.unread.get_ref().len() as u64 {
            match self.pipe.read().map_err(|error| io::Error::other(error.message))? {
                Some(data) => self.unread = Cursor::new(data),
                None => return Ok(0),
            }
        }
        self.unread.read(buffer)
    }
}

fn header(kind: EntryType) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(0);
    header.set_mtime(host::now() / time::SECOND);
    header
}

/// Podman ends by setting each folder's mode again, without the sticky and set-group-ID bits. So such folders are
/// reached through a link that the archive's last entry breaks, and that step misses them.
fn pack(entries: &[Entry]) -> io::Result<Vec<u8>> {
    let is_special = |entry: &Entry| entry.content == Content::Folder && entry.mode > 0o777;
    let detour = entries.iter().any(is_special);
    let (opening, closing) = (detour.then(|| Entry::link(DETOUR, "/")), detour.then(|| Entry::file(DETOUR, 0, "")));
    let mut builder = tar::Builder::new(Vec::new());
    for entry in opening.iter().chain(entries).chain(&closing) {
        let path = if is_special(entry) { format!("{DETOUR}{}", entry.path) } else { entry.path.clone() };
        let path = path.trim_start_matches('/');
        let (kind, data) = match &entry.content {
            Content::Folder => (EntryType::Directory, &[][..]),
            Content::File(data) => (EntryType::Regular, &data[..]),
            Content::Link(_) => (EntryType::Symlink, &[][..]),
            Content::HardLink { .. } => (EntryType::Link, &[][..]),
        };
        let mut header = header(kind);
        header.set_size(data.len() as u64);
        header.set_mode(entry.mode);
        header.set_uid(entry.uid.into());
        header.set_gid(entry.gid.into());
        match &entry.content {
            Content::Link(target) => builder.append_link(&mut header, path, target)?,
            Content::HardLink { target, modified } => {
                header.set_mtime(*modified);
                builder.append_link(&mut header, path, target.trim_start_matches('/'))?;
            }
            _ => builder.append_data(&mut header, path, data)?,
        }
    }
    builder.into_inner()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpack(entries: &[Entry]) -> Vec<(String, u32)> {
        let packed = pack(entries).unwrap();
        let mut archive = tar::Archive::new(&packed[..]);
        let describe = |entry: tar::Entry<'_, _>| {
            (entry.path().unwrap().to_str().unwrap().to_owned(), entry.header().mode().unwrap())
        };
        archive.entries().unwrap().map(|entry| describe(entry.unwrap())).collect()
    }

    #[test]
    fn only_folders_with_special_bits_take_the_detour() {
        let expected = [("detour", 0o777), ("detour/a", 0o2777), ("a/b", 0o755), ("detour", 0)];
        let found = unpack(&[Entry::folder("/a", 0o2777, 5), Entry::folder("/a/b", 0o755, 0)]);
        assert_eq!(found, expected.map(|(path, mode)| (path.to_owned(), mode)));
    }

    #[test]
    fn long_names_and_links_survive() {
        let long = format!("..data/{}é", "k".repeat(250));
        assert_eq!(unpack(&[Entry::link(format!("/{long}"), &long)]), [(long, 0o777)]);
    }
}
