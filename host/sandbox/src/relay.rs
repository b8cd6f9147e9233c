//! Lets a [`crate::Script`] pass a guest's requests on to the real backend, so that they can be recorded.

use davit_egress::{Incoming, Outgoing, Request, SshRequest};
use davit_model::{Pairs, Result};
use davit_ssh::Process;
use tokio_util::sync::CancellationToken;

use crate::call::Call;
use crate::provider::Provider;

impl Provider {
    /// Sends a request as this provider's guest would, within its grants and with its credential. `released` says
    /// when the caller has finished with an upgraded connection.
    pub async fn relay(&self, outgoing: Outgoing, released: CancellationToken) -> Result<Incoming> {
        let Outgoing { endpoint, method, url, headers, body, mode } = outgoing;
        let request = Request { endpoint, method, target: url.into(), headers, body, mode };
        let scope = self.generation().scope.clone();
        scope.send(Call::Check, request).await?.streamed(released, scope.room_for_response()).await
    }

    /// Like `relay`, for an SSH endpoint.
    pub async fn relay_ssh(&self, request: SshRequest) -> Result<Process> {
        let scope = self.generation().scope.clone();
        scope.perform(Call::Check, request).await
    }

    /// For each endpoint, what its credential tells that is no secret.
    pub async fn facts(&self) -> Result<Vec<(String, Pairs)>> {
        let (scope, mut facts) = (self.generation().scope.clone(), Vec::new());
        for (name, endpoint) in &scope.access.endpoints {
            facts.push((name.clone(), endpoint.facts().await?));
        }
        Ok(facts)
    }
}
