//! Endpoints whose origin is `ssh://`: their grant, their credential, and the transport that reaches the account.

use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context as _, ensure};
use async_trait::async_trait;
use davit_files::expand_home;
use davit_model::{Error, ErrorKind, Pairs, Result};
use davit_ssh::{Client, Destination, Keys, Process, Route, Settings};

use crate::address::{AddressRule, Reach};
use crate::budget::RequestBudget;
use crate::credentials::Parameters;
use crate::grants::EndpointGrant;
use crate::reply::Reply;
use crate::request::{Caller, Failure, SshRequest};
use crate::transport::{CheckedRequest, Transport};

/// OpenSSH's default for `MaxSessions`.
const DEFAULT_SESSIONS: NonZeroUsize = NonZeroUsize::new(10).expect("it is not zero");
const MAX_SESSIONS: usize = 1024;

/// Refuses a grant that seems narrower than it is.
pub(crate) fn check_grant(grant: &EndpointGrant) -> anyhow::Result<()> {
    Destination::parse(grant.origin.as_deref().unwrap_or_default())?;
    ensure!(
        grant.methods.is_empty() && grant.paths.is_empty(),
        "an ssh:// origin gives the whole account, so `methods` and `paths` cannot narrow it; remove them"
    );
    ensure!(
        grant.ca_file.is_none() && grant.proxy.is_none(),
        "an ssh:// origin takes no `ca_file` or `proxy`; use its credential's `known-hosts` and `jump`"
    );
    let has_credential = grant.credential.as_ref().is_some_and(|it| it.kind.trim().eq_ignore_ascii_case("ssh"));
    ensure!(has_credential, "an ssh:// origin needs a credential of kind `ssh`");
    Ok(())
}

/// `operator_named` says that the operator wrote the host's name, which may then resolve to a private address.
pub(crate) fn client(
    destination: Destination,
    grant: &EndpointGrant,
    mut parameters: Parameters,
    operator_named: bool,
) -> anyhow::Result<Arc<Client>> {
    let mut path = |name| parameters.take(name).map(PathBuf::from);
    let mut keys = Keys {
        identity_file: path("identity-file"),
        passphrase_file: path("passphrase-file"),
        certificate_file: path("certificate-file"),
        agent_socket: path("agent-socket"),
    };
    let known_hosts = path("known-hosts").unwrap_or_else(|| expand_home("~/.ssh/known_hosts").into());
    let control_socket = path("control-socket");
    let jumps = parameters.take("jump").unwrap_or_default();
    let jumps = jumps.split(',').filter(|jump| !jump.trim().is_empty()).map(Destination::parse);
    let jumps = jumps.collect::<anyhow::Result<Vec<_>>>().context("its `jump`")?;
    let max_sessions = parameters.take("max-sessions").map_or(Some(DEFAULT_SESSIONS), |text| text.parse().ok());
    let max_sessions = max_sessions.filter(|count| count.get() <= MAX_SESSIONS);
    let max_sessions = max_sessions.with_context(|| format!("its `max-sessions` must be from 1 to {MAX_SESSIONS}"))?;
    parameters.finish()?;

    if keys.identity_file.is_none() && keys.agent_socket.is_none() {
        keys.agent_socket = std::env::var_os("SSH_AUTH_SOCK").filter(|path| !path.is_empty()).map(PathBuf::from);
    }
    // A jump host is dialled in the server's place, and its name is the operator's.
    let is_named = operator_named || !jumps.is_empty() || destination.host == "localhost";
    let reach = if is_named { Reach::Private } else { Reach::Public };
    let rule = AddressRule { reach, networks: grant.networks.clone() };
    let filter = Arc::new(move |name: &str, addresses| rule.filter(name, addresses).map_err(|why| why.to_string()));
    let route = control_socket.map_or(Route::Direct { keys, known_hosts, jumps, filter }, Route::Control);
    Ok(Arc::new(Client::new(Settings { destination, route, max_sessions })))
}

pub(crate) struct Account {
    pub client: Arc<Client>,
    /// The sessions bound the load already, so there is a rate only if the grant sets one.
    pub budget: Option<(Arc<RequestBudget>, NonZeroU32)>,
}

#[async_trait]
impl Transport for Account {
    async fn facts(&self) -> Result<Pairs> {
        Ok(Pairs::new())
    }

    async fn send(&self, _: CheckedRequest, _: &dyn Caller) -> Result<Reply, Failure> {
        Err(Failure::Denied("it is an SSH endpoint".into()))
    }

    async fn perform(&self, request: SshRequest, caller: &dyn Caller) -> Result<Process, Failure> {
        if let Some((budget, per_minute)) = &self.budget {
            budget.wait_for_turn(&Default::default(), *per_minute, caller).await.map_err(|delay| Error {
                retry_after_ms: Some(delay.as_millis().try_into().unwrap_or(u32::MAX)),
                ..Error::new(ErrorKind::Throttled, "the endpoint is over its request budget")
            })?;
        }
        let lost_lease = || Error::new(ErrorKind::Unavailable, "this process no longer holds the node's Lease");
        let permit = || caller.may_change().then_some(()).ok_or_else(lost_lease);
        Ok(self.client.perform(request.action, &permit).await?)
    }
}
