//! The limit on a log's size, and keeping a full log file for those who follow it.
//!
//! At the limit, conmon renames an empty file over the log. Podman notices within 250 ms and opens the new file, without
//! reading the rest of the old one. So a follower gives the file a second name, under which it outlives the renaming.
//! All followers of an instance share two such names, which bounds the disk that they can hold.

use davit_sdk::*;

use crate::archive::{self, Content, Entry, UNCHANGED};

const SETTING: &str = "log-size-mib";
const LINK_TRIES: u32 = 3;

pub fn setting() -> Setting {
    // As much as a kubelet keeps, in its five files of 10 MiB.
    Setting::integer(SETTING, "The size at which a container's log starts afresh, or 0 for no limit").default_to("50")
}

/// In bytes.
pub fn limit(settings: &Settings) -> Result<u64> {
    let mebibytes = settings.require_parsed::<u32>(SETTING);
    Ok(u64::from(mebibytes.map_err(|error| error.context("give a whole number of MiB, or 0 for no limit"))?) << 20)
}

/// The file that was an instance's log when it was taken.
pub struct HeldFile {
    pub path: String,
    infra: String,
    log: String,
    size: u64,
}

/// Differs between two files, and after every write.
#[derive(PartialEq, PartialOrd)]
struct Version {
    modified: Option<Timestamp>,
    size: u64,
}

impl HeldFile {
    /// If no link can be made, as on a full disk, the file is known only by the log's own name.
    pub fn take(infra: String, log: &str) -> Self {
        let mut held = Self { path: log.into(), infra, log: log.into(), size: 0 };
        let names = [format!("{log}.a"), format!("{log}.b")];
        let versions = || names.each_ref().map(|name| held.version(name));
        let (before, current, after) = (versions(), held.version(log), versions());
        // A name that changes is the log's, or another follower is making it so. Followers must agree on the name,
        // or one would later take from another the name of a file that it has yet to read.
        let in_use = (0..names.len()).find(|&i| before[i] != after[i] || before[i] == current);
        let older = usize::from(after[1] < after[0]);
        let name = &names[in_use.unwrap_or(older)];
        let is_linked = || held.version_if_current(name).is_some();
        // Podman fails one of two links that are made at once, and the other may not yet be there.
        if (0..LINK_TRIES).any(|_| is_linked() || held.link(name).is_ok()) {
            held.path.clone_from(name);
        }
        held
    }

    /// Whether conmon was still writing to this file when the call began. False also if that cannot be told.
    pub fn is_current(&mut self) -> bool {
        let Some(version) = self.version_if_current(&self.path) else { return false };
        // A name whose file shrinks has passed to another file.
        std::mem::replace(&mut self.size, version.size) <= version.size
    }

    /// Podman tells no inode numbers. But a file that is not the log no longer grows, and so stays unlike the log.
    fn version_if_current(&self, path: &str) -> Option<Version> {
        let before = self.version(path)?;
        (self.version(&self.log)? == before || self.version(path)?.size > before.size).then_some(before)
    }

    fn version(&self, path: &str) -> Option<Version> {
        let stat = archive::stat(&self.infra, path).ok()??;
        Some(Version { modified: time::parse(&stat.mtime), size: stat.size })
    }

    fn link(&self, path: &str) -> Result<()> {
        let content = Content::HardLink { target: self.log.clone(), modified: host::now() / time::SECOND };
        let link = Entry { path: path.into(), content, mode: 0o600, uid: UNCHANGED, gid: UNCHANGED };
        archive::put(&self.infra, "/", &[link])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_limit_is_a_whole_number_of_mebibytes() {
        let limit = |value| limit(&Settings::from_pairs([(SETTING, value)]));
        assert_eq!((limit("0"), limit("10240")), (Ok(0), Ok(10 << 30)));
        assert!(limit("-1").unwrap_err().message.contains("setting `log-size-mib` cannot be `-1`"));
    }
}
