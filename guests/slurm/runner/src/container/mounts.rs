//! Putting volumes in their places. This happens inside the container, so no link that a pod planted leads out of it.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::statvfs;
use rustix::mount::{MountFlags, mount, mount_bind_recursive, mount_remount};

use super::{PRIVATE_DIR, StagedMount};
use crate::files;

const MOST_LINKS: u32 = 40;

pub fn place(staged: &StagedMount) -> Result<()> {
    let bind = || -> io::Result<()> {
        let source = staged.staged.iter().chain(Path::new(&staged.sub_path)).collect::<PathBuf>();
        if !source.exists() {
            files::make_dir(&source, fs::metadata(&staged.staged)?.mode())?;
        }
        let target = Path::new("/").join(&staged.target);
        make_point(&target, source.is_dir(), MOST_LINKS)?;
        Ok(mount_bind_recursive(source, target)?)
    };
    bind().with_context(|| format!("cannot mount a volume at {:?}", staged.target))
}

/// The nearest thing to a mount without a user namespace. It fails under a setuid Apptainer, whose `/dev` is root's, and
/// the container then runs without its termination log.
pub fn link(staged: &StagedMount) {
    let _ = symlink(&staged.staged, &staged.target);
}

/// Follows links that lead nowhere yet, as `/var/run` often does.
fn make_point(path: &Path, is_dir: bool, links_left: u32) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.exists()) else { return Ok(()) };
    make_point(parent, true, links_left)?;
    match fs::read_link(path) {
        Ok(link) if links_left > 0 => make_point(&parent.join(link), is_dir, links_left - 1),
        _ if is_dir => files::make_dir(path, 0o755),
        _ => File::create(path).map(drop),
    }
}

/// Hides the staged volumes, and closes what the container may not write to.
pub fn seal(read_only_root: bool) -> Result<()> {
    mount("tmpfs", PRIVATE_DIR, "tmpfs", MountFlags::RDONLY, None)?;
    let table = fs::read_to_string("/proc/self/mounts")?;
    for point in table.lines().filter_map(|line| line.split(' ').nth(1)).filter(|it| Path::new(it).starts_with("/sys"))
    {
        // Those that cannot be reached, such as debugfs, cannot be written either.
        let _ = make_read_only(point);
    }
    if read_only_root {
        make_read_only("/").context("cannot make the root file system read-only")?;
    }
    Ok(())
}

fn make_read_only(point: &str) -> io::Result<()> {
    // A user namespace must repeat the flags that it may not clear.
    let locked = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let present = MountFlags::from_bits_truncate(statvfs(point)?.f_flag.bits() as u32);
    Ok(mount_remount(point, MountFlags::BIND | MountFlags::RDONLY | present & locked, "")?)
}
