//! Pushing a component to a registry, and pulling one into a file. Each returns the reference that pins it.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use davit_config::{Remote, Source};
use oci_client::RegistryOperation;

use crate::cosign::Keys;
use crate::digest::digest;
use crate::loader::Loader;
use crate::repository::Repository;
use crate::{artifact, resolver};

/// `component` is a file's path or a bundled provider's name.
pub async fn push(loader: &Loader, component: &str, remote: &Remote) -> Result<Remote> {
    ensure!(remote.reference.digest().is_none(), "push to a tag; the digest follows from the component");
    let bytes = Source::resolve(component)?.read()?.bytes;
    // Nodes may be following the tag, so nothing is pushed that they could not load.
    let component = loader.sandbox.load(component, bytes.clone()).await?;
    let (config, manifest) = artifact::describe(&bytes, component.description())?;
    let pinned = remote.pinned_to(&digest(&manifest));
    let pushing =
        async { Repository::open(remote, RegistryOperation::Push).await?.push([bytes, config], manifest).await };
    pushing.await.with_context(|| format!("cannot push {remote}"))?;
    Ok(pinned)
}

/// Also leaves a copy in the loader's cache, with which a node can start while the registry is down.
pub async fn pull(loader: &Loader, remote: &Remote, path: &Path) -> Result<Remote> {
    let keys = remote.key.as_deref().map(Keys::read).transpose()?;
    let pulled = resolver::pull(remote, keys.as_ref(), None).await.with_context(|| format!("cannot pull {remote}"))?;
    loader.sandbox.load(&remote.to_string(), pulled.component.clone()).await?;
    loader.resolver.save_to_cache(remote, &pulled);
    replace(path, &pulled.component).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(remote.pinned_to(&pulled.digest()))
}

/// All at once, since a node may be following the file.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    ensure!(!path.exists() || path.is_file(), "it is not an ordinary file");
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.persist(&path)?;
    Ok(())
}
