//! The script, files and folders that go to every task.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use davit_config::files;

use crate::archive;
use crate::parcel::MOST_MIB;

pub struct JobFiles {
    pub script: Option<String>,
    pub files: Vec<JobFile>,
}

pub struct JobFile {
    pub destination: String,
    pub kind: Kind,
    pub bytes: Vec<u8>,
}

#[derive(PartialEq)]
pub enum Kind {
    Plain,
    Executable,
    /// The bytes are a compressed tar archive.
    Folder,
}

impl JobFiles {
    pub fn read(script: Option<&Path>, entries: &[String]) -> Result<Self> {
        let (mut sources, mut read, mut size) = (BTreeMap::new(), Vec::new(), 0);
        for entry in entries {
            let (source, destination) = split(entry).with_context(|| format!("--file {entry}"))?;
            if let Some(other) = sources.insert(destination.clone(), entry).filter(|other| *other != entry) {
                bail!("--file {other} and --file {entry} would land on each other; give one as SOURCE:DESTINATION");
            }
            let source = files::locate(Path::new(""), Path::new(source));
            let (bytes, kind) = if source.is_dir() {
                (archive::pack(&source, MOST_MIB).with_context(|| format!("--file {entry}"))?, Kind::Folder)
            } else {
                let bytes = files::read(&source, MOST_MIB.try_into()?)?;
                (
                    bytes,
                    if source.metadata()?.permissions().mode() & 0o100 == 0 { Kind::Plain } else { Kind::Executable },
                )
            };
            size += bytes.len();
            ensure!(size <= MOST_MIB << 20, "the files come to more than {MOST_MIB} MiB; put large ones in the image");
            read.push(JobFile { destination, kind, bytes });
        }
        let script = script.map(|path| files::read_text(&files::locate(Path::new(""), path))).transpose()?;
        Ok(Self { script: script.as_deref().map(with_unix_line_ends), files: read })
    }
}

/// A bare CR ends lines only in a file that mostly uses it so. Elsewhere it may be meant, as in an argument of `tr`.
fn with_unix_line_ends(text: &str) -> String {
    let text = text.replace("\r\n", "\n");
    let count = |letter| text.trim_end().matches(letter).count();
    if count('\r') >= count('\n') { text.replace('\r', "\n") } else { text }
}

/// The source, and a destination that starts with `/` or, for the working folder, `./`.
fn split(entry: &str) -> Result<(&str, String)> {
    let (source, destination) = match entry.rsplit_once(':') {
        // A file's own name may hold a colon.
        Some((source, destination)) if !Path::new(entry).exists() => (source, Some(destination)),
        _ => (entry, None),
    };
    let name = Path::new(source).file_name().and_then(|name| name.to_str()).context("the source names no file")?;
    let stays_inside = !source.starts_with('/') && source.split('/').all(|part| part != "..");
    let destination = match destination {
        None if stays_inside => source.to_owned(),
        None | Some("" | "~" | ".") => name.to_owned(),
        Some(folder) if folder.ends_with('/') => format!("{folder}{name}"),
        Some(file) => file.to_owned(),
    };
    let relative = destination.strip_prefix("~/").or(destination.strip_prefix("./")).unwrap_or(&destination);
    Ok((source, if destination.starts_with('/') { destination } else { format!("./{relative}") }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_follow_their_sources_unless_given() {
        for (entry, destination) in [
            ("a.conf", "./a.conf"),
            ("./etc/a", "./etc/a"),
            ("~/.s3cfg", "./.s3cfg"),
            ("/tmp/x/a", "./a"),
            ("../a", "./a"),
            ("a:~/etc/b", "./etc/b"),
            ("x/a:/etc/", "/etc/a"),
            ("a:-rf", "./-rf"),
        ] {
            assert_eq!(split(entry).unwrap().1, destination, "{entry}");
        }
    }

    #[test]
    fn a_script_may_end_its_lines_in_any_way() {
        for text in ["#!/bin/sh\na\n", "#!/bin/sh\r\na\r\n", "#!/bin/sh\ra\r", "#!/bin/sh\ra\n"] {
            assert_eq!(with_unix_line_ends(text), "#!/bin/sh\na\n");
        }
        assert_eq!(with_unix_line_ends("a\nb\ntr -d '\r'\n"), "a\nb\ntr -d '\r'\n");
    }

    #[test]
    fn two_files_may_not_share_a_destination() {
        let entries = ["Cargo.toml:x".to_owned(), "src/lib.rs:~/x".to_owned()];
        assert!(JobFiles::read(None, &entries).err().unwrap().to_string().contains("land on each other"));
    }
}
