//! `davit push`: puts a component in a registry, and prints the reference that pins it.

use std::process::ExitCode;

use anyhow::Result;
use davit_config::Remote;
use davit_registry::Loader;
use davit_sandbox::Budget;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A component's path, or a bundled provider's name
    #[arg(value_name = "FILE|NAME")]
    component: String,
    /// Where to put it
    #[arg(value_name = "oci://HOST/REPOSITORY:TAG")]
    reference: String,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let remote = Remote::parse(&args.reference)?;
    let loader = Loader::new(None, Budget::default())?;
    let pinned = davit_registry::push(&loader, &args.component, &remote).await?;
    output::print(&format!("{pinned}\n"))?;
    Ok(ExitCode::SUCCESS)
}
