//! The volumes of claims. Each is a folder that holds its node's mark and, beside that, the data that pods see.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use davit_slurm_protocol::spec::{Pod, Source};

use super::node::{NodeFolder, is_name};
use crate::folder::claim_data;
use crate::{failure, files};

const MARK: &str = "owner.json";

fn dir_of(volume_dir: &str, name: &str) -> Result<PathBuf> {
    ensure!(is_name(name), "{name:?} cannot name a volume's folder");
    Ok(Path::new(volume_dir).join(name))
}

fn is_own(node: &NodeFolder, dir: &Path) -> Result<bool> {
    Ok(dir.is_dir() && files::read_json::<String>(&dir.join(MARK))?.is_some_and(|mark| mark == node.mark))
}

pub fn create(node: &NodeFolder, volume_dir: &str, name: &str) -> Result<()> {
    let dir = dir_of(volume_dir, name)?;
    if !dir.try_exists()? {
        let partial = files::temporary(&dir);
        let made = files::make_private_dir(&partial)
            .and_then(|()| files::write_json(&partial.join(MARK), &node.mark))
            .and_then(|()| Ok(files::make_dir(&partial.join("data"), 0o777)?))
            .and_then(|()| Ok(fs::rename(&partial, &dir)?));
        files::remove_tree(&partial)?;
        made?;
    }
    ensure!(is_own(node, &dir)?, "{} exists, and is not this node's volume", dir.display());
    Ok(())
}

pub fn delete(node: &NodeFolder, volume_dir: &str, name: &str) -> Result<()> {
    let dir = dir_of(volume_dir, name)?;
    // A deletion that was cut off may have left the empty folder.
    if !dir.try_exists()? || fs::remove_dir(&dir).is_ok() {
        return Ok(());
    }
    ensure!(is_own(node, &dir)?, "{} is not this node's volume", dir.display());
    for key in node.pod_keys()? {
        let spec = files::read_json::<Pod>(&node.pod(&key)?.spec_file())?.unwrap_or_default();
        ensure!(claims(&spec).all(|(_, _, claimed)| claimed != name), "pod {} still has the volume", spec.title);
    }
    // The mark goes last.
    files::remove_tree(&claim_data(volume_dir, name))?;
    files::remove_tree(&dir)
}

pub fn list(node: &NodeFolder, volume_dir: &str) -> Result<Vec<String>> {
    let mut names = files::names(Path::new(volume_dir))?;
    names.retain(|name| is_own(node, &Path::new(volume_dir).join(name)).unwrap_or(false));
    Ok(names)
}

/// A volume that has vanished is never replaced by an empty one.
pub fn check(node: &NodeFolder, spec: &Pod) -> Result<()> {
    for (volume, volume_dir, name) in claims(spec) {
        let found = dir_of(volume_dir, name).and_then(|dir| {
            let is_whole = is_own(node, &dir)? && claim_data(volume_dir, name).is_dir();
            is_whole.then_some(()).with_context(|| format!("{} is missing, or is not this node's", dir.display()))
        });
        found.map_err(|error| {
            failure::waiting("FailedMount", format!("MountVolume.SetUp failed for volume {volume:?} : {error:#}"))
        })?;
    }
    Ok(())
}

fn claims(spec: &Pod) -> impl Iterator<Item = (&str, &str, &str)> {
    spec.volumes.iter().filter_map(|volume| match &volume.source {
        Source::Claim { volume_dir, name } => Some((&*volume.name, &**volume_dir, &**name)),
        _ => None,
    })
}
