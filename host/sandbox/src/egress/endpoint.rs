//! A granted endpoint: its rules, credential, budget and connections.

use std::fmt::Display;
use std::num::NonZeroU32;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, ensure};
use davit_model::{Error, ErrorKind, Pairs, Result};
use http::HeaderValue;
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Proxy};
use url::Host;

use super::address::{Reach, Resolver};
use super::origin::Origin;
use super::{RequestBudget, Rules, root_cause};
use crate::access::Granter;
use crate::credentials::files::{self, Reloading};
use crate::credentials::{self, Credential, Parameters, Tls};
use crate::metrics::Meters;
use crate::settings::expand_home;
use crate::{Context, EndpointGrant};

const NETWORK_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(6000).expect("it is not zero");
const SOCKET_REQUESTS_PER_MINUTE: NonZeroU32 = NonZeroU32::new(60_000).expect("it is not zero");

/// What a client was built from. When any of it changes, so does the client, and its connections go with it.
struct Connections {
    origin: Origin,
    tls: Option<Arc<Tls>>,
    authorities: Option<Arc<Vec<Certificate>>>,
    client: Client,
}

pub(crate) struct Endpoint {
    pub(super) name: String,
    pub(super) credential: Option<Arc<dyn Credential>>,
    pub(super) budget: Arc<RequestBudget>,
    grant: EndpointGrant,
    per_minute: NonZeroU32,
    /// The operator wrote the host's name in a trusted component's settings or in a credential.
    operator_named: bool,
    authorities: Reloading<Vec<Certificate>>,
    connections: Mutex<Option<Connections>>,
}

impl Endpoint {
    /// Reads nothing, so that a credential which is missing for the moment does not keep a node from starting.
    pub fn new(granter: &Granter<'_>, name: &str, grant: EndpointGrant, implied: bool) -> anyhow::Result<Self> {
        let process = &granter.sandbox.0;
        let written = grant.origin.as_deref().unwrap_or_default();
        let origin = (!written.contains('{')).then(|| Origin::parse(written)).transpose()?;
        ensure!(grant.credential.is_none() || !written.contains('*'), "a wildcard origin may carry no credential");
        grant.proxy.as_ref().map(Proxy::all).transpose().ok().context("its proxy is not a URL")?;

        let mut account = origin.as_ref().map_or_else(|| written.to_owned(), ToString::to_string);
        let mut credential = None;
        if let Some(granted) = &grant.credential {
            let parameters = Parameters::of(granted, granter.config);
            let identity = parameters.identity();
            let built = process.credentials.get_or_try(&identity, || credentials::build(parameters));
            // A script supplies the facts, and nobody signs in to it.
            credential = match granter.context.script {
                Some(_) => Some(Arc::new(credentials::Unused) as _),
                None => Some(built.with_context(|| format!("its {} credential", granted.kind))?),
            };
            account += &identity;
        }
        let on_socket = origin.as_ref().is_some_and(|origin| origin.socket.is_some());
        let in_settings =
            |origin: Origin| implied && origin.base.host_str().is_some_and(|host| granter.settings.name_host(host));
        Ok(Self {
            name: name.to_owned(),
            credential,
            budget: process.request_budgets.get(grant.budget.as_ref().unwrap_or(&account)),
            per_minute: grant.requests_per_minute.unwrap_or(if on_socket {
                SOCKET_REQUESTS_PER_MINUTE
            } else {
                NETWORK_REQUESTS_PER_MINUTE
            }),
            operator_named: origin.is_none_or(in_settings),
            authorities: Reloading::default(),
            connections: Mutex::default(),
            grant,
        })
    }

    pub async fn facts(&self, context: &Context) -> Result<Pairs> {
        match (&context.script, &self.credential) {
            (Some(script), _) => Ok(script.facts(&self.name)),
            (None, Some(credential)) => credential.facts().await,
            (None, None) => Ok(Pairs::new()),
        }
    }

    pub(super) async fn authorization(&self) -> Result<Option<HeaderValue>> {
        let Some(credential) = &self.credential else { return Ok(None) };
        credential.authorization().await
    }

    pub(super) async fn rules(&self, context: &Context) -> Result<(Rules, Origin)> {
        let has_gap = |text: &String| text.contains('{');
        let needs_facts = self.grant.origin.iter().chain(&self.grant.paths).any(has_gap);
        let rules = Rules::filled(&self.grant, &if needs_facts { self.facts(context).await? } else { Pairs::new() });
        if has_gap(&rules.origin) {
            return Err(self.broken(format!("its credential does not tell {}", rules.origin)));
        }
        let origin = Origin::parse(&rules.origin).map_err(|error| self.broken(format!("{error:#}")))?;
        Ok((rules, origin))
    }

    pub(super) fn broken(&self, problem: impl Display) -> Error {
        Error::new(ErrorKind::Denied, format!("endpoint {}: {problem}", self.name))
    }

    pub(super) async fn wait_for_turn(&self, meters: &Meters) -> Result<()> {
        self.budget.wait_for_turn(self.per_minute, meters).await.map_err(|delay| Error {
            retry_after_ms: Some(delay.as_millis().try_into().unwrap_or(u32::MAX)),
            ..Error::new(
                ErrorKind::Throttled,
                format!("endpoint {} is over its request budget, or asked for a pause", self.name),
            )
        })
    }

    /// The client, and the name to verify the server by if that is not the origin's.
    pub(super) async fn client(&self, origin: &Origin) -> Result<(Client, Option<String>)> {
        let tls = match &self.credential {
            Some(credential) => credential.tls().await?,
            None => None,
        };
        let authorities = match self.grant.ca_file.as_deref().map(expand_home) {
            Some(path) => Some(
                self.authorities
                    .get(|sources| async move { files::read_authorities(sources.add(Path::new(&path))).await })
                    .await?,
            ),
            None => None,
        };
        let server_name = tls.as_ref().and_then(|tls| tls.server_name.clone());
        let mut connections = self.connections.lock();
        let unchanged =
            |old: &&Connections| old.origin == *origin && same(&old.tls, &tls) && same(&old.authorities, &authorities);
        if let Some(old) = connections.as_ref().filter(unchanged) {
            return Ok((old.client.clone(), server_name));
        }
        let client = self
            .connect(origin, tls.as_deref(), authorities.as_deref())
            .map_err(|error| self.broken(format!("cannot set up TLS: {}", root_cause(&error))))?;
        *connections = Some(Connections { origin: origin.clone(), tls, authorities, client: client.clone() });
        Ok((client, server_name))
    }

    fn connect(
        &self,
        origin: &Origin,
        tls: Option<&Tls>,
        authorities: Option<&Vec<Certificate>>,
    ) -> reqwest::Result<Client> {
        let proxy = self.grant.proxy.as_ref().or(tls.and_then(|tls| tls.proxy.as_ref()));
        let is_named = match origin.base.host() {
            Some(Host::Domain(name)) => !origin.wildcard && (self.operator_named || name == "localhost"),
            _ => true,
        };
        // Upgrades need HTTP/1.1.
        let mut builder = credentials::client_builder()
            .http1_only()
            .pool_idle_timeout(Duration::from_secs(30))
            .pool_max_idle_per_host(if origin.wildcard { 0 } else { 32 })
            .tcp_keepalive(Duration::from_secs(30))
            .dns_resolver(Resolver {
                reach: if is_named || proxy.is_some() { Reach::Private } else { Reach::Public },
                networks: self.grant.networks.clone(),
                instead: tls
                    .filter(|tls| tls.server_name.is_some() && proxy.is_none())
                    .and(origin.base.host_str())
                    .map(|host| host.trim_matches(['[', ']']).to_owned()),
            });
        if let Some(proxy) = proxy {
            builder = builder.proxy(Proxy::all(proxy)?);
        }
        if let Some(socket) = &origin.socket {
            builder = builder.unix_socket(socket.clone());
        }
        if let Some(identity) = tls.and_then(|tls| tls.identity.clone()) {
            builder = builder.identity(identity);
        }
        match (tls.and_then(|tls| tls.whole.clone()), authorities.or(tls.and_then(|tls| tls.authorities.as_ref()))) {
            (Some(whole), _) => builder.tls_backend_preconfigured(whole),
            (None, Some(authorities)) => builder.tls_certs_only(authorities.iter().cloned()),
            // The system's roots cost memory, and a machine may have none.
            (None, None) if origin.base.scheme() == "http" && proxy.is_none() => builder.tls_certs_only([]),
            (None, None) => builder,
        }
        .build()
    }
}

fn same<T>(old: &Option<Arc<T>>, new: &Option<Arc<T>>) -> bool {
    old.as_ref().map(Arc::as_ptr) == new.as_ref().map(Arc::as_ptr)
}
