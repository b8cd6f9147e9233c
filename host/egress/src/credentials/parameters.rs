//! A credential's parameters, from its grant and from the settings that the grant names.

use std::collections::BTreeMap;

use anyhow::{Context as _, bail};
use davit_files::expand_home;
use davit_model::text::{fold, suggestion};
use sha2::{Digest, Sha256};

use crate::grants::{CredentialGrant, is_path};

/// What the operator gave that may supply a parameter. A component's defaults never do.
#[derive(Clone, Copy)]
pub struct Supplied<'a> {
    pub settings: &'a BTreeMap<String, String>,
    /// Environment variables, for a trusted component only.
    pub env: Option<&'a BTreeMap<String, String>>,
}

/// A credential's parameters, with their settings looked up.
pub(crate) struct Parameters {
    pub kind: String,
    values: BTreeMap<String, String>,
    known: Vec<&'static str>,
}

impl Parameters {
    pub fn of(grant: &CredentialGrant, supplied: Supplied<'_>) -> Self {
        let given = |key: &String| {
            let named =
                supplied.settings.iter().find(|(name, value)| fold(name) == fold(key) && !value.trim().is_empty());
            named.map(|(_, value)| value).or_else(|| supplied.env?.get(key))
        };
        let from_settings = grant.settings.iter().filter_map(|(parameter, key)| Some((parameter, given(key)?)));
        let values = grant.values.iter().chain(from_settings).map(|(parameter, value)| {
            let value = if is_path(parameter) { expand_home(value.trim()) } else { value.trim().to_owned() };
            (parameter.to_lowercase().replace('_', "-"), value)
        });
        let values = values.filter(|(_, value)| !value.is_empty()).collect();
        Self { kind: grant.kind.trim().to_lowercase(), values, known: Vec::new() }
    }

    /// Equal for equal credentials, and no secret itself.
    pub fn identity(&self) -> String {
        hex::encode(Sha256::digest(format!("{:?}", (&self.kind, &self.values))))
    }

    /// The files that hold the secret, for a person who must replace it.
    pub fn files(&self) -> Option<String> {
        let files = self.values.iter().filter(|(name, _)| is_path(name) && !matches!(name.as_str(), "ca" | "key"));
        let files: Vec<_> = files.map(|(_, path)| path.as_str()).collect();
        (!files.is_empty()).then(|| files.join(" or "))
    }

    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        self.values.remove(name)
    }

    pub fn require(&mut self, name: &'static str) -> anyhow::Result<String> {
        self.take(name).with_context(|| format!("it needs `{name}`"))
    }

    /// Refuses parameters that nobody took.
    pub fn finish(self) -> anyhow::Result<()> {
        match self.values.keys().next() {
            Some(name) => bail!("it has no parameter `{name}`{}", suggestion(name, self.known)),
            None => Ok(()),
        }
    }
}
