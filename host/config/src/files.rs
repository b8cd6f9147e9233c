//! Reading the operator's files, and where Davit keeps its own.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

const MAX_TEXT_MIB: u64 = 16;

pub fn read(path: &Path, max_mib: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take((max_mib << 20) + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(bytes.len() as u64 <= max_mib << 20, "{} is larger than the limit of {max_mib} MiB", path.display());
    Ok(bytes)
}

/// UTF-8, or whatever a byte-order mark announces.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read(path, MAX_TEXT_MIB)?;
    let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "{} is not UTF-8 text; save it as UTF-8", path.display());
    Ok(text.into_owned())
}

/// A path that was written in a file in `folder`.
pub fn locate(folder: &Path, path: &Path) -> PathBuf {
    match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => folder.join(path),
    }
}

/// An empty variable counts as unset.
pub fn folder_from_env(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|value| !value.is_empty()).map(PathBuf::from)
}

pub fn cache_folder() -> Option<PathBuf> {
    folder_from_env("DAVIT_CACHE_DIR").or_else(|| xdg_folder("XDG_CACHE_HOME", ".cache"))
}

pub fn certificate_folder() -> Option<PathBuf> {
    Some(xdg_folder("XDG_STATE_HOME", ".local/state")?.join("pki"))
}

/// Not `XDG_RUNTIME_DIR`: a service lacks it, so its owner's shell would look elsewhere.
pub fn runtime_folder() -> Option<PathBuf> {
    folder_from_env("DAVIT_RUNTIME_DIR").or_else(|| Some(xdg_folder("XDG_STATE_HOME", ".local/state")?.join("run")))
}

fn xdg_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    Some(folder_from_env(variable).or_else(|| Some(std::env::home_dir()?.join(under_home)))?.join("davit"))
}
