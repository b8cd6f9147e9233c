//! A provider as the operator asks for it: its source, settings, grants and limits.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use davit_model::{Description, Setting};
use davit_sandbox::{Grants, Limits, ProviderConfig};
use serde::Deserialize;

use crate::document::Document;
use crate::source::Source;
use crate::values::{Scalar, split_pair};

pub type Settings = BTreeMap<String, Scalar>;

/// A provider as the operator asked for it.
#[derive(Clone, PartialEq)]
pub struct ProviderSpec {
    pub source: Source,
    settings: Settings,
    /// Used for the settings that neither `settings` nor the environment gives.
    pub fallback_settings: Settings,
    /// Passed on only to a provider that has a setting `os`.
    pub os: Option<String>,
    grants: Grants,
    /// `--grant requested`, until the loader has turned it into `grants`.
    grant_requested: bool,
    limits: Limits,
    /// The folder of the file that it was written in. None for flags, which the environment may add to.
    folder: Option<PathBuf>,
}

impl ProviderSpec {
    pub fn from_table(
        provider: &str,
        settings: Settings,
        grants: Option<Grants>,
        limits: Option<Limits>,
        folder: &Path,
    ) -> Result<Self> {
        Ok(Self {
            source: Source::resolve_within(provider, folder)?,
            settings,
            fallback_settings: Settings::new(),
            os: None,
            grants: grants.unwrap_or_default(),
            grant_requested: false,
            limits: limits.unwrap_or_default(),
            folder: Some(std::path::absolute(Path::new(".").join(folder))?),
        })
    }

    /// Whether `--grant requested` still has to be replaced by what the component asks for.
    pub fn awaits_requested_grants(&self) -> bool {
        self.grant_requested
    }

    /// Settles `--grant requested` with the lines that `davit inspect` would print.
    pub fn accept_requested_grants(&mut self, lines: &str) -> Result<()> {
        self.grants = toml::from_str::<PastedGrants>(lines).context("reading the wanted grants")?.node.grants;
        self.grant_requested = false;
        Ok(())
    }

    pub fn grants(&self) -> &Grants {
        &self.grants
    }

    /// The sandbox's configuration for a component that describes itself like this.
    pub fn config(&self, description: &Description, trusted: bool) -> ProviderConfig {
        let declared = |key: &str| description.settings.iter().find(|setting| is_called(setting, key));
        let mut env = if self.folder.is_none() && trusted { environment() } else { BTreeMap::new() };
        env.retain(|name, value| !value.is_empty() && description.settings.iter().any(|s| s.env.contains(name)));

        let mut settings: BTreeMap<_, _> =
            self.settings.iter().map(|(key, value)| (key.clone(), value.0.clone())).collect();
        let is_given = |setting: &Setting| {
            self.settings.keys().any(|key| is_called(setting, key))
                || setting.env.iter().any(|name| env.contains_key(name))
        };
        for (key, Scalar(value)) in &self.fallback_settings {
            if !declared(key).is_some_and(is_given) {
                settings.insert(key.clone(), value.clone());
            }
        }
        if let Some(os) = self.os.as_ref().filter(|_| declared("os").is_some_and(|setting| !is_given(setting))) {
            settings.insert("os".into(), os.clone());
        }
        let (grants, limits) = (self.grants.clone(), self.limits.clone());
        let mut config = ProviderConfig { source: self.source.to_string(), trusted, settings, env, grants, limits };
        if let Some(folder) = &self.folder {
            config.rebase(folder, description);
        }
        config
    }
}

pub fn is_called(setting: &Setting, key: &str) -> bool {
    let plain = |name: &str| name.trim().to_lowercase().replace(['-', '_'], "");
    std::iter::once(&setting.name).chain(&setting.aliases).any(|name| plain(name) == plain(key))
}

/// The variables that are text.
pub fn environment() -> BTreeMap<String, String> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}

#[derive(clap::Args)]
#[group(id = "provider-flags")]
pub struct ProviderFlags {
    /// A bundled provider's name (see `davit providers`), a component's path, or an oci:// reference; swapped live
    /// when the file changes or the tag moves
    #[arg(long, value_name = "NAME|FILE|oci://…")]
    pub provider: Option<String>,
    /// One of the provider's settings, which `davit inspect` lists
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// What a component that is not bundled may reach: `requested` for what it asks for at start, or a file with
    /// the lines that `davit inspect` prints
    #[arg(long, value_name = "requested|FILE")]
    pub grant: Option<PathBuf>,
    /// A limit on the provider, such as memory_mib=256
    #[arg(long, value_name = "KEY=NUMBER", value_delimiter = ',')]
    pub limit: Vec<String>,
}

impl ProviderFlags {
    /// For a command that takes the provider as an argument.
    pub fn named(provider: String, set: Vec<String>) -> Self {
        Self { provider: Some(provider), set, grant: None, limit: Vec::new() }
    }

    pub fn is_given(&self) -> bool {
        self.provider.is_some()
    }

    pub fn spec(&self) -> Result<ProviderSpec> {
        let provider = self.provider.as_ref().context("give --provider; `davit providers` lists the bundled ones")?;
        // Not clap's job, because its errors would repeat the value, which may be a secret.
        let settings = self.set.iter().map(|pair| split_pair(pair).map(|(key, value)| (key, Scalar(value))));
        let grant_requested = self.grant.as_ref().is_some_and(|grant| grant == Path::new("requested"));
        let grants = self.grant.as_deref().filter(|_| !grant_requested).map(read_grants).transpose()?;
        Ok(ProviderSpec {
            source: Source::resolve(provider)?,
            settings: settings.collect::<Result<_>>().context("--set")?,
            fallback_settings: Settings::new(),
            os: None,
            grants: grants.unwrap_or_default(),
            grant_requested,
            limits: self.limits().context("--limit")?,
            folder: None,
        })
    }

    fn limits(&self) -> Result<Limits> {
        let mut table = toml::Table::new();
        for limit in &self.limit {
            let (key, value) = split_pair(limit)?;
            let number: i64 = value.trim().parse().map_err(|_| anyhow!("{key} takes a whole number, not `{value}`"))?;
            table.insert(key.replace('-', "_"), number.into());
        }
        table.try_into().map_err(|error: toml::de::Error| anyhow!("{}", error.message()))
    }
}

/// The lines that `davit inspect` prints, on their own.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct PastedGrants {
    node: GrantsOnly,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GrantsOnly {
    grants: Grants,
}

fn read_grants(path: &Path) -> Result<Grants> {
    let document = Document::read(path).context("--grant takes `requested` or a file")?;
    let mut grants = document.parse::<PastedGrants>()?.node.grants;
    grants.rebase(document.folder());
    Ok(grants)
}
