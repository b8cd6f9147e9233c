//! The operator's files and program, and which way each travels.

use davit_sdk::*;

/// What may travel in a Secret, which holds 1 MiB.
const SECRET_BYTES: usize = 900 << 10;

/// Written by a manager some time after it starts, so its absence is no mistake.
const APPEARS_LATER: &str = "client.token";

#[derive(Clone, Debug, PartialEq)]
pub struct FileSetting {
    /// As the operator wrote it; the host expands `~/`.
    pub source: String,
    /// Absolute.
    pub destination: String,
    pub mode: u32,
}

/// One pod's files.
#[derive(Default)]
pub struct PodFiles {
    pub small: Vec<(FileSetting, Vec<u8>)>,
    /// Streamed into the pod once it exists.
    pub large: Vec<FileSetting>,
}

pub fn configured(settings: &Settings, shared_dir: &str) -> Result<Vec<FileSetting>> {
    let files = ["files", "extra-files"]
        .into_iter()
        .flat_map(|name| settings.list(name).into_iter().map(move |text| (name, text)));
    let mut items: Vec<FileSetting> = Vec::new();
    for (setting, text) in files.chain(settings.get("program").map(|text| ("program", text.trim()))) {
        let refuse = |why: &str| Error::invalid(format!("setting `{setting}`: `{text}` {why}"));
        let is_program = setting == "program";
        let (source, destination) = match text.split_once(':') {
            Some((source, destination)) => (source.trim(), destination.trim()),
            None if is_program || text.starts_with("../") => (text, file_name(text)),
            None => (text, text),
        };
        if file_name(source).is_empty() || destination.is_empty() || destination.contains(':') {
            return Err(refuse("is not FILE or SOURCE:DESTINATION"));
        }
        let item = FileSetting {
            source: source.into(),
            destination: resolve(destination, source, shared_dir)
                .ok_or_else(|| refuse("has `..` in its destination"))?,
            mode: if is_program { 0o755 } else { 0o644 },
        };
        match items.iter().find(|other| other.destination == item.destination) {
            Some(other) if *other == item => {}
            Some(other) => return Err(refuse(&format!("has the same destination as `{}`", other.source))),
            None => items.push(item),
        }
    }
    Ok(items)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn resolve(destination: &str, source: &str, shared_dir: &str) -> Option<String> {
    let destination = if destination == "~" { "~/" } else { destination };
    let base = if destination.starts_with('/') { "" } else { shared_dir };
    let name = if destination.ends_with('/') { file_name(source) } else { "" };
    let parts = destination.strip_prefix("~/").unwrap_or(destination).split('/').chain([name]);
    parts
        .filter(|part| !matches!(*part, "" | "."))
        .try_fold(base.to_owned(), |path, part| (part != "..").then(|| format!("{path}/{part}")))
}

impl PodFiles {
    /// Reads the files as they are now. A missing one is left out, with a warning on the pod.
    pub fn gather(items: &[FileSetting], uid: &str) -> Result<Self> {
        let mut pod_files = Self::default();
        let mut room = SECRET_BYTES;
        for item in items {
            match host::open_file(&item.source)?.map(|file| file.read_to_end(room)) {
                Some(Ok(content)) => {
                    room -= content.len();
                    pod_files.small.push((item.clone(), content));
                }
                Some(Err(error)) if error.kind == ErrorKind::Invalid => pod_files.large.push(item.clone()),
                Some(Err(error)) => return Err(error.context(format!("reading {}", item.source))),
                None if file_name(&item.source) == APPEARS_LATER => {}
                None => host::pod_event(
                    uid,
                    true,
                    "FileMissing",
                    &format!("{} does not exist, so it was not shipped", item.source),
                ),
            }
        }
        Ok(pod_files)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn destinations(values: &[(&str, &str)]) -> Result<Vec<String>> {
        let items = configured(&Settings::from_pairs(values.iter().copied()), "/shared")?;
        Ok(items.into_iter().map(|item| format!("{} {} {:o}", item.source, item.destination, item.mode)).collect())
    }

    #[test]
    fn the_home_folder_is_the_shared_one() {
        let files = "~/.s3cfg, ~/a : ~/conf/b,/etc/c,./d,/x/e:~/bin/,~/.s3cfg";
        assert_eq!(
            destinations(&[("files", files), ("extra-files", "../f"), ("program", "/usr/bin/tool")]).unwrap(),
            [
                "~/.s3cfg /shared/.s3cfg 644",
                "~/a /shared/conf/b 644",
                "/etc/c /etc/c 644",
                "./d /shared/d 644",
                "/x/e /shared/bin/e 644",
                "../f /shared/f 644",
                "/usr/bin/tool /shared/tool 755",
            ]
        );
    }

    #[test]
    fn unclear_entries_are_refused() {
        for files in ["a:", ":b", "a:b:c", "a:~/../b", "a:~/x,b:x", "folder/"] {
            assert!(destinations(&[("files", files)]).is_err(), "{files}");
        }
    }
}
