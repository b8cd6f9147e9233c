//! An endpoint's HTTP client, which is replaced, connections and all, when its origin or its route changes.

use std::sync::Arc;

use anyhow::Context as _;
use davit_files::{Reloading, expand_home};
use davit_http::{AddressFilter, Client, Proxy, Route};
use davit_model::{Error, ErrorKind, Result};
use davit_tls::{Authorities, Trust};
use ipnet::IpNet;
use parking_lot::Mutex;
use url::Host;

use crate::address::{AddressRule, Reach};
use crate::credentials::{SignIn, authority_file};
use crate::grants::EndpointGrant;
use crate::origin::Origin;

pub(crate) struct Connections {
    proxy: Option<Proxy>,
    authorities: Option<Reloading<Authorities>>,
    networks: Vec<IpNet>,
    /// The operator wrote the host's name in a trusted component's settings or in a credential.
    operator_named: bool,
    current: Mutex<Option<(Origin, Arc<Client>)>>,
}

impl Connections {
    pub fn new(grant: &EndpointGrant, operator_named: bool) -> anyhow::Result<Self> {
        Ok(Self {
            proxy: grant.proxy.as_deref().map(Proxy::parse).transpose().context("its proxy cannot be used")?,
            authorities: grant.ca_file.as_deref().map(|path| authority_file(expand_home(path).into())),
            networks: grant.networks.clone(),
            operator_named,
            current: Mutex::default(),
        })
    }

    pub fn client(&self, origin: &Origin, sign_in: &SignIn) -> Result<Arc<Client>> {
        let route = self.route(origin, sign_in)?;
        let mut current = self.current.lock();
        current.take_if(|(known, client)| known != origin || *client.route() != route);
        let (_, client) = current.get_or_insert_with(|| {
            let filter = Some(self.address_filter(origin, &route));
            let make = if origin.wildcard { Client::for_any_server } else { Client::for_one_server };
            (origin.clone(), Arc::new(make(route, filter)))
        });
        Ok(client.clone())
    }

    /// The credential's route, with what the grant says in its place.
    fn route(&self, origin: &Origin, sign_in: &SignIn) -> Result<Route> {
        let mut route = Route { socket: origin.socket.clone(), ..sign_in.route.clone() };
        route.proxy = self.proxy.clone().or(route.proxy);
        if let Some(file) = self.authorities.as_ref().filter(|_| !sign_in.keeps_trust) {
            route.trust =
                Trust::Only(file.latest().map_err(|error| Error::new(ErrorKind::Denied, format!("{error:#}")))?);
        }
        Ok(route)
    }

    fn address_filter(&self, origin: &Origin, route: &Route) -> AddressFilter {
        let is_named = match origin.base.host() {
            Some(Host::Domain(name)) => !origin.wildcard && (self.operator_named || name == "localhost"),
            _ => true,
        };
        // With a proxy, the name that is resolved here is the proxy's, which the operator wrote.
        let reach = if is_named || route.proxy.is_some() { Reach::Private } else { Reach::Public };
        let rule = AddressRule { reach, networks: self.networks.clone() };
        Arc::new(move |name, addresses| Ok(rule.filter(name, addresses)?))
    }
}
