//! A ConfigMap, Secret or projected volume as the kubelet lays it out: the files sit in a dated folder, `..data`
//! links to that, and each top-level name links through `..data`.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use davit_sdk::{File, Timestamp, time};

use crate::archive::{Content, Entry};

const DATA: &str = "..data";

/// What a volume holds at its top level: each name, with its target if it is a link.
pub type Listing = BTreeMap<String, Option<String>>;

#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    pub write: Vec<Entry>,
    /// To be removed after the writes.
    pub remove: Vec<String>,
}

/// What brings the volume at `root` from `present` to `files`, however far an earlier try got.
pub fn changes(root: &str, present: &Listing, files: &[File], group: Option<u32>, now: Timestamp) -> Changes {
    let ending = format!(".{}", fingerprint(files));
    let current = present.get(DATA).and_then(Option::as_ref).filter(|folder| folder.ends_with(&ending));
    let folder = current.cloned().unwrap_or_else(|| {
        format!(
            "..{}{ending}",
            time::format(now - now % time::SECOND).trim_end_matches('Z').replace(['-', 'T', ':'], "_")
        )
    });

    let link =
        |name: &str, target: &str| Entry { gid: group.unwrap_or(0), ..Entry::link(format!("{root}/{name}"), target) };
    let mut write = Vec::new();
    if current.is_none() {
        write = contents(&format!("{root}/{folder}"), files, group);
        write.push(link(DATA, &folder));
    }
    let names: BTreeSet<&str> = files.iter().filter_map(|file| file.path.split('/').next()).collect();
    // What is plain was made for a subPath or as a mount point. It stays, even in a key's way.
    let unlinked = names.iter().filter(|name| !present.contains_key(**name));
    write.extend(unlinked.map(|name| link(name, &format!("{DATA}/{name}"))));

    let stale = present.iter().filter(|(name, target)| match target {
        Some(_) => *name != DATA && !names.contains(name.as_str()),
        None => name.starts_with("..") && **name != folder,
    });
    Changes { write, remove: stale.map(|(name, _)| format!("{root}/{name}")).collect() }
}

fn contents(folder: &str, files: &[File], group: Option<u32>) -> Vec<Entry> {
    let parents = files.iter().flat_map(|file| file.path.match_indices('/').map(|(end, _)| &file.path[..end]));
    let parents = parents.collect::<BTreeSet<_>>().into_iter().map(|parent| format!("{folder}/{parent}"));
    let mode = if group.is_some() { 0o2755 } else { 0o755 };
    let folders = std::iter::once(folder.to_owned()).chain(parents);
    let files = files.iter().map(|file| Entry {
        path: format!("{folder}/{}", file.path),
        content: Content::File(file.content.clone()),
        mode: file.mode,
        uid: file.uid,
        gid: file.gid,
    });
    folders.map(|path| Entry::folder(path, mode, group.unwrap_or(0))).chain(files).collect()
}

/// Stands where the kubelet puts a random number, so that an update with nothing new is seen to be one.
fn fingerprint(files: &[File]) -> u64 {
    let mut hasher = DefaultHasher::new();
    for file in files {
        (&file.path, &file.content, file.mode, file.uid, file.gid).hash(&mut hasher);
    }
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;
    use davit_sdk::testing::START;

    fn files(paths: &[&str]) -> Vec<File> {
        paths.iter().map(|path| File { path: (*path).into(), ..File::default() }).collect()
    }

    fn apply(listing: &mut Listing, entries: &[Entry]) {
        for entry in entries.iter().filter(|entry| entry.path.matches('/').count() == 1) {
            let target = if let Content::Link(target) = &entry.content { Some(target.clone()) } else { None };
            listing.insert(entry.path[1..].into(), target);
        }
    }

    #[test]
    fn files_are_written_before_the_links_that_show_them() {
        let files = files(&["a/b/c", "d"]);
        let dated = format!("/..2024_01_01_00_00_00.{}", fingerprint(&files));
        let write = changes("", &Listing::new(), &files, None, START + 5).write;
        let paths: Vec<_> = write.iter().map(|entry| entry.path.replace(&dated, "D")).collect();
        assert_eq!(paths, ["D", "D/a", "D/a/b", "D/a/b/c", "D/d", "/..data", "/a", "/d"]);
    }

    #[test]
    fn an_update_cut_off_anywhere_is_finished_by_the_next() {
        let mut before = Listing::from([("sub".into(), None)]);
        apply(&mut before, &changes("", &Listing::new(), &files(&["kept", "old"]), None, START).write);
        let wanted = files(&["kept", "new"]);
        let first = changes("", &before, &wanted, None, START + time::SECOND).write;
        for written in 0..=first.len() {
            let mut listing = before.clone();
            apply(&mut listing, &first[..written]);
            let second = changes("", &listing, &wanted, None, START + 2 * time::SECOND);
            apply(&mut listing, &second.write);
            listing.retain(|name, _| !second.remove.contains(&format!("/{name}")));

            let folder = listing[DATA].as_deref().unwrap();
            assert!(listing.keys().eq([folder, DATA, "kept", "new", "sub"]), "{listing:?}");
            assert_eq!(changes("", &listing, &wanted, None, START + 3 * time::SECOND), Changes::default());
        }
    }
}
