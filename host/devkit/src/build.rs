//! `davit build`: from a Rust provider's sources to its component.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use davit_componentize::Project;
use davit_registry::Loader;
use davit_sandbox::Budget;

/// Builds the Cargo project that holds `within`, and returns the files that it wrote.
pub async fn build(within: &Path, out: Option<&Path>) -> Result<Vec<PathBuf>> {
    let start = within.canonicalize().with_context(|| format!("cannot open {}", within.display()))?;
    let folder = start
        .ancestors()
        .find(|folder| folder.join("Cargo.toml").is_file())
        .with_context(|| format!("{} is not in a Cargo project; start one with `davit new NAME`", start.display()))?;
    let project = Project { folder: folder.into(), target_dir: None };
    let loader = Loader::new(None, Budget::default())?;
    let mut written = Vec::new();
    for component in tokio::task::block_in_place(|| project.build(&[]))? {
        // A node may be following the file, so one that cannot load must not replace it.
        loader.sandbox.load(&component.name, component.bytes.clone().into()).await?;
        written.push(component.write_into(out.unwrap_or(folder))?);
    }
    Ok(written)
}
