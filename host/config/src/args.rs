//! The flags of `davit run` and `davit check`, and how they combine with the environment and the file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use crate::file::{self, Config, ProcessConfig};
use crate::node::NodeSpec;
use crate::node_options::NodeOptions;
use crate::provider::{self, ProviderFlags};
use crate::values::{Address, Name};
use crate::virtual_kubelet;

#[derive(clap::Args)]
pub struct RunArgs {
    /// A TOML file with a [[node]] table for each node; reloaded on change and on SIGHUP
    #[arg(long, value_name = "FILE", conflicts_with_all = ["provider", "set", "grant", "limit", "provider_config"])]
    pub config: Option<PathBuf>,
    /// Serve /metrics, /healthz and /readyz here, over plain HTTP [default: nowhere]
    #[arg(long, value_name = "[IP]:PORT")]
    metrics_addr: Option<Address>,
    /// Where compiled components are kept [default: $DAVIT_CACHE_DIR or ~/.cache/davit]
    #[arg(long, value_name = "FOLDER")]
    cache_dir: Option<PathBuf>,
    #[command(flatten)]
    provider: ProviderFlags,
    /// A virtual-kubelet provider's configuration file, TOML or JSON
    #[arg(long, value_name = "FILE")]
    provider_config: Option<PathBuf>,
    /// A taint for the Node
    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',')]
    taint: Vec<String>,
    #[command(flatten)]
    node: NodeOptions,
    #[command(flatten)]
    ignored: virtual_kubelet::IgnoredFlags,
    /// Set when there was no subcommand, as virtual-kubelet is started.
    #[arg(long, hide = true)]
    as_virtual_kubelet: bool,
}

impl RunArgs {
    pub fn note_ignored_flags(&self) {
        self.ignored.note();
    }

    pub fn load(&self) -> Result<Config> {
        let mut options = self.node.clone();
        // virtual-kubelet's chart passes `--namespace ""` for all, and its `--taint` takes a bare key.
        options.namespaces.take_if(|namespaces| namespaces.iter().all(String::is_empty));
        let is_key = |taint: &&String| self.config.is_none() && !taint.contains([':', '=']);
        let (taint_keys, taints): (Vec<_>, Vec<_>) = self.taint.iter().partition(is_key);
        options.taints = taints.iter().map(|taint| taint.parse()).collect::<Result<_>>().context("--taint")?;

        let mut config = match &self.config {
            Some(path) => file::read(path, &options)?,
            None => {
                let node = self.only_node(options, taint_keys.last().copied(), &provider::environment())?;
                Config { process: ProcessConfig::default(), nodes: vec![node], autoscalers: Vec::new() }
            }
        };
        config.process.metrics_addr = self.metrics_addr.or(config.process.metrics_addr);
        config.process.cache_dir = self.cache_dir.clone().or(config.process.cache_dir);
        Ok(config)
    }

    fn only_node(
        &self,
        flags: NodeOptions,
        taint_key: Option<&String>,
        env: &BTreeMap<String, String>,
    ) -> Result<NodeSpec> {
        ensure!(self.provider.is_given(), "give --provider (try `--provider sim`), or --config for many nodes");
        let mut provider = self.provider.spec()?;
        let mut options = flags.over(&virtual_kubelet::from_environment(env, &provider.source)?);
        let name = match options.name.take() {
            Some(name) => name,
            None if self.as_virtual_kubelet => Name("virtual-kubelet".into()),
            None => format!("davit-{}", provider.source.stem()).parse().context("give --node-name")?,
        };
        if let Some(path) = &self.provider_config {
            let (from_file, settings) = virtual_kubelet::provider_config(path, &provider.source, &name.0)?;
            options = options.over(&from_file);
            provider.fallback_settings = settings;
        }
        options.name = Some(name);
        let mut node = options.into_spec(provider, None)?;
        if let Some(taint) = &mut node.provider_taint {
            virtual_kubelet::adjust_taint(taint, taint_key, env)?;
        }
        Ok(node)
    }
}
