//! A submission's script and files. They travel in a Secret, which any provider can mount, with a launcher in shell.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use davit_config::files;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

const SECRET_BYTES: usize = 1 << 20;
const MOUNT: &str = "/davit-job";
const WORK: &str = "/job";

const PROLOGUE: &str = r#"if [ -z "${BASH_VERSION-}" ] && command -v bash >/dev/null; then exec bash "$0" "$@"; fi
set -eu
if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi
"#;

pub struct JobFiles {
    contents: BTreeMap<String, Vec<u8>>,
    has_files: bool,
}

impl JobFiles {
    /// None if there is nothing to send, and then the image needs no shell.
    pub fn read(script: Option<&Path>, entries: &[String]) -> Result<Option<Self>> {
        if script.is_none() && entries.is_empty() {
            return Ok(None);
        }
        let (mut contents, mut launcher) = (BTreeMap::new(), PROLOGUE.to_owned());
        if !entries.is_empty() {
            // Where the provider has made a home for its operator's files, these join them.
            launcher += &format!("export HOME=\"${{DAVIT_SHARED_DIR:-{WORK}}}\"\ncd \"$HOME\"\n");
        }
        let mut sources = BTreeMap::new();
        for (index, entry) in entries.iter().enumerate() {
            let (source, destination) = split(entry).with_context(|| format!("--file {entry}"))?;
            if let Some(other) = sources.insert(destination.clone(), entry).filter(|other| *other != entry) {
                bail!("--file {other} and --file {entry} would land on each other; give one as SOURCE:DESTINATION");
            }
            let source = files::locate(Path::new(""), Path::new(source));
            contents.insert(format!("file-{index}"), files::read(&source, 1)?);
            let (folder, _) = destination.rsplit_once('/').unwrap_or_default();
            let (folder, file) = (quote(&format!("{folder}/")), quote(&destination));
            launcher += &format!("mkdir -p {folder}\ncat {MOUNT}/file-{index} >{file}\n");
            if source.metadata()?.permissions().mode() & 0o100 != 0 {
                launcher += &format!("chmod +x {file}\n");
            }
        }
        if let Some(script) = script {
            let text = files::read_text(&files::locate(Path::new(""), script))?;
            contents.insert("script".into(), text.replace("\r\n", "\n").into());
            // In a function, so that the script cannot disturb the command's arguments.
            launcher += &format!("davit_script() {{ . {MOUNT}/script; }}\ndavit_script\n");
        }
        contents.insert("launch".into(), (launcher + "exec \"$@\"\n").into());
        let size: usize = contents.values().map(Vec::len).sum();
        ensure!(
            size <= SECRET_BYTES,
            "the script and files come to {size} bytes, and 1 MiB is the most; put large ones in the image"
        );
        Ok(Some(Self { contents, has_files: !entries.is_empty() }))
    }

    /// What goes before the command.
    pub fn launcher() -> [String; 2] {
        ["sh".into(), format!("{MOUNT}/launch")]
    }

    pub fn secret(&self, name: &str) -> Secret {
        Secret {
            metadata: ObjectMeta { name: Some(name.into()), ..ObjectMeta::default() },
            data: Some(self.contents.iter().map(|(key, bytes)| (key.clone(), ByteString(bytes.clone()))).collect()),
            immutable: Some(true),
            ..Secret::default()
        }
    }

    /// Each volume with its mount.
    pub fn volumes(&self, secret: &str) -> Vec<(Value, Value)> {
        let sent = (
            json!({"name": "job-files", "secret": {"secretName": secret}}),
            json!({"name": "job-files", "mountPath": MOUNT}),
        );
        let work = (json!({"name": "workdir", "emptyDir": {}}), json!({"name": "workdir", "mountPath": WORK}));
        [sent].into_iter().chain(self.has_files.then_some(work)).collect()
    }
}

/// The source, and a destination that starts with `/` or, for the working folder, `./`.
fn split(entry: &str) -> Result<(&str, String)> {
    let (source, destination) = match entry.rsplit_once(':') {
        // A file's own name may hold a colon.
        Some((source, destination)) if !Path::new(entry).is_file() => (source, Some(destination)),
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

fn quote(word: &str) -> String {
    format!("'{}'", word.replace('\'', r"'\''"))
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
    fn two_files_may_not_share_a_destination() {
        let entries = ["Cargo.toml:x".to_owned(), "src/lib.rs:~/x".to_owned()];
        assert!(JobFiles::read(None, &entries).err().unwrap().to_string().contains("land on each other"));
    }
}
