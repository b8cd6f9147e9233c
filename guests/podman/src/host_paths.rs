//! Checking and making `hostPath` volumes. They are on Podman's machine, which a guest sees only through a container.

use davit_sdk::*;
use serde_json::Value;

use crate::api;
use crate::archive::{self, Entry, Kind};
use crate::translate::pod::host_view;

pub const FAILED_MOUNT: &str = "FailedMount";
const ROOT: &str = "/host";

/// `disk` is where the pod's volume on disk lies.
pub fn prepare_volumes(workload: &Workload, disk: &str) -> Result<()> {
    let is_mounted = |name: &str| workload.containers.iter().flat_map(|c| &c.mounts).any(|mount| mount.volume == name);
    for Volume { name, source } in workload.volumes.iter().filter(|volume| is_mounted(&volume.name)) {
        if let VolumeSource::HostPath(host_path) = source {
            prepare(&workload.id, disk, host_path).map_err(|error| failed_mount(name, error))?;
        }
    }
    Ok(())
}

pub fn failed_mount(volume: &str, error: Error) -> Error {
    error.context(format!("MountVolume.SetUp failed for volume \"{volume}\" ")).with_reason(FAILED_MOUNT)
}

pub fn prepare(id: &WorkloadId, disk: &str, host_path: &HostPath) -> Result<()> {
    through(&host_view(id, disk, ROOT), |view| {
        let entry = to_make(host_path, kind_of(view, &host_path.path)?)?;
        entry.map_or(Ok(()), |entry| archive::put(view, ROOT, &[entry]))
    })
}

/// A `local` volume is never made, since an empty folder would hide that its disk is missing.
pub fn require_folder(id: &WorkloadId, disk: &str, path: &str) -> Result<()> {
    match through(&host_view(id, disk, ROOT), |view| kind_of(view, path))? {
        Some(Kind::Folder) => Ok(()),
        Some(_) => {
            Err(Error::unavailable(format!("path {path:?} is not a directory; mount the device, and name that")))
        }
        None => Err(Error::unavailable(format!("path {path:?} does not exist"))),
    }
}

pub fn final_kind(id: &WorkloadId, disk: &str, path: &str) -> Result<Option<Kind>> {
    through(&host_view(id, disk, ROOT), |view| archive::final_kind(view, &format!("{ROOT}{path}")))
}

/// Whether the folder holds anything whose path below it passes the test. This needs no Podman pod.
pub fn holds_any(id: &WorkloadId, folder: &str, test: impl Fn(&str) -> bool) -> Result<bool> {
    // The container's own root is never used, and this one is always there.
    let mut spec = host_view(id, "/proc", ROOT);
    spec["pod"].take();
    through(&spec, |view| {
        let mut found = false;
        archive::read(view, &format!("{ROOT}{folder}"), |entry| {
            let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
            found = name.trim_end_matches('/').split_once('/').is_some_and(|(_, below)| test(below));
            Ok(!found)
        })?;
        // A missing folder and a missing container get the same answer.
        api::inspect(view)?.map(|_| found).ok_or_else(|| Error::unavailable(format!("examining {folder} was cut off")))
    })
}

fn through<T>(view: &Value, look: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let view = api::create(view)?;
    let seen = look(&view);
    api::remove(&view)?;
    seen
}

fn kind_of(view: &str, path: &str) -> Result<Option<Kind>> {
    Ok(archive::stat(view, &format!("{ROOT}{path}"))?.map(|stat| stat.kind()))
}

/// What must be made for the path to be of its type, given what is there.
fn to_make(HostPath { path, kind }: &HostPath, found: Option<Kind>) -> Result<Option<Entry>> {
    let (wanted, noun) = match (kind.as_str(), found) {
        ("" | "DirectoryOrCreate", None) => return Ok(Some(Entry::folder(path, 0o755, 0))),
        ("FileOrCreate", None) => return Ok(Some(Entry::file(path, 0o644, ""))),
        ("Directory" | "DirectoryOrCreate", _) => (Kind::Folder, "directory"),
        ("File" | "FileOrCreate", _) => (Kind::File, "file"),
        ("Socket", _) => (Kind::Socket, "socket file"),
        ("CharDevice", _) => (Kind::CharDevice, "character device"),
        ("BlockDevice", _) => (Kind::BlockDevice, "block device"),
        _ => return Ok(None),
    };
    if found == Some(wanted) {
        return Ok(None);
    }
    Err(Error::unavailable(format!("hostPath type check failed: {path} is not a {noun}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_missing_is_made_and_nothing_is_replaced() {
        let check = |kind: &str, found| to_make(&HostPath { path: "/p".into(), kind: kind.into() }, found);
        assert_eq!(check("FileOrCreate", None), Ok(Some(Entry::file("/p", 0o644, ""))));
        assert_eq!(check("", Some(Kind::Socket)), Ok(None));
        assert_eq!(check("Socket", Some(Kind::Socket)), Ok(None));
        for (kind, found) in [("Directory", None), ("DirectoryOrCreate", Some(Kind::File))] {
            assert_eq!(check(kind, found).unwrap_err().message, "hostPath type check failed: /p is not a directory");
        }
    }
}
