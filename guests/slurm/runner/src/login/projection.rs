//! The files of ConfigMap, Secret and projected volumes, laid out as a kubelet does it: one rename of the link `..data`
//! changes them all at once.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Component, Path};

use anyhow::{Context, Result, ensure};
use davit_slurm_protocol::spec::{File, Files, Pod};

use super::node::is_name;
use crate::files;
use crate::folder::PodFolder;

const DATA: &str = "..data";

/// Containers can never write to these volumes, so the points for mounts inside them are made here.
pub fn create(pod: &PodFolder, spec: &Pod, volumes: &[Files]) -> Result<()> {
    update(pod, volumes)?;
    for mounts in spec.containers.iter().map(|container| &container.mounts) {
        for outer in mounts.iter().filter(|it| it.sub_path.is_empty() && volumes.iter().any(|v| v.volume == it.volume))
        {
            let inner = mounts.iter().filter_map(|inner| Path::new(&inner.path).strip_prefix(&outer.path).ok());
            for point in inner.filter(|point| is_below(point)).map(|point| pod.volume(&outer.volume).join(point)) {
                if !point.exists() {
                    fs::create_dir_all(point)?;
                }
            }
        }
    }
    Ok(())
}

pub fn update(pod: &PodFolder, volumes: &[Files]) -> Result<()> {
    ensure!(pod.dir.is_dir(), "the pod's folder {} is missing", pod.dir.display());
    for Files { volume, files } in volumes {
        ensure!(is_name(volume), "{volume:?} cannot name a volume's folder");
        write(&pod.volume(volume), files).with_context(|| format!("cannot write volume {volume:?}"))?;
    }
    Ok(())
}

fn is_below(path: &Path) -> bool {
    path.components().all(|part| matches!(part, Component::Normal(_))) && !path.as_os_str().is_empty()
}

fn write(dir: &Path, contents: &[File]) -> Result<()> {
    files::make_dir(dir, 0o777)?;
    let version = format!("..{}", files::now());
    let filled = fill(&dir.join(&version), contents);
    if filled.is_err() {
        files::remove_tree(&dir.join(&version))?;
    }
    filled?;
    // NFS does not keep a removed file for a container on another machine that has it open.
    let previous = fs::read_link(dir.join(DATA)).unwrap_or_default();
    let link = dir.join(format!("{version}.link"));
    symlink(&version, &link)?;
    fs::rename(&link, dir.join(DATA))?;

    let wanted: BTreeSet<_> = contents.iter().filter_map(|file| Path::new(&file.path).iter().next()).collect();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == DATA || name == *version || name == previous || wanted.contains(&*name) {
            continue;
        } else if entry.file_type()?.is_symlink() {
            fs::remove_file(entry.path())?;
        } else if name.as_encoded_bytes().starts_with(b"..") {
            files::remove_tree(&entry.path())?;
        }
    }
    for name in wanted.into_iter().filter(|name| dir.join(name).symlink_metadata().is_err()) {
        symlink(Path::new(DATA).join(name), dir.join(name))?;
    }
    Ok(())
}

fn fill(dir: &Path, contents: &[File]) -> Result<()> {
    files::make_dir(dir, 0o755)?;
    for file in contents {
        ensure!(is_below(Path::new(&file.path)), "path {:?} leaves the volume", file.path);
        let path = dir.join(&file.path);
        path.parent().map_or(Ok(()), |parent| files::make_dir(parent, 0o755))?;
        // In a container the account is the files' owner, whoever they were meant for.
        files::create(&path, &file.content, file.mode & 0o777 | 0o400)?.sync_data()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file(path: &str, content: &str) -> File {
        File { path: path.into(), content: content.into(), mode: 0o644 }
    }

    #[test]
    fn an_update_replaces_the_files_and_keeps_mount_points() {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path(), &[]).unwrap();
        write(dir.path(), &[file("old", "1"), file("in/kept", "1")]).unwrap();
        fs::create_dir(dir.path().join("point")).unwrap();
        write(dir.path(), &[file("new\n$(x)", "2"), file("in/kept", "2")]).unwrap();
        assert_eq!(files::names(dir.path()).unwrap().into_iter().collect::<BTreeSet<_>>().len(), 3);
        assert_eq!(["new\n$(x)", "in/kept"].map(|name| fs::read(dir.path().join(name)).unwrap()), [b"2", b"2"]);
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 6);
    }

    #[test]
    fn a_failed_update_leaves_the_old_files() {
        let dir = tempfile::tempdir().unwrap();
        write(dir.path(), &[file("a", "1")]).unwrap();
        assert!(write(dir.path(), &[file("a", "2"), file("../b", "2")]).is_err());
        assert_eq!(
            (fs::read(dir.path().join("a")).unwrap(), fs::read_dir(dir.path()).unwrap().count()),
            (b"1".into(), 3)
        );
    }
}
