//! The seam between a request that has passed its checks and whatever answers it.

use async_trait::async_trait;
use davit_model::{Pairs, Result};
use davit_ssh::Process;
use http::{HeaderMap, Method};

use crate::origin::Origin;
use crate::reply::Reply;
use crate::request::{Caller, Failure, Outgoing, SshRequest};

/// A request that is within its grant. Only an endpoint can make one.
pub struct CheckedRequest {
    pub outgoing: Outgoing,
    /// Names it in logs and errors.
    pub label: String,
    pub(crate) origin: Origin,
    pub(crate) method: Method,
    pub(crate) headers: HeaderMap,
}

#[async_trait]
pub trait Transport: Send + Sync {
    /// What the endpoint's credential tells that is no secret.
    async fn facts(&self) -> Result<Pairs>;
    async fn send(&self, request: CheckedRequest, caller: &dyn Caller) -> Result<Reply, Failure>;

    /// Asked only of an SSH endpoint's transport.
    async fn perform(&self, _request: SshRequest, _caller: &dyn Caller) -> Result<Process, Failure> {
        Err(Failure::Denied("it is not an SSH endpoint".into()))
    }

    /// Where the credential comes from, for as long as the backend's last answer was a 401.
    fn rejection(&self) -> Option<String> {
        None
    }
}
