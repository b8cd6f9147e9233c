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

use super::token::{self, Token, TokenCache};
use super::{Credential, Parameters, files};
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
        let complete = sign_in(&account, service).and_then(|_| facts(&account, service));
        complete.map_err(|error| anyhow::anyhow!(error.message))?;
    }
    Ok(Arc::new(azure))
}

impl Azure {
    async fn account(&self) -> Result<Account> {
        let mut layers = vec![self.settings.clone()];
        for (path, keys) in [(&self.cluster_file, CLUSTER_FILE), (&self.auth_file, AUTH_FILE)] {
            if let Some(path) = path {
                layers.push(account::parse_file(path, &files::read_text(Path::new(path)).await?, keys)?);
            }
        }
        Ok(Account(layers))
    }
}

/// A request for a token.
struct SignIn {
    url: String,
    fields: Vec<(&'static str, String)>,
    /// The file whose contents are the field `client_assertion`.
    assertion_file: Option<String>,
    managed: bool,
}

fn sign_in(account: &Account, service: Service) -> Result<SignIn> {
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
            return Ok(SignIn { url, fields, assertion_file: None, managed: true });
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
    Ok(SignIn { url, fields, assertion_file, managed: false })
}

impl SignIn {
    async fn send(&self) -> Result<Token> {
        let mut fields = self.fields.clone();
        if let Some(path) = &self.assertion_file {
            fields.push(("client_assertion", files::read_text(Path::new(path)).await?.trim().into()));
        }
        let request = if self.managed {
            let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(&fields).finish();
            token::client()?.get(format!("{}?{query}", self.url)).header("metadata", "true")
        } else {
            token::client()?.post(&self.url).form(&fields)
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
    async fn authorization(&self) -> Result<Option<HeaderValue>> {
        let sign_in = sign_in(&self.account().await?, self.service)?;
        let inputs: Vec<_> =
            sign_in.fields.iter().map(|(_, value)| value).chain([&sign_in.url]).map(String::as_str).collect();
        self.cache.get(&inputs, sign_in.send()).await.map(Some)
    }

    async fn facts(&self) -> Result<Vec<(String, String)>> {
        facts(&self.account().await?, self.service)
    }

    fn invalidate(&self) {
        self.cache.clear();
    }
}
