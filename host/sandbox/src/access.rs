//! Deciding what a component gets: the guest asks, and the operator grants.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use anyhow::{Context as _, bail};
use davit_egress::{CredentialGrant, Egress, Endpoint, EndpointGrant, Grants, Supplied, is_secret, shortfall};
use davit_files::expand_home;
use davit_model::text::suggestion;
use davit_model::{Error, ErrorKind, Pairs, Profile, WantedCredential, WantedEndpoint};

use crate::config::ProviderConfig;
use crate::environment::Environment;
use crate::settings::Settings;

#[derive(Default)]
pub(crate) struct Access {
    pub endpoints: BTreeMap<String, Endpoint>,
    /// As the profile names them.
    pub files: Vec<String>,
}

impl Access {
    /// A guest knows that the backend refused it, but not where the credential comes from. This adds that.
    pub fn name_rejected_credentials(&self, error: &mut Error) {
        if error.kind != ErrorKind::Denied {
            return;
        }
        for advice in self.endpoints.values().filter_map(Endpoint::rejection) {
            if !error.message.contains(&advice) {
                error.message += &format!(" ({advice})");
            }
        }
    }
}

/// All that a profile asks for, as a grant.
pub(crate) fn wanted(profile: &Profile, settings: &Settings) -> Grants {
    let endpoints = profile.endpoints.iter().map(|wanted| (wanted.name.clone(), wanted_endpoint(wanted, settings)));
    Grants { files: profile.files.clone(), endpoints: endpoints.collect(), ..Grants::default() }
}

fn wanted_endpoint(wanted: &WantedEndpoint, settings: &Settings) -> EndpointGrant {
    EndpointGrant {
        origin: Some(wanted.origin.clone()),
        methods: wanted.methods.clone(),
        paths: wanted.paths.clone(),
        requests_per_minute: wanted.requests_per_minute.and_then(NonZeroU32::new),
        credential: wanted.credential.as_ref().map(|credential| wanted_credential(credential, settings)),
        ..EndpointGrant::default()
    }
}

/// Defaults are written out, so that a later component cannot redirect the credential by changing one.
fn wanted_credential(wanted: &WantedCredential, settings: &Settings) -> CredentialGrant {
    let values = wanted.values.iter().cloned().collect();
    let mut grant = CredentialGrant { kind: wanted.kind.clone(), values, ..CredentialGrant::default() };
    for (parameter, setting) in &wanted.settings {
        let Some(value) = settings.get(setting) else { continue };
        match &value.given_as {
            Some(key) if value.host_only || is_secret(parameter) => {
                grant.values.remove(parameter);
                grant.settings.insert(parameter.clone(), key.clone());
            }
            _ => {
                grant.values.insert(parameter.clone(), value.text.clone());
            }
        }
    }
    grant
}

/// The lines that grant what a component wants, for the operator to paste.
pub(crate) fn grant_lines(wanted: &Grants, profile: &Profile) -> anyhow::Result<String> {
    let host_probes_pods = !profile.backend_probes && !profile.endpoints.is_empty();
    Ok(wanted.to_toml()? + if host_probes_pods { crate::pod_networks::REMINDER } else { "" })
}

/// A file is granted by its exact name, so anything else would be accepted here and denied at its first use.
fn check_is_one_file(file: &str) -> anyhow::Result<()> {
    let path = PathBuf::from(expand_home(file));
    let is_pattern = file.contains(['*', '?']) && !path.exists();
    if is_pattern || file.ends_with('/') || path.is_dir() {
        let what = if is_pattern { "a pattern" } else { "a folder" };
        bail!("{file:?} is {what}, but a provider can be granted only single files; name each file");
    }
    Ok(())
}

pub(crate) struct Granter<'a> {
    pub egress: &'a Egress,
    pub environment: &'a dyn Environment,
    pub node: &'a str,
    pub config: &'a ProviderConfig,
    pub settings: &'a Settings,
    /// What the operator granted by naming a trusted component.
    pub implied: &'a Grants,
}

impl Granter<'_> {
    pub async fn grant(&self, provider: &str, wanted: &Grants, profile: &Profile) -> anyhow::Result<Access> {
        let (mut access, mut lacks) = (Access::default(), Vec::new());
        for (name, asked) in &wanted.endpoints {
            match self.endpoint(name, asked).await.with_context(|| format!("endpoint {name}"))? {
                Ok(endpoint) => {
                    access.endpoints.insert(name.clone(), endpoint);
                }
                Err(lack) => lacks.push(format!("endpoint {name} {lack}")),
            }
        }
        for file in self.config.grants.files.iter().chain(&wanted.files) {
            check_is_one_file(file)?;
        }
        for file in &wanted.files {
            if self.config.grants.files.iter().chain(&self.implied.files).any(|it| expand_home(it) == expand_home(file))
            {
                access.files.push(file.clone());
            } else {
                lacks.push(format!("the file {file:?} is not granted"));
            }
        }
        if !lacks.is_empty() {
            bail!(
                "provider {provider} wants more than was granted: {}. If you trust it with this, put these lines in \
                 its [[node]] table of the configuration file:\n\n{}",
                lacks.join("; "),
                grant_lines(wanted, profile)?
            );
        }
        for unused in self.config.grants.endpoints.keys().filter(|name| !wanted.endpoints.contains_key(*name)) {
            let hint = suggestion(unused, wanted.endpoints.keys().map(String::as_str));
            tracing::warn!(node = self.node, provider, "the grant of endpoint {unused} is not used{hint}");
        }
        Ok(access)
    }

    /// The inner error says what the component wants beyond its grant.
    async fn endpoint(&self, name: &str, asked: &EndpointGrant) -> anyhow::Result<Result<Endpoint, String>> {
        let listed = self.config.grants.endpoints.get(name);
        let implied = self.implied.endpoints.get(name).filter(|implied| {
            implied.credential == asked.credential && shortfall(implied, asked, &Pairs::new()).is_none()
        });
        if implied.is_some() {
            let grant = listed.cloned().unwrap_or_default().or(asked.clone());
            return self.open(name, grant, true).map(Ok);
        }
        let Some(listed) = listed.filter(|listed| listed.origin.is_some()) else {
            return Ok(Err(format!("({}) is not granted", asked.origin.as_deref().unwrap_or_default())));
        };
        let endpoint = self.open(name, listed.clone(), false)?;
        let mut lack = shortfall(listed, asked, &Pairs::new());
        if lack.is_some() {
            lack = shortfall(listed, asked, &endpoint.facts().await.unwrap_or_default());
        }
        Ok(lack.map_or(Ok(endpoint), Err))
    }

    /// `implied` says that the grant is a trusted component's own request.
    fn open(&self, name: &str, grant: EndpointGrant, implied: bool) -> anyhow::Result<Endpoint> {
        let supplied =
            Supplied { settings: &self.config.settings, env: self.config.trusted.then_some(&self.config.env) };
        let operator_wrote = |host: &str| implied && self.settings.name_host(host);
        Endpoint::new(name, grant, |grant| {
            self.environment.transport(name, &|| self.egress.transport(grant, supplied, &operator_wrote))
        })
    }
}
