//! Deciding what a component gets: the guest asks, and the operator grants.

use std::collections::HashMap;

use anyhow::{Context as _, bail};
use davit_model::{Pairs, Profile};
use ipnet::IpNet;

use crate::egress::{Endpoint, Rules};
use crate::settings::{Settings, expand_home, suggestion};
use crate::{Context, EndpointGrant, Grants, ProviderConfig, Sandbox};

#[derive(Default)]
pub(crate) struct Access {
    pub endpoints: HashMap<String, Endpoint>,
    /// As the profile names them.
    pub files: Vec<String>,
}

/// All that a profile asks for, as a grant.
pub(crate) fn wanted(profile: &Profile, settings: &Settings) -> Grants {
    let endpoints =
        profile.endpoints.iter().map(|wanted| (wanted.name.clone(), EndpointGrant::wanted(wanted, settings)));
    Grants { files: profile.files.clone(), endpoints: endpoints.collect(), ..Grants::default() }
}

/// Where the host may dial pods.
pub(crate) fn pod_networks(asked: &[String], trusted: bool, grants: &Grants) -> Vec<String> {
    let declared = asked.iter().filter(|_| trusted).filter_map(|network| network.parse::<IpNet>().ok());
    declared.chain(grants.pod_networks.iter().copied()).map(|network| network.to_string()).collect()
}

pub(crate) struct Granter<'a> {
    pub sandbox: &'a Sandbox,
    pub context: &'a Context,
    pub config: &'a ProviderConfig,
    pub settings: &'a Settings,
    /// What the operator granted by naming a trusted component.
    pub implied: &'a Grants,
}

impl Granter<'_> {
    pub async fn grant(&self, provider: &str, wanted: &Grants) -> anyhow::Result<Access> {
        let (mut access, mut lacks) = (Access::default(), Vec::new());
        for (name, asked) in &wanted.endpoints {
            match self.endpoint(name, asked).await.with_context(|| format!("endpoint {name}"))? {
                Ok(endpoint) => drop(access.endpoints.insert(name.clone(), endpoint)),
                Err(lack) => lacks.push(format!("endpoint {name} {lack}")),
            }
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
                wanted.to_toml()?
            );
        }
        for unused in self.config.grants.endpoints.keys().filter(|name| !wanted.endpoints.contains_key(*name)) {
            let hint = suggestion(unused, wanted.endpoints.keys().map(String::as_str));
            tracing::warn!(node = self.context.node, provider, "the grant of endpoint {unused} is not used{hint}");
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
            return Endpoint::new(self, name, grant, true).map(Ok);
        }
        let Some(listed) = listed.filter(|listed| listed.origin.is_some()) else {
            return Ok(Err(format!("({}) is not granted", asked.origin.as_deref().unwrap_or_default())));
        };
        let endpoint = Endpoint::new(self, name, listed.clone(), false)?;
        let mut lack = shortfall(listed, asked, &Pairs::new());
        if lack.is_some() {
            lack = shortfall(listed, asked, &endpoint.facts(self.context).await.unwrap_or_default());
        }
        Ok(lack.map_or(Ok(endpoint), Err))
    }
}

/// What `asked` has beyond `granted`.
fn shortfall(granted: &EndpointGrant, asked: &EndpointGrant, facts: &Pairs) -> Option<String> {
    let (have, want) = (Rules::filled(granted, facts), Rules::filled(asked, facts));
    if !have.covers_origin(&want) {
        return Some(format!("is granted {}, not {}", have.origin, want.origin));
    }
    if !have.covers_methods(&want) {
        return Some(format!("is granted only the methods {}", have.methods.join(", ")));
    }
    if !have.covers_paths(&want) {
        return Some(format!("is granted only the paths {}", have.paths.join(", ")));
    }
    let wanted = asked.credential.as_ref().filter(|_| granted.credential.is_none());
    wanted.map(|credential| format!("is granted no {} credential", credential.kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_trusted_component_chooses_its_pod_networks() {
        let asked = ["10.1.0.0/16".to_owned(), "nonsense".to_owned()];
        let grants = Grants { pod_networks: vec!["10.2.0.0/16".parse().unwrap()], ..Grants::default() };
        assert_eq!(pod_networks(&asked, true, &grants), ["10.1.0.0/16", "10.2.0.0/16"]);
        assert_eq!(pod_networks(&asked, false, &grants), ["10.2.0.0/16"]);
    }
}
