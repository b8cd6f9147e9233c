//! Compressed tar archives: of a folder for the tasks, and of the files that a task sends back, which are untrusted.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tar::{Archive, Builder, EntryType, HeaderMode};

/// What a task's files may come to, so that a small archive cannot fill the disk.
const MOST_GIB: u64 = 1;
const MOST_ENTRIES: usize = 100_000;

#[derive(Debug, thiserror::Error)]
pub enum UnpackError {
    /// Trying again will not help.
    #[error("{0}")]
    Bad(String),
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// Links are followed, as their targets would not be there in the task.
pub fn pack(folder: &Path, most_mib: usize) -> anyhow::Result<Vec<u8>> {
    // Writing past the end of a slice fails, so a huge folder is refused as soon as the limit is reached.
    let mut bytes = vec![0; most_mib << 20];
    let mut space = bytes.as_mut_slice();
    let outcome = write_folder(folder, &mut space);
    let unused = space.len();
    ensure!(unused > 0, "the folder is over {most_mib} MiB when compressed; put large files in the image");
    outcome.context("cannot read all of the folder; check it for broken links and unreadable files")?;
    bytes.truncate(bytes.len() - unused);
    bytes.shrink_to_fit();
    Ok(bytes)
}

fn write_folder(folder: &Path, output: impl io::Write) -> io::Result<()> {
    let mut builder = Builder::new(GzEncoder::new(output, Compression::default()));
    builder.mode(HeaderMode::Deterministic);
    // BusyBox's tar cannot read sparse entries.
    builder.sparse(false);
    // The folder itself is left out, since the task may not own its destination.
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry.path().is_dir() {
            builder.append_dir_all(entry.file_name(), entry.path())?;
        } else {
            builder.append_path_with_name(entry.path(), entry.file_name())?;
        }
    }
    builder.into_inner()?.finish().map(drop)
}

/// Makes only files and folders, all inside `folder`, and returns how many entries there were.
pub fn unpack(archive: &Path, folder: &Path) -> Result<usize, UnpackError> {
    let bad =
        |error: io::Error| UnpackError::Bad(format!("its files are damaged: {}", error.to_string().escape_debug()));
    // The checksum comes last, so this first pass is what tells damage from trouble with the disk.
    let mut whole = GzDecoder::new(File::open(archive)?).take((MOST_GIB << 30) + 1);
    if io::copy(&mut whole, &mut io::sink()).map_err(bad)? > MOST_GIB << 30 {
        return Err(UnpackError::Bad(format!("its files come to more than {MOST_GIB} GiB")));
    }
    fs::create_dir(folder)?;
    let (mut archive, mut count) = (Archive::new(GzDecoder::new(File::open(archive)?)), 0);
    for entry in archive.entries().map_err(bad)? {
        let mut entry = entry.map_err(bad)?;
        count += 1;
        if count > MOST_ENTRIES {
            return Err(UnpackError::Bad(format!("it has more than {MOST_ENTRIES} files")));
        }
        let name = entry.path().map_err(bad)?.into_owned();
        let path = inside(folder, &name)?;
        fs::create_dir_all(path.parent().unwrap_or(folder))?;
        match entry.header().entry_type() {
            EntryType::Directory => fs::create_dir_all(&path)?,
            EntryType::Regular => {
                let mode = if entry.header().mode().map_err(bad)? & 0o100 == 0 { 0o666 } else { 0o777 };
                let mut file = OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(&path)?;
                if io::copy(&mut entry, &mut file)? != entry.size() {
                    return Err(bad(io::ErrorKind::UnexpectedEof.into()));
                }
                file.sync_all()?;
            }
            // A file that two patterns match comes again as a link to itself.
            EntryType::Link if path.exists() => {}
            EntryType::Link => {
                fs::hard_link(inside(folder, &entry.link_name().map_err(bad)?.unwrap_or_default())?, &path)?
            }
            _ => return Err(UnpackError::Bad(format!("its output {name:?} is not a file or a folder"))),
        }
    }
    Ok(count)
}

fn inside(folder: &Path, name: &Path) -> Result<PathBuf, UnpackError> {
    if name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(folder.join(name));
    }
    Err(UnpackError::Bad(format!("its output {name:?} is outside its working folder")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn archive_of(kind: EntryType, name: &str, link: &str) -> Vec<u8> {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.as_old_mut().linkname[..link.len()].copy_from_slice(link.as_bytes());
        header.set_entry_type(kind);
        header.set_mode(0o644);
        header.set_size(0);
        header.set_cksum();
        let mut builder = Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        builder.append(&header, io::empty()).unwrap();
        builder.into_inner().unwrap().finish().unwrap()
    }

    #[test]
    fn a_hostile_or_damaged_archive_is_refused() {
        let whole = archive_of(EntryType::Regular, "a", "");
        for (bytes, cause) in [
            (archive_of(EntryType::Regular, "../a", ""), "outside"),
            (archive_of(EntryType::Link, "a", "../archive"), "outside"),
            (archive_of(EntryType::Symlink, "a", ".."), "not a file"),
            (whole[..whole.len() - 3].to_vec(), "damaged"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            fs::write(folder.path().join("archive"), bytes).unwrap();
            let error = unpack(&folder.path().join("archive"), &folder.path().join("files")).unwrap_err();
            assert!(matches!(&error, UnpackError::Bad(why) if why.contains(cause)), "{error}");
            assert!(!folder.path().join("a").exists() && !folder.path().join("files/a").exists());
        }
    }
}
