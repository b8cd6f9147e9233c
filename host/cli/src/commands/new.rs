//! `davit new`: starts a provider's project.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// The folder to make; its last part is the provider's name
    #[arg(value_name = "NAME")]
    folder: PathBuf,
}

pub fn run(Args { folder }: Args) -> Result<ExitCode> {
    let name = davit_devkit::new_project(&folder)?;
    let next = format!("davit build\n  davit test {name}.wasm scenarios\n  davit run --provider {name}.wasm");
    output::print(&format!("Made provider {name} in {}. In that folder, try:\n  {next}\n", folder.display()))?;
    Ok(ExitCode::SUCCESS)
}
