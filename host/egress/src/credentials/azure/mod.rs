//! Signs in to Azure with a service principal, workload identity or managed identity.
//!
//! The files are read for each request, so a replaced secret takes effect at once.

mod account;
mod cloud;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;
use davit_model::Result;
use http::HeaderValue;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::credential::{Credential, SignIn, unusable};
use super::files;
use super::parameters::Parameters;
use super::token::{self, Token, TokenCache};
use account::{AUTH_FILE, Account, CLUSTER_FILE, Layer, Method, PARAMETERS};

const ASSERTION_TYPE: &str = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer";
const NOT_IN_TENANT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

#[derive(Clone, Copy, PartialEq)]
enum Service {
    Arm,
    Batch,
}

struct Azure {
    service: Service,
    settings: Layer,
    cluster_file: Option<String>,
    auth_file: Option<String>,
    cache: TokenCache,
}

pub(super) fn build(mut parameters: Parameters) -> anyhow::Result<Arc<dyn Credential>> {
    let service = match parameters.take("service").as_deref() {
        None | Some("arm") => Service::Arm,
        Some("batch") => Service::Batch,
        Some(other) => bail!("an azure credential's service is arm or batch, not {other}"),
    };
    let settings = PARAMETERS.into_iter().filter_map(|name| Some((name, parameters.take(name)?))).collect();
    let (cluster_file, auth_file) = (parameters.take("cluster-file"), parameters.take("auth-file"));
    parameters.finish()?;
    let azure = Azure { service, settings, cluster_file, auth_file, cache: TokenCache::default() };
    if azure.cluster_file.is_none() && azure.auth_file.is_none() {
        // No file can supply later what is missing now.
        let account = Account(vec![azure.settings.clone()]);
        let complete = token_request(&account, service).and_then(|_| facts(&account, service));
        complete.map_err(|error| anyhow::anyhow!(error.message))?;
    }
    Ok(Arc::new(azure))
}

impl Azure {
    fn account(&self) -> Result<Account> {
        let mut layers = vec![self.settings.clone()];
        for (path, keys) in [(&self.cluster_file, CLUSTER_FILE), (&self.auth_file, AUTH_FILE)] {
            if let Some(path) = path {
                layers.push(account::parse_file(path, &files::read_text(Path::new(path)).map_err(unusable)?, keys)?);
            }
        }
        Ok(Account(layers))
    }
}

/// A request for a token.
struct TokenRequest {
    url: String,
    fields: Vec<(&'static str, String)>,
    /// The file whose contents are the field `client_assertion`.
    assertion_file: Option<String>,
    managed: bool,
}

fn token_request(account: &Account, service: Service) -> Result<TokenRequest> {
    let resource = match service {
        Service::Arm => account.arm()?,
        Service::Batch => account.cloud()?.batch_resource.into(),
    };
    let (proof, assertion_file) = match account.method()? {
        Method::Secret(secret) => (("client_secret", secret.into()), None),
        Method::Federated(path) => (("client_assertion_type", ASSERTION_TYPE.into()), Some(path.into())),
        Method::Managed(identity) => {
            let mut fields = vec![("api-version", "2018-02-01".into()), ("resource", resource)];
            // azure.json may name the identity by its resource ID.
            fields.extend(identity.map(|id| (if id.starts_with('/') { "msi_res_id" } else { "client_id" }, id.into())));
            let url = format!("{}/metadata/identity/oauth2/token", account.metadata_service());
            return Ok(TokenRequest { url, fields, assertion_file: None, managed: true });
        }
    };
    let tenant = utf8_percent_encode(account.require("tenant-id")?, NOT_IN_TENANT);
    let fields = vec![
        ("grant_type", "client_credentials".into()),
        ("client_id", account.require("client-id")?.into()),
        // Batch's resource ends in a slash, and its scope does have two.
        ("scope", format!("{resource}/.default")),
        proof,
    ];
    let url = format!("{}/{tenant}/oauth2/v2.0/token", account.authority()?);
    Ok(TokenRequest { url, fields, assertion_file, managed: false })
}

impl TokenRequest {
    async fn send(&self) -> Result<Token> {
        let mut fields = self.fields.clone();
        if let Some(path) = &self.assertion_file {
            fields.push(("client_assertion", files::read_text(Path::new(path)).map_err(unusable)?.trim().into()));
        }
        let request = if self.managed {
            let mut request = token::get(&self.url, &fields)?;
            request.headers_mut().insert("metadata", HeaderValue::from_static("true"));
            request
        } else {
            token::post(&self.url, &fields)?
        };
        let secrets = fields.iter().filter(|(name, _)| matches!(*name, "client_secret" | "client_assertion"));
        token::request(request, &secrets.map(|(_, secret)| secret.as_str()).collect::<Vec<_>>()).await
    }
}

fn facts(account: &Account, service: Service) -> Result<Vec<(String, String)>> {
    if service == Service::Batch {
        return Ok(vec![("batch-suffix".into(), account.cloud()?.batch_suffix.into())]);
    }
    let mut facts =
        vec![("arm".into(), account.arm()?), ("subscription".into(), account.require("subscription-id")?.into())];
    for (name, value) in [
        ("resource-group", account.get("resource-group")),
        ("region", account.get("region")),
        ("vnet", account.get("vnet")),
        ("vnet-resource-group", account.get("vnet-resource-group").or(account.get("resource-group"))),
    ] {
        facts.extend(value.map(|value| (name.into(), value.into())));
    }
    Ok(facts)
}

#[async_trait]
impl Credential for Azure {
    async fn sign_in(&self) -> Result<SignIn> {
        let request = token_request(&self.account()?, self.service)?;
        let inputs: Vec<_> =
            request.fields.iter().map(|(_, value)| value).chain([&request.url]).map(String::as_str).collect();
        Ok(SignIn::default().with_authorization(self.cache.get(&inputs, request.send()).await?))
    }

    async fn facts(&self) -> Result<Vec<(String, String)>> {
        facts(&self.account()?, self.service)
    }

    async fn reject(&self, _: &SignIn) {
        self.cache.clear();
    }
}
