//! `davit build`: builds a Rust provider, and prints the path of its component.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::output;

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
    for path in davit_devkit::build(&args.folder, args.out.as_deref()).await? {
        output::print(&format!("{}\n", path.display()))?;
    }
    Ok(ExitCode::SUCCESS)
}
