//! `davit build`: from a Rust provider's sources to its component.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use davit_componentize::Project;
use davit_sandbox::Budget;

use crate::output;
use crate::provider::Loader;

#[derive(clap::Args)]
pub struct Args {
    /// The provider's Cargo project, or any folder within it
    #[arg(default_value = ".")]
    folder: PathBuf,
    /// Where to write NAME.wasm [default: beside Cargo.toml]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let start = args.folder.canonicalize().with_context(|| format!("cannot open {}", args.folder.display()))?;
    let folder = start
        .ancestors()
        .find(|folder| folder.join("Cargo.toml").is_file())
        .with_context(|| format!("{} is not in a Cargo project; start one with `davit new NAME`", start.display()))?;
    let project = Project { folder: folder.into(), target_dir: None };
    let loader = Loader::new(None, Budget::default())?;
    for component in tokio::task::block_in_place(|| project.build(&[]))? {
        // A node may be following the file, so one that cannot load must not replace it.
        loader.sandbox.load(&component.name, component.bytes.clone().into()).await?;
        let path = component.write_into(args.out.as_deref().unwrap_or(folder))?;
        output::print(&format!("{}\n", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
