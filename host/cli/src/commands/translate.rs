//! `davit translate`: prints the requests that a pod would cause.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use davit_config::ProviderFlags;
use davit_config::text::one_line;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
    /// A bundled provider's name, or a component's path
    #[arg(value_name = "NAME|FILE")]
    provider: String,
    /// YAML or JSON with Pods, or Deployments, Jobs and the like, and their ConfigMaps and Secrets; `-` for stdin
    #[arg(required = true, value_name = "MANIFEST")]
    manifests: Vec<PathBuf>,
    /// One of the provider's settings
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Replies to make up, for a provider that must read them to go on
    #[arg(long, value_name = "FILE")]
    answers: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let spec = ProviderFlags::named(args.provider, args.set).spec()?;
    let translations = davit_devkit::translate(&spec, &args.manifests, args.answers.as_deref()).await?;
    for line in translations.iter().flat_map(|translation| translation.transcript.lines()) {
        output::print(&(one_line(line) + "\n"))?;
    }
    let all_complete = translations.iter().all(|translation| translation.is_complete);
    Ok(if all_complete { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
