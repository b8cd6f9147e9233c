//! A guest's HTTP and SSH requests, on their way to `davit-egress` and under the node's limits.

use davit_egress::{Caller, Failure, Reply, Request, SshRequest};
use davit_model::{Error, Pairs, Result};
use davit_ssh::Process;

use crate::call::Call;
use crate::config::mebibytes;
use crate::scope::Scope;

const NO_SUCH_ENDPOINT: &str = "no endpoint of that name is granted";

struct GuestCall<'a> {
    scope: &'a Scope,
    /// Whether its changes need the node's Lease.
    is_fenced: bool,
}

impl Caller for GuestCall<'_> {
    fn may_change(&self) -> bool {
        !self.is_fenced || self.scope.may_change()
    }

    fn throttled(&self, by: &'static str) {
        self.scope.meters.throttled(by);
    }
}

impl Scope {
    pub async fn send(&self, call: Call, request: Request) -> Result<Reply> {
        let label = request.label();
        let Some(endpoint) = self.access.endpoints.get(&request.endpoint) else {
            return Err(self.deny(&label, NO_SUCH_ENDPOINT).await);
        };
        match endpoint.send(request, &GuestCall { scope: self, is_fenced: call.is_fenced() }).await {
            Ok(reply) => Ok(reply),
            Err(Failure::Denied(why)) => Err(self.deny(&label, &why).await),
            Err(Failure::Other(error)) => Err(error),
        }
    }

    pub async fn perform(&self, call: Call, request: SshRequest) -> Result<Process> {
        let label = request.label();
        let Some(endpoint) = self.access.endpoints.get(&request.endpoint) else {
            return Err(self.deny(&label, NO_SUCH_ENDPOINT).await);
        };
        // Any command could change something, but a standby must be able to list and observe before a swap.
        let is_fenced = call.is_fenced() && call.changes();
        match endpoint.perform(request, &GuestCall { scope: self, is_fenced }).await {
            Ok(process) => Ok(process),
            Err(Failure::Denied(why)) => Err(self.deny(&label, &why).await),
            Err(Failure::Other(error)) => Err(Error { message: format!("{label}: {}", error.message), ..error }),
        }
    }

    pub async fn facts(&self, endpoint: &str) -> Result<Pairs> {
        match self.access.endpoints.get(endpoint) {
            Some(granted) => granted.facts().await,
            None => Err(self.deny(&format!("reading the facts of {endpoint}"), NO_SUCH_ENDPOINT).await),
        }
    }

    /// Counts the pieces of one response against the limits on its size and on memory, until it is dropped.
    pub fn room_for_response(&self) -> impl FnMut(usize) -> Result<(), String> + use<> {
        let limit = self.limits.response_mib;
        let mut memory = self.call_memory();
        let mut size = 0;
        move |bytes| {
            size += bytes;
            if size > mebibytes(limit) {
                return Err(format!("limits.response_mib is {limit}"));
            }
            memory.grow(bytes).map_err(|fault| fault.to_string())
        }
    }
}
