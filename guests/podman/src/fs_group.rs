//! Giving a volume's files to a pod's `fsGroup`.
//!
//! The API has no call that changes a file's group or mode. But Podman applies an archive entry's group and mode to a
//! folder that exists already, and to the file behind a hard link that it makes. No file's content is ever written.

use davit_sdk::{Error, Result};
use tar::EntryType;

use crate::archive::{self, Content, Entry, UNCHANGED};

/// The only way to list a tree is to read all of it.
const MOST_BYTES: u64 = 256 << 20;
const MOST_ENTRIES: usize = 10_000;
const FOLDER_BITS: u32 = 0o2770;
const FILE_BITS: u32 = 0o660;
/// Each file in turn has this second name, at the top of its volume.
const LINK: &str = ".davit-fs-group";

/// False if the volume is too large for all of its files to be reached.
///
/// The top folder's mode says whether the files have been done, as under the kubelet's `OnRootMismatch`. So it is
/// changed last. Its group cannot be read, and is set each time.
pub fn apply(infra: &str, root: &str, group: u32) -> Result<bool> {
    let mode =
        archive::stat(infra, root)?.ok_or_else(|| Error::unavailable("the volume is not mounted"))?.permissions();
    let is_complete = mode & FOLDER_BITS == FOLDER_BITS || apply_below(infra, root, group)?;
    archive::put_gently(infra, &[folder(root.into(), mode, group)])?;
    Ok(is_complete)
}

fn apply_below(infra: &str, root: &str, group: u32) -> Result<bool> {
    let link = format!("{root}/{LINK}");
    let (mut changes, mut bytes, mut is_complete) = (Vec::new(), 0, true);
    archive::read(infra, root, |found| {
        let header = found.header();
        let (kind, mode, modified) = (header.entry_type(), header.mode()? & 0o7777, header.mtime()?);
        let Ok(name) = String::from_utf8(found.path_bytes().into_owned()) else {
            is_complete = false;
            return Ok(true);
        };
        // Each name starts with that of the top folder.
        let below = name.trim_end_matches('/').split_once('/').map(|(_, below)| below);
        let Some(path) = below.map(|below| format!("{root}/{below}")).filter(|path| *path != link) else {
            return Ok(true);
        };
        if kind == EntryType::Directory {
            changes.push(folder(path, mode, group));
        } else if matches!(kind, EntryType::Regular | EntryType::Link) {
            let content = Content::HardLink { target: path, modified };
            changes.push(Entry { path: link.clone(), content, mode: mode | FILE_BITS, uid: UNCHANGED, gid: group });
        }
        bytes = found.size().saturating_add(bytes);
        let has_room = bytes <= MOST_BYTES && changes.len() <= MOST_ENTRIES;
        is_complete &= has_room;
        Ok(has_room)
    })?;
    if !changes.is_empty() {
        let changed = archive::put_gently(infra, &changes);
        archive::remove(infra, &link)?;
        changed?;
    }
    Ok(is_complete)
}

fn folder(path: String, mode: u32, group: u32) -> Entry {
    Entry { uid: UNCHANGED, ..Entry::folder(path, mode | FOLDER_BITS, group) }
}
