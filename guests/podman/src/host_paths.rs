//! Checking and making `hostPath` volumes. They are on Podman's machine, which a guest sees only through a container.

use davit_sdk::*;

use crate::api;
use crate::archive::{self, Entry, Kind};
use crate::translate::pod::host_view;

const ROOT: &str = "/host";

/// `disk` is where the pod's volume on disk lies.
pub fn prepare_volumes(workload: &Workload, disk: &str) -> Result<()> {
    let is_mounted = |name: &str| workload.containers.iter().flat_map(|c| &c.mounts).any(|mount| mount.volume == name);
    for Volume { name, source } in workload.volumes.iter().filter(|volume| is_mounted(&volume.name)) {
        if let VolumeSource::HostPath(host_path) = source {
            prepare(&workload.id, disk, host_path).map_err(|error| {
                error.context(format!("MountVolume.SetUp failed for volume \"{name}\" ")).with_reason("FailedMount")
            })?;
        }
    }
    Ok(())
}

pub fn prepare(id: &WorkloadId, disk: &str, host_path: &HostPath) -> Result<()> {
    let view = api::create(&host_view(id, disk, ROOT))?;
    let prepared = archive::stat(&view, &format!("{ROOT}{}", host_path.path))
        .and_then(|stat| to_make(host_path, stat.map(|stat| stat.kind())))
        .and_then(|entry| entry.map_or(Ok(()), |entry| archive::put(&view, ROOT, &[entry])));
    api::remove(&view)?;
    prepared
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
