//! For a provider's build script: builds a member of this workspace as a static Linux program, to be embedded.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

const FLAGS: [&str; 2] = ["-Ctarget-feature=+crt-static", "-Crelocation-model=static"];

/// Go's name for the architecture that programs are built for, which is the building machine's. None unless it is Linux.
pub const ARCHITECTURE: Option<&str> = match () {
    () if !cfg!(target_os = "linux") => None,
    () if cfg!(target_arch = "x86_64") => Some("amd64"),
    () if cfg!(target_arch = "aarch64") => Some("arm64"),
    () => None,
};

/// Writes the program of this package to `OUT_DIR/PACKAGE`, or an empty file if this machine cannot build it.
/// `sources` are the workspace's folders that it is made from.
pub fn embed(package: &str, sources: &[&str]) -> Result<(), Box<dyn Error>> {
    let (out, target) = (PathBuf::from(env::var("OUT_DIR")?), env::var("HOST")?);
    let provider = PathBuf::from(env::var("CARGO_MANIFEST_DIR")?);
    let workspace = provider.parent().ok_or("there is no workspace")?;
    let inputs = sources.iter().flat_map(|folder| ["Cargo.toml", "src"].map(|part| Path::new(folder).join(part)));
    for input in inputs.chain(["Cargo.lock".into()]) {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    if ARCHITECTURE.is_none() || !links_statically(&out)? {
        println!("cargo::warning={package} is left out, because it needs Linux and the C library's libc.a");
        return Ok(fs::write(out.join(package), [])?);
    }

    // The outer build holds its own folder's lock. All profiles and providers share this one.
    let folder = target_dir(&out, &env::var("TARGET")?).join("native");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["build", "--profile=native", "--package", package, "--target", &target, "--target-dir"]).arg(&folder);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", FLAGS.join("\x1f")).env_remove("RUSTC_WORKSPACE_WRAPPER");
    if !cargo.current_dir(workspace).status()?.success() {
        return Err(format!("cannot build {package}").into());
    }
    fs::copy(folder.join(target).join("native").join(package), out.join(package))?;
    Ok(())
}

/// `out` is `TARGET_DIR/[TARGET/]PROFILE/build/PACKAGE/out`.
fn target_dir<'a>(out: &'a Path, target: &str) -> &'a Path {
    out.ancestors().skip(4).find(|folder| !folder.ends_with(target)).unwrap_or(out)
}

/// Some distributions keep the static C library in a package of its own, which the other providers do not need.
fn links_statically(out: &Path) -> Result<bool, Box<dyn Error>> {
    fs::write(out.join("empty.rs"), "fn main() {}")?;
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    Ok(rustc.args(FLAGS).arg("empty.rs").current_dir(out).output()?.status.success())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_build_of_a_workspace_shares_one_folder_before_any_has_finished() {
        for out in ["/t/wasm32-unknown-unknown/release/build/p-1/out", "/t/debug/build/p-2/out"] {
            assert_eq!(target_dir(Path::new(out), "wasm32-unknown-unknown"), Path::new("/t"));
        }
    }
}
