//! A granted endpoint, which checks each request before its transport sees it.

use anyhow::ensure;
use davit_model::{Error, ErrorKind, Pairs, Result};
use davit_ssh::{Destination, Process};

use crate::grants::EndpointGrant;
use crate::origin::Origin;
use crate::reply::Reply;
use crate::request::{Caller, Failure, Outgoing, Refusal, Request, SshRequest};
use crate::rules::Rules;
use crate::transport::{CheckedRequest, Transport};
use crate::{headers, ssh};

pub struct Endpoint {
    name: String,
    grant: EndpointGrant,
    transport: Box<dyn Transport>,
}

impl Endpoint {
    /// `connect` makes the transport, once the grant is known to make sense.
    pub fn new(
        name: &str,
        grant: EndpointGrant,
        connect: impl FnOnce(&EndpointGrant) -> anyhow::Result<Box<dyn Transport>>,
    ) -> anyhow::Result<Self> {
        let written = grant.origin.as_deref().unwrap_or_default();
        if Destination::is_written(written) {
            ssh::check_grant(&grant)?;
        } else {
            Origin::parse_if_complete(written)?;
        }
        ensure!(grant.credential.is_none() || !written.contains('*'), "a wildcard origin may carry no credential");
        Ok(Self { name: name.to_owned(), transport: connect(&grant)?, grant })
    }

    pub async fn facts(&self) -> Result<Pairs> {
        self.transport.facts().await
    }

    /// See [`Transport::rejection`].
    pub fn rejection(&self) -> Option<String> {
        self.transport.rejection()
    }

    pub async fn send(&self, request: Request, caller: &dyn Caller) -> Result<Reply, Failure> {
        if self.is_ssh() {
            return Err(Failure::Denied("it is an SSH endpoint".into()));
        }
        let label = request.label();
        let refused = |refusal| match refusal {
            Refusal::Denied(why) => Failure::Denied(why),
            Refusal::Malformed(why) => Error::new(ErrorKind::Invalid, format!("{label}: {why}")).into(),
        };
        let (rules, origin) = self.rules().await?;
        let (method, url) = rules.admit(&origin, &request.method, &request.target).map_err(refused)?;
        let headers = headers::checked(&request.headers, self.grant.credential.is_some()).map_err(refused)?;
        let outgoing = Outgoing {
            endpoint: request.endpoint,
            method: method.to_string(),
            url,
            headers: request.headers,
            body: request.body,
            mode: request.mode,
        };
        self.transport.send(CheckedRequest { outgoing, label, origin, method, headers }, caller).await
    }

    pub async fn perform(&self, request: SshRequest, caller: &dyn Caller) -> Result<Process, Failure> {
        if !self.is_ssh() {
            return Err(Failure::Denied("it is not an SSH endpoint".into()));
        }
        request.action.check()?;
        self.transport.perform(request, caller).await
    }

    fn is_ssh(&self) -> bool {
        self.grant.origin.as_deref().is_some_and(Destination::is_written)
    }

    /// The grant, with each `{FACT}` filled in as the credential tells it at this moment.
    async fn rules(&self) -> Result<(Rules, Origin)> {
        let has_gap = |text: &String| text.contains('{');
        let needs_facts = self.grant.origin.iter().chain(&self.grant.paths).any(has_gap);
        let facts = if needs_facts { self.facts().await? } else { Pairs::new() };
        let rules = Rules::filled(&self.grant, &facts);

        let unusable = |problem| Error::new(ErrorKind::Denied, format!("endpoint {}: {problem}", self.name));
        if has_gap(&rules.origin) {
            return Err(unusable(format!("its credential does not tell {}", rules.origin)));
        }
        let origin = Origin::parse(&rules.origin).map_err(|error| unusable(format!("{error:#}")))?;
        Ok((rules, origin))
    }
}
