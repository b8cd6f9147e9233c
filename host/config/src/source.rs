//! From what the operator wrote to a component's bytes.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use bytes::Bytes;

use crate::remote::{self, Remote};
use crate::{bundled, files};

pub const MAX_COMPONENT_MIB: u64 = 256;

/// virtual-kubelet's names, and ours.
const ALIASES: [(&str, &str); 3] = [("azure", "aci"), ("azurebatch", "azure-batch"), ("mock", "sim")];

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Source {
    /// The name as it was written, if it was a name and not a path.
    name: Option<String>,
    location: Location,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Location {
    Bundled(String),
    File(PathBuf),
    Registry(Remote),
}

pub struct Artifact {
    pub bytes: Bytes,
    /// It is granted what it asks for.
    pub trusted: bool,
}

impl Source {
    pub fn resolve(text: &str) -> Result<Self> {
        Self::resolve_within(text, Path::new(""))
    }

    pub fn resolve_within(text: &str, folder: &Path) -> Result<Self> {
        let text = text.trim();
        if remote::without_scheme(text).is_some() {
            return Ok(Self { name: None, location: Location::Registry(Remote::parse(text)?) });
        }
        if text.contains("://") {
            bail!("{text} is a URL; download the component and give the path of its file, or use oci://");
        }
        if text.contains(['/', '.']) {
            return Ok(Self { name: None, location: Location::File(files::locate(folder, Path::new(text))) });
        }
        let written = text.to_lowercase();
        let name = ALIASES.iter().find(|(alias, _)| *alias == written).map_or(&*written, |(_, name)| name);
        match Location::named(name) {
            Some(location) => Ok(Self { name: Some(written), location }),
            None if bundled::names().contains(&name) => bail!("provider {name} is missing: {}", bundled::not_built()),
            None => {
                // The lengths are compared first, since the distance takes memory for each pair of letters.
                let is_near = |known: &&&str| {
                    known.len().abs_diff(name.len()) <= 2 && strsim::damerau_levenshtein(known, name) <= 2
                };
                let near = bundled::names().iter().find(is_near);
                bail!(
                    "there is no provider named `{text}`{}; give one of {}, or the path of a .wasm file",
                    near.map(|near| format!(" (did you mean `{near}`?)")).unwrap_or_default(),
                    bundled::names().join(", ")
                )
            }
        }
    }

    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    pub fn path(&self) -> Option<&Path> {
        match &self.location {
            Location::Bundled(_) | Location::Registry(_) => None,
            Location::File(path) => Some(path),
        }
    }

    pub fn remote(&self) -> Option<&Remote> {
        match &self.location {
            Location::Registry(remote) => Some(remote),
            _ => None,
        }
    }

    /// Accepts only what a key in this file signed. A bundled provider is as trusted as the program itself.
    pub fn require_signature(&mut self, key: Option<PathBuf>) -> Result<()> {
        match &mut self.location {
            Location::Registry(remote) => remote.key = key,
            Location::File(path) if key.is_some() && self.name.is_none() => bail!(
                "{} is a file, which has no cosign signature to verify; push and sign it, and give its oci:// reference",
                path.display()
            ),
            _ => {}
        }
        Ok(())
    }

    /// Our name for the provider, or its file's name less the extension.
    pub fn stem(&self) -> String {
        match &self.location {
            Location::Bundled(name) => name.clone(),
            Location::File(path) => path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            Location::Registry(remote) => remote.name().into(),
        }
    }

    pub fn read(&self) -> Result<Artifact> {
        Ok(self.artifact(self.location.read()?))
    }

    pub fn artifact(&self, bytes: Bytes) -> Artifact {
        let is_copy_of = |name: &&str| Location::named(name).is_some_and(|location| location.has_contents(&bytes));
        Artifact { trusted: self.name.is_some() || bundled::names().iter().any(is_copy_of), bytes }
    }
}

impl std::fmt::Display for Source {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.location {
            Location::Bundled(name) => name.fmt(out),
            Location::File(path) => path.display().fmt(out),
            Location::Registry(remote) => remote.fmt(out),
        }
    }
}

impl Location {
    fn named(name: &str) -> Option<Self> {
        let installed = files::folder_from_env("DAVIT_PROVIDERS").map(|folder| folder.join(format!("{name}.wasm")));
        let installed = installed.filter(|path| path.exists()).map(Self::File);
        installed.or_else(|| bundled::get(name).map(|_| Self::Bundled(name.to_owned())))
    }

    fn read(&self) -> Result<Bytes> {
        match self {
            Self::Bundled(name) => bundled::get(name).map(Bytes::from_static).context(bundled::not_built()),
            Self::File(path) if !path.exists() => bail!(
                "there is no component at {}; give the path of a .wasm file, or one of {}",
                path.display(),
                bundled::names().join(", ")
            ),
            Self::File(path) => files::read(path, MAX_COMPONENT_MIB).map(Bytes::from),
            Self::Registry(remote) => bail!("this command takes a file; get it with `davit pull {remote}`"),
        }
    }

    fn has_contents(&self, bytes: &[u8]) -> bool {
        if let Self::File(path) = self
            && path.metadata().is_ok_and(|file| file.len() != bytes.len() as u64)
        {
            return false;
        }
        self.read().is_ok_and(|contents| contents == bytes)
    }
}
