//! `davit push` and `davit pull`. Each prints the reference that pins what it moved.

use std::fs::Permissions;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use davit_sandbox::Budget;
use oci_client::RegistryOperation;

use super::cosign::Keys;
use super::registry::Registry;
use super::{Remote, artifact, digest, tracker};
use crate::output;
use crate::provider::{Loader, Source};

#[derive(clap::Args)]
pub struct PushArgs {
    /// A component's path, or a bundled provider's name
    #[arg(value_name = "FILE|NAME")]
    component: String,
    /// Where to put it
    #[arg(value_name = "oci://HOST/REPOSITORY:TAG")]
    reference: String,
}

#[derive(clap::Args)]
pub struct PullArgs {
    /// The component, by tag or by @sha256:DIGEST
    #[arg(value_name = "oci://HOST/REPOSITORY:TAG")]
    reference: String,
    /// The file to write [default: the repository's last part, with .wasm]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Refuse the component unless it has a cosign signature by a public key in this file
    #[arg(long, value_name = "FILE")]
    verify_key: Option<PathBuf>,
    /// Where to keep a copy for `davit run` [default: $DAVIT_CACHE_DIR, or ~/.cache/davit]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
}

pub async fn push(args: PushArgs) -> Result<ExitCode> {
    let remote = Remote::parse(&args.reference)?;
    ensure!(remote.reference.digest().is_none(), "push to a tag; the digest follows from the component");
    let bytes = Source::resolve(&args.component)?.read()?.bytes;
    // Nodes may be following the tag, so nothing is pushed that they could not load.
    let component = Loader::new(None, Budget::default())?.sandbox.load(&args.component, bytes.clone()).await?;
    let (config, manifest) = artifact::describe(&bytes, component.description())?;
    let pinned = remote.pinned_to(&digest(&manifest));
    let pushing =
        async { Registry::open(&remote, RegistryOperation::Push).await?.push([bytes, config], manifest).await };
    pushing.await.with_context(|| format!("cannot push {remote}"))?;
    output::print(&format!("{pinned}\n"))?;
    Ok(ExitCode::SUCCESS)
}

pub async fn pull(args: PullArgs) -> Result<ExitCode> {
    let remote = Remote { key: args.verify_key, ..Remote::parse(&args.reference)? };
    let keys = remote.key.as_deref().map(Keys::read).transpose()?;
    let pulled = tracker::pull(&remote, keys.as_ref(), None).await.with_context(|| format!("cannot pull {remote}"))?;
    let loader = Loader::new(args.cache_dir, Budget::default())?;
    loader.sandbox.load(&remote.to_string(), pulled.component.clone()).await?;
    loader.registries.keep(&remote, &pulled);

    let name = format!("{}.wasm", remote.name());
    let path = match args.output {
        Some(folder) if folder.is_dir() => folder.join(name),
        path => path.unwrap_or(name.into()),
    };
    replace(&path, &pulled.component).with_context(|| format!("cannot write {}", path.display()))?;
    eprintln!("wrote {}", path.display());
    output::print(&format!("{}\n", remote.pinned_to(&pulled.digest())))?;
    Ok(ExitCode::SUCCESS)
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
