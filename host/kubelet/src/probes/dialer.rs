//! The connections of one probe or hook. They are made directly where the node's pod network allows, and otherwise by
//! the provider, to the pod's own address alone.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use davit_backend::{Backend, DialPod, Pipe};
use davit_model::{DialError, ErrorKind, PodNetwork, WorkloadId};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout};
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use super::exec_share::ExecShare;

/// How long Davit's queues and the backend may take to begin a connection.
const BACKEND_LIMIT: Duration = Duration::from_secs(60);
/// The time that a backend adds to a request and its answer, which is not the container's.
const RELAY_OVERHEAD: Duration = Duration::from_millis(500);
const BUFFER_BYTES: usize = 16 << 10;

pub(super) type Stream = Either<TcpStream, DuplexStream>;

/// A way to one pod through a provider that exports `dial`.
#[derive(Clone)]
pub(super) struct ProviderRoute {
    pub backend: Arc<dyn Backend>,
    pub share: Arc<ExecShare>,
    pub id: WorkloadId,
    pub ip: IpAddr,
    /// How long the pod may take to accept.
    pub limit: Duration,
}

pub(super) struct Dialer {
    network: PodNetwork,
    route: Option<ProviderRoute>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    excused: Duration,
    waiting_since: Option<Instant>,
    /// Carries the latest connection through the provider.
    _relay: Option<AbortOnDropHandle<()>>,
}

impl Dialer {
    pub fn new(network: PodNetwork, route: Option<ProviderRoute>) -> Self {
        Self { network, route, state: Mutex::default() }
    }

    pub fn admit(&self, host: &str) -> Result<IpAddr, DialError> {
        self.route_to(host).map_or_else(|| self.network.admit(host), |route| Ok(route.ip))
    }

    /// A connection through the provider lasts until the next one is made, or until this is dropped.
    pub async fn dial(&self, host: &str, port: u16) -> Result<Stream, DialError> {
        let Some(route) = self.route_to(host) else { return self.network.dial(host, port).await.map(Either::Left) };
        let began = Instant::now();
        let excused = self.excused() + RELAY_OVERHEAD;
        *self.state.lock() = State { excused, waiting_since: Some(began), _relay: None };
        let (stream, relay) = route.clone().connect(port).await?;
        *self.state.lock() = State { excused: excused + began.elapsed(), waiting_since: None, _relay: Some(relay) };
        Ok(Either::Right(stream))
    }

    /// How much of the time so far was the provider's.
    pub fn excused(&self) -> Duration {
        let state = self.state.lock();
        state.excused + state.waiting_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    fn route_to(&self, host: &str) -> Option<&ProviderRoute> {
        self.route.as_ref().filter(|route| host.parse() == Ok(route.ip) && self.network.admit(host).is_err())
    }
}

impl ProviderRoute {
    async fn connect(self, port: u16) -> Result<(DuplexStream, AbortOnDropHandle<()>), DialError> {
        let Self { backend, share, id, ip, limit } = self;
        let address = SocketAddr::new(ip, port).to_string();
        let (mut near, far) = Pipe::pair();
        let mut call = AbortOnDropHandle::new(tokio::spawn(async move {
            let _place = share.place().await;
            backend.dial(&id, ip, port, limit, far).await
        }));
        let accepted = async {
            if near.reader.recv().await.is_some() {
                return Ok(());
            }
            Err(match (&mut call).await {
                Ok(Err(error)) if error.kind == ErrorKind::Invalid => {
                    DialError::Refused { address, cause: error.message }
                }
                Ok(Err(error)) => DialError::Backend(error.message),
                _ => DialError::Backend("it gave no answer".into()),
            })
        };
        let late = |_| DialError::Backend("it gave no answer in time".into());
        timeout(limit + BACKEND_LIMIT, accepted).await.map_err(late)??;
        let (stream, inner) = tokio::io::duplex(BUFFER_BYTES);
        let relay = tokio::spawn(async move {
            let _call = call;
            near.relay(inner).await;
        });
        Ok((stream, AbortOnDropHandle::new(relay)))
    }
}
