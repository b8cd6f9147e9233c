//! An endpoint's HTTP client, which is replaced when its origin or its credential's TLS settings change.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use davit_files::expand_home;
use davit_model::{Error, ErrorKind, Result};
use parking_lot::Mutex;
use reqwest::{Certificate, Client, Proxy};
use url::Host;

use crate::address::{Reach, Resolver};
use crate::credentials::files::{self, Reloading};
use crate::credentials::{self, Tls};
use crate::grants::EndpointGrant;
use crate::origin::Origin;
use crate::streams::root_cause;

/// What a client was built from. When any of it changes, so does the client, and its connections go with it.
struct Built {
    origin: Origin,
    tls: Option<Arc<Tls>>,
    authorities: Option<Arc<Vec<Certificate>>>,
    client: Client,
}

pub(crate) struct Connections {
    grant: EndpointGrant,
    /// The operator wrote the host's name in a trusted component's settings or in a credential.
    operator_named: bool,
    authorities: Reloading<Vec<Certificate>>,
    connections: Mutex<Option<Built>>,
}

impl Connections {
    pub fn new(grant: &EndpointGrant, operator_named: bool) -> anyhow::Result<Self> {
        anyhow::ensure!(grant.proxy.iter().all(|url| Proxy::all(url).is_ok()), "its proxy is not a URL");
        Ok(Self {
            grant: grant.clone(),
            operator_named,
            authorities: Reloading::default(),
            connections: Mutex::default(),
        })
    }

    /// The client, and the name to verify the server by if that is not the origin's.
    pub async fn client(&self, origin: &Origin, tls: Option<Arc<Tls>>) -> Result<(Client, Option<String>)> {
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
            |old: &&Built| old.origin == *origin && same(&old.tls, &tls) && same(&old.authorities, &authorities);
        if let Some(old) = connections.as_ref().filter(unchanged) {
            return Ok((old.client.clone(), server_name));
        }
        let client = self
            .connect(origin, tls.as_deref(), authorities.as_deref())
            .map_err(|error| Error::new(ErrorKind::Denied, format!("cannot set up TLS: {}", root_cause(&error))))?;
        *connections = Some(Built { origin: origin.clone(), tls, authorities, client: client.clone() });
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
