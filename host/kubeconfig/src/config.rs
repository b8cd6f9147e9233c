//! One context of a kubeconfig, with its files read and its settings checked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use davit_files::{Reloading, Sources};
use davit_http::{Proxy, Route};
use davit_tls::{Authorities, Identity, Trust};
use http::{HeaderMap, HeaderName, HeaderValue};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use url::Url;

use crate::credential::Credential;
use crate::exec::Plugin;
use crate::gcp::Gcp;
use crate::oidc::Oidc;
use crate::renewal::Renewal;
use crate::schema::{AuthProvider, Cluster, Exec, User};
use crate::source::{Located, MAX_MIB, Selection, Source};

const NOT_IN_HEADER_NAME: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');

pub struct Config {
    /// With no slash at its end. Its path, if any, comes before every request's.
    pub server: String,
    pub namespace: String,
    /// How the server is reached. The identity to connect with is the credential's.
    pub route: Route,
    /// The files that hold the user's credential, for a person who must mend it.
    pub credential_files: String,
    pub(crate) context: String,
    /// The part of the credential that is written in files.
    written: Credential,
    renewal: Option<Renewal>,
}

/// A kubeconfig that is loaded again when it, or any file that it names, changes. Nothing is read until it is used.
pub fn follow(source: Source, context: Option<String>) -> Reloading<Arc<Config>> {
    let name = match &source {
        Source::File(path) => format!("kubeconfig {}", path.display()),
        Source::Ambient | Source::ServiceAccount => "cluster credentials".into(),
    };
    Reloading::new(name, move |sources| {
        Config::resolve(source.select(context.as_deref(), sources)?, sources).map(Arc::new)
    })
}

impl Config {
    /// The credential for a request that is sent now. This may run a plug-in.
    pub async fn credential(&self) -> Result<Credential> {
        let mut credential = self.written.clone();
        if let Some(renewal) = &self.renewal {
            let issued = renewal.current().await?;
            credential.headers.extend(issued.headers);
            credential.identity = issued.identity.or(credential.identity);
        }
        Ok(credential)
    }

    /// Says that the server answered 401 to a credential, so that a plug-in is asked for another.
    pub async fn reject(&self, credential: &Credential) {
        if let Some(renewal) = &self.renewal {
            renewal.reject(credential).await;
        }
    }

    fn resolve(selection: Selection, sources: &mut Sources) -> Result<Self> {
        let Selection { context, namespace, cluster, user } = selection;
        let is_service_account = context.is_empty();
        let unusable = |file: &PathBuf| match is_service_account {
            true => "cannot use the pod's ServiceAccount".to_owned(),
            false => format!("cannot use the kubeconfig {}", file.display()),
        };
        let server = server(&cluster.entry).with_context(|| unusable(&cluster.file))?;
        let mut route = route(&cluster, &server, sources).with_context(|| unusable(&cluster.file))?;
        // The address that Kubernetes gives a pod is inside the cluster, where no proxy leads.
        if route.proxy.is_none() && !is_service_account {
            route.proxy = Proxy::from_environment(&server)?;
        }

        let mut sign_in = || {
            // kubectl sends no credential in the clear.
            let (mut written, renewal) = match server.scheme() {
                "https" => authentication(&user, &cluster, sources)?,
                _ => (Credential::default(), None),
            };
            written.headers.extend(impersonation(&user.entry)?);
            anyhow::Ok((written, renewal))
        };
        let (written, renewal) = sign_in().with_context(|| unusable(&user.file))?;
        let server = server.as_str().trim_end_matches('/').to_owned();
        Ok(Self { server, namespace, route, credential_files: credential_files(&user), context, written, renewal })
    }
}

fn server(cluster: &Cluster) -> Result<Url> {
    let written = cluster.server.given().context("its cluster has no server")?.trim();
    // With no scheme, kubectl speaks plain HTTP.
    let url = if written.contains("://") { Url::parse(written) } else { Url::parse(&format!("http://{written}")) };
    let mut url = url.context("its server is not a URL")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "its server must start with https:// or http://");
    ensure!(url.username().is_empty() && url.password().is_none(), "its server may not name a user; use `users`");
    url.set_query(None);
    url.set_fragment(None);
    Ok(url)
}

fn route(cluster: &Located<Cluster>, server: &Url, sources: &mut Sources) -> Result<Route> {
    let entry = &cluster.entry;
    let proxy = entry.proxy_url.given().map(Proxy::parse).transpose().context("its proxy-url")?;
    if server.scheme() != "https" {
        return Ok(Route { proxy, ..Route::default() });
    }
    let trust = match (authority_pem(cluster, sources)?, *entry.insecure_skip_tls_verify) {
        (Some(_), true) => bail!("it has both a certificate-authority and insecure-skip-tls-verify; keep one"),
        (Some(pem), false) => Trust::Only(Authorities::from_pem(&pem).context("its certificate-authority")?),
        (None, true) => Trust::Anyone,
        (None, false) => Trust::System,
    };
    Ok(Route { trust, server_name: entry.tls_server_name.given().map(Into::into), proxy, ..Route::default() })
}

fn authority_pem(cluster: &Located<Cluster>, sources: &mut Sources) -> Result<Option<Vec<u8>>> {
    let Cluster { certificate_authority_data: data, certificate_authority: file, .. } = &cluster.entry;
    pem("certificate-authority", data.given(), file.given().map(|path| cluster.path(path)), sources)
}

/// The PEM text in the member `NAME-data`, or else in the file that `NAME` names.
fn pem(name: &str, data: Option<&str>, file: Option<PathBuf>, sources: &mut Sources) -> Result<Option<Vec<u8>>> {
    if let Some(data) = data {
        let unwrapped: String = data.split_whitespace().collect();
        return BASE64_STANDARD
            .decode(unwrapped)
            .ok()
            .with_context(|| format!("its {name}-data is not base64"))
            .map(Some);
    }
    file.map(|file| davit_files::read(sources.add(&file), MAX_MIB).with_context(|| format!("its {name}"))).transpose()
}

fn authentication(
    user: &Located<User>,
    cluster: &Located<Cluster>,
    sources: &mut Sources,
) -> Result<(Credential, Option<Renewal>)> {
    let authorization = authorization(user, sources)?;
    let identity = identity(user, sources)?;
    let renewal = match (&user.entry.auth_provider, &user.entry.exec) {
        (Some(_), Some(_)) => bail!("its user has both an auth-provider and an exec plug-in; keep one"),
        _ if authorization.is_some() => None,
        (Some(provider), None) => Some(auth_provider(provider, user, sources)?),
        (None, Some(exec)) if identity.is_none() => Some(Renewal::new(plugin(exec, user, cluster, sources)?)),
        (None, _) => None,
    };
    Ok((Credential::new(authorization, identity), renewal))
}

fn authorization(user: &Located<User>, sources: &mut Sources) -> Result<Option<HeaderValue>> {
    let User { token, token_file, username, password, .. } = &user.entry;
    let read_token = |path: PathBuf| {
        let token = davit_files::read_text(sources.add(&path), MAX_MIB)?;
        ensure!(!token.trim().is_empty(), "the token file {} is empty", path.display());
        Ok(token)
    };
    // The file is the one that is kept fresh, so it wins whenever it can be read.
    let token = match (token_file.given().map(|path| user.path(path)).map(read_token), token.given()) {
        (Some(Ok(from_file)), _) => Some(from_file),
        (Some(Err(error)), None) => return Err(error),
        (_, inline) => inline.map(Into::into),
    };
    match (token, username.given()) {
        (Some(_), Some(_)) => bail!("its user has both a token and a username; keep one"),
        (Some(token), None) => davit_http::bearer(&token).map(Some),
        (None, username) => Ok(username.map(|username| davit_http::basic(username, password))),
    }
}

fn identity(user: &Located<User>, sources: &mut Sources) -> Result<Option<Identity>> {
    let User { client_certificate, client_certificate_data, client_key, client_key_data, .. } = &user.entry;
    let certificate_file = client_certificate.given().map(|path| user.path(path));
    let Some(chain) = pem("client-certificate", client_certificate_data.given(), certificate_file, sources)? else {
        return Ok(None);
    };
    let key = pem("client-key", client_key_data.given(), client_key.given().map(|path| user.path(path)), sources)?;
    let key = key.context("its user has a client-certificate and no client-key")?;
    Ok(Some(Identity(davit_tls::certified_key(&chain, &key).context("its client-certificate and client-key")?)))
}

fn plugin(exec: &Exec, user: &Located<User>, cluster: &Located<Cluster>, sources: &mut Sources) -> Result<Plugin> {
    let command = exec.command.given().context("its exec plug-in has no command")?;
    // A bare name is looked for on the PATH.
    let program = if command.contains('/') { user.path(command) } else { command.into() };

    let entry = &cluster.entry;
    let extension = entry.extensions.iter().find(|named| *named.name == "client.authentication.k8s.io/exec");
    let mut info = json!({"server": *entry.server, "config": extension.map(|named| &named.extension)});
    for (name, value) in [
        ("tls-server-name", json!(entry.tls_server_name.given())),
        ("insecure-skip-tls-verify", json!(entry.insecure_skip_tls_verify.then_some(true))),
        ("certificate-authority-data", json!(authority_pem(cluster, sources)?.map(|pem| BASE64_STANDARD.encode(pem)))),
        ("proxy-url", json!(entry.proxy_url.given())),
        ("disable-compression", json!(entry.disable_compression.then_some(true))),
    ] {
        if !value.is_null() {
            info[name] = value;
        }
    }
    Ok(Plugin { exec: exec.clone(), program, cluster: info })
}

fn auth_provider(provider: &AuthProvider, user: &Located<User>, sources: &mut Sources) -> Result<Renewal> {
    let settings: BTreeMap<String, String> =
        provider.config.iter().filter_map(|(name, value)| Some((name.clone(), value.given()?.to_owned()))).collect();
    match provider.name.as_str() {
        "oidc" => {
            let name = "idp-certificate-authority";
            let data = settings.get("idp-certificate-authority-data").map(String::as_str);
            let trust = match pem(name, data, settings.get(name).map(PathBuf::from), sources)? {
                Some(pem) => Trust::Only(Authorities::from_pem(&pem).with_context(|| format!("its {name}"))?),
                None => Trust::System,
            };
            Ok(Renewal::new(Oidc { settings: settings.into(), trust, file: user.file.clone() }))
        }
        "gcp" => Ok(Renewal::new(Gcp(settings))),
        other => bail!("its auth-provider {other:.63} is not supported, nor is it by kubectl; use an exec plug-in"),
    }
}

fn impersonation(user: &User) -> Result<HeaderMap> {
    let mut wanted: Vec<(String, &str)> = Vec::new();
    wanted.extend(user.as_user.given().map(|name| ("impersonate-user".into(), name)));
    wanted.extend(user.as_uid.given().map(|uid| ("impersonate-uid".into(), uid)));
    wanted.extend(user.as_groups.iter().map(|group| ("impersonate-group".into(), group.as_str())));
    for (key, values) in user.as_user_extra.iter() {
        let name = format!("impersonate-extra-{}", utf8_percent_encode(key, NOT_IN_HEADER_NAME));
        wanted.extend(values.iter().map(|value| (name.clone(), value.as_str())));
    }
    ensure!(wanted.is_empty() || user.as_user.given().is_some(), "its user has as-groups or the like, and no `as`");

    let mut headers = HeaderMap::new();
    for (name, value) in wanted {
        let value = HeaderValue::from_bytes(value.as_bytes()).context("the user to impersonate has a line break")?;
        headers.try_append(HeaderName::try_from(name)?, value)?;
    }
    Ok(headers)
}

fn credential_files(user: &Located<User>) -> String {
    let named = [&user.entry.token_file, &user.entry.client_certificate];
    let others = named.into_iter().filter_map(|path| Some(user.path(path.given()?))).filter(|path| *path != user.file);
    let files: Vec<_> = others.chain([user.file.clone()]).map(|path| path.display().to_string()).collect();
    files.join(" or ")
}
