//! Builds the first-party providers from source, for `src/main.rs` to embed.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use davit_componentize::{ADD_TARGET, Component, Project, TARGET, target_folder};

fn main() -> Result<()> {
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let manifest = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let root = manifest.ancestors().nth(2).context("the repository has no root")?;
    println!("cargo::rerun-if-env-changed=DAVIT_BUNDLE");
    watch(&root.join("guests/Cargo.toml"));

    let crates = guest_crates(root).context("cannot read the guests folder")?;
    let names: Vec<_> = crates.iter().filter(|(_, is_provider)| *is_provider).map(|(name, _)| name).collect();
    let obstacle = reason_not_to_bundle()?;
    let mut entries = String::new();
    if obstacle.is_none() {
        for component in build_guests(root, &out, &crates)? {
            entries += &format!("({:?}, include_bytes!({:?})),", component.name, component.write_into(&out)?);
        }
    }
    let source = format!(
        "Bundle {{ names: &{names:?}, components: &[{entries}], not_built: {:?} }}",
        obstacle.as_deref().unwrap_or("it is not a member in guests/Cargo.toml: add it and build davit again")
    );
    Ok(fs::write(out.join("bundled.rs"), source)?)
}

/// Each crate's folder name, and whether it is a provider rather than a library.
fn guest_crates(root: &Path) -> Result<Vec<(String, bool)>> {
    let mut crates = Vec::new();
    for entry in fs::read_dir(root.join("guests"))? {
        let entry = entry?;
        if let Ok(manifest) = fs::read_to_string(entry.path().join("Cargo.toml")) {
            crates.push((entry.file_name().to_string_lossy().into_owned(), manifest.contains("\"cdylib\"")));
        }
    }
    crates.sort();
    Ok(crates)
}

fn reason_not_to_bundle() -> Result<Option<String>> {
    // Clippy compiles its own copy of this script, so a real build never inherits its answer.
    if cfg!(clippy) || env::var("DAVIT_BUNDLE").is_ok_and(|value| value == "0") {
        return Ok(Some("this davit was built with DAVIT_BUNDLE=0: unset that and build it again".into()));
    }
    let library = target_folder()?;
    if library.is_dir() {
        return Ok(None);
    }
    if let Some(installed_targets) = library.ancestors().find(|folder| folder.is_dir()) {
        watch(installed_targets);
    }
    println!("cargo::warning=no providers are bundled, because this Rust has no {TARGET} target: {ADD_TARGET}");
    Ok(Some(format!("this davit was built without Rust's Wasm target: {ADD_TARGET} and build it again")))
}

fn build_guests(root: &Path, out: &Path, crates: &[(String, bool)]) -> Result<Vec<Component>> {
    let folder = root.join("guests");
    watch(&root.join("wit"));
    watch(&folder.join("Cargo.lock"));
    // Not whole folders, or editing a scenario would relink the host.
    for (name, _) in crates {
        let sources = ["Cargo.toml", "src", "build.rs", "answers.yaml", "loader", "programs", "protocol", "runner"];
        let sources = sources.map(|source| folder.join(name).join(source));
        sources.iter().filter(|source| source.exists()).for_each(|source| watch(source));
    }
    // In a checkout, share the work with the guests' own builds. `cargo install` must write nothing beside the source.
    let target = root.join("target");
    let target_dir = if out.starts_with(&target) { &target } else { out }.join("guests");
    Project { folder, target_dir: Some(target_dir) }.build(&[])
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}
