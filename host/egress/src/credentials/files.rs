//! Files that hold credentials, as people save them.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use davit_files::Reloading;
use davit_tls::Authorities;

const MAX_MIB: u64 = 4;

pub(super) fn read_text(path: &Path) -> Result<String> {
    davit_files::read_text(path, MAX_MIB)
        .map_err(|error| anyhow::anyhow!("cannot read the credential file {}: {}", path.display(), error.root_cause()))
}

pub(crate) fn authority_file(path: PathBuf) -> Reloading<Authorities> {
    Reloading::new(path.display().to_string(), move |sources| {
        let pem = read_text(sources.add(&path))?;
        Authorities::from_pem(pem.as_bytes())
            .ok()
            .with_context(|| format!("{} holds no PEM certificate", path.display()))
    })
}
