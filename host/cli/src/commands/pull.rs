//! `davit pull`: fetches a component from a registry, and prints the reference that pins it.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use davit_config::Remote;
use davit_registry::Loader;
use davit_sandbox::Budget;

use crate::output;

#[derive(clap::Args)]
pub struct Args {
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

pub async fn run(args: Args) -> Result<ExitCode> {
    let remote = Remote { key: args.verify_key, ..Remote::parse(&args.reference)? };
    let name = format!("{}.wasm", remote.name());
    let path = match args.output {
        Some(folder) if folder.is_dir() => folder.join(name),
        path => path.unwrap_or(name.into()),
    };
    let loader = Loader::new(args.cache_dir, Budget::default())?;
    let pinned = davit_registry::pull(&loader, &remote, &path).await?;
    eprintln!("wrote {}", path.display());
    output::print(&format!("{pinned}\n"))?;
    Ok(ExitCode::SUCCESS)
}
