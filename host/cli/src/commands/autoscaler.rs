//! `davit autoscaler`: serves a provider's node groups to cluster-autoscaler.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use davit_autoscaler::Tls;
use davit_config::{Address, AutoscalerSpec, ProviderFlags};
use davit_registry::Loader;
use davit_sandbox::Budget;

use crate::signals;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    provider: ProviderFlags,
    /// Refuse a provider that is not bundled unless it has a cosign signature by a public key in this file
    #[arg(long, value_name = "FILE")]
    verify_key: Option<PathBuf>,
    /// Where to serve gRPC: the `address` in cluster-autoscaler's cloud-config file
    #[arg(long, value_name = "[IP]:PORT")]
    listen: Address,
    /// The serving certificate, in PEM; reloaded on change, as are the next two
    #[arg(long, value_name = "FILE")]
    cert: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE")]
    key: PathBuf,
    /// The CA whose clients may call, and so destroy servers; use one that signs nothing else
    #[arg(long, value_name = "FILE")]
    client_ca: PathBuf,
    /// Where compiled components are kept [default: $DAVIT_CACHE_DIR or ~/.cache/davit]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let stopped = signals::stopped();
    let mut provider = args.provider.spec()?;
    provider.source.require_signature(args.verify_key)?;
    let tls = Tls { cert: args.cert, key: args.key, client_ca: args.client_ca };
    let spec = AutoscalerSpec { name: provider.source.stem(), listen: args.listen.0, provider, tls };
    let loader = Loader::new(args.cache_dir, Budget::default())?;
    davit_daemon::run_autoscaler(spec, loader, stopped).await?;
    Ok(ExitCode::SUCCESS)
}
