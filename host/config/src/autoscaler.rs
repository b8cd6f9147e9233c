//! The configuration file's `[[autoscaler]]` tables.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use davit_autoscaler::Tls;
use davit_sandbox::{Grants, Limits};
use serde::Deserialize;

use crate::files;
use crate::provider::{ProviderSpec, Settings};
use crate::values::Address;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AutoscalerTable {
    name: Option<String>,
    provider: String,
    verify_key: Option<PathBuf>,
    listen: Address,
    cert: PathBuf,
    key: PathBuf,
    client_ca: PathBuf,
    #[serde(default)]
    settings: Settings,
    grants: Option<Grants>,
    limits: Option<Limits>,
}

#[derive(Clone)]
pub struct AutoscalerSpec {
    pub name: String,
    pub listen: SocketAddr,
    pub provider: ProviderSpec,
    pub tls: Tls,
}

impl AutoscalerTable {
    pub fn into_spec(self, folder: &Path, default_key: Option<PathBuf>) -> Result<AutoscalerSpec> {
        let mut provider = ProviderSpec::from_table(&self.provider, self.settings, self.grants, self.limits, folder)?;
        provider.source.require_signature(self.verify_key.map(|key| files::locate(folder, &key)).or(default_key))?;
        let [cert, key, client_ca] = [self.cert, self.key, self.client_ca].map(|path| files::locate(folder, &path));
        let name = self.name.unwrap_or_else(|| provider.source.stem());
        Ok(AutoscalerSpec { name, listen: self.listen.0, provider, tls: Tls { cert, key, client_ca } })
    }
}
