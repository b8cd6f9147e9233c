//! Carries out a machine's calls to the provider.

use std::sync::Arc;

use davit_lifecycle::{AdmittedPod, Arrival, Call, Failure, PodExt, Reply, TunnelAddress};
use davit_model::{Error, ErrorKind, Image, Volume, WorkloadId};
use parking_lot::Mutex;

use super::delivered_files::DeliveredFiles;
use super::manager::PodManager;
use super::resolver::Resolver;
use super::{log_tail, memory_check, tunnel};
use crate::config::Network;
use crate::context::NetworkState;
use crate::events::Subject;
use crate::inputs::PodSources;

/// What one pod's calls keep between them.
pub(super) struct CallState {
    pub sources: PodSources,
    pub delivered: Mutex<DeliveredFiles>,
    pub arrival: Arrival,
}

/// One call's view of its pod.
pub(super) struct Caller {
    pub manager: Arc<PodManager>,
    pub state: Arc<CallState>,
    pub subject: Arc<Subject>,
    /// None for a pod that is refused, whose workload can only be observed, stopped or deleted.
    pub pod: Option<AdmittedPod>,
    pub id: WorkloadId,
    pub ips: Vec<String>,
    pub tunnel_address: Option<TunnelAddress>,
}

impl Caller {
    pub async fn call(self, call: Call) -> Result<Reply, Failure> {
        let provider = self.manager.provider();
        let sent = self.send(&call).await;
        if call == Call::Create && matches!(sent, Ok(Err(_))) {
            self.state.sources.claims.forget();
        }
        match sent? {
            Ok(reply) => Ok(reply),
            // Refused pods are judged again at a swap, which this one would have missed.
            Err(error) if error.is_permanent() && call == Call::Create && self.was_swapped(&provider) => {
                Err(Failure::Backend(Error::new(ErrorKind::Unavailable, error.message)))
            }
            Err(error) => {
                if matches!(error.kind, ErrorKind::Unavailable | ErrorKind::Denied) {
                    self.manager.node.health_check_wanted.notify_one();
                }
                Err(Failure::of_call(&call, error))
            }
        }
    }

    fn was_swapped(&self, provider: &Arc<davit_model::ProviderInfo>) -> bool {
        !Arc::ptr_eq(provider, &self.manager.provider())
    }

    /// The outer error says that the call's inputs could not be had, and the inner one is the provider's.
    async fn send(&self, call: &Call) -> Result<davit_model::Result<Reply>, Failure> {
        let (backend, id) = (self.manager.backend.as_ref(), &self.id);
        if matches!(call, Call::Prepare | Call::Create)
            && let Some(address) = Box::pin(self.unstored_address()).await?
        {
            return Ok(Ok(Reply::Addressed(address)));
        }
        Ok(match call {
            Call::Observe => self.manager.observer.observe(id.clone()).await.map(Reply::Observed),
            Call::Prepare => {
                Box::pin(self.resolver()?.new_workload(id)).await?;
                Ok(Reply::Done)
            }
            Call::Create => {
                let bridge = self.network()?.bridge();
                let workload = Box::pin(self.resolver()?.new_workload(id)).await?;
                // An earlier owner may have made the workload, with files that a repeated create leaves as they are.
                if self.state.arrival == Arrival::New {
                    self.state.delivered.lock().sent_in_create(&workload.value.volumes);
                }
                let created = backend.create(&workload.value).await;
                if let Some(bridge) = bridge.filter(|_| created.is_ok())
                    && let Err(error) = Box::pin(bridge.welcome_pod()).await
                {
                    self.manager.node.errors.note(format!("{error:#}"));
                }
                created.map(Reply::Changed)
            }
            Call::Start { container, instance, image_user } => {
                let resolved = Box::pin(self.resolver()?.container(id, container, image_user)).await?;
                let (workload, container) = &resolved.value;
                backend.start(workload, container, *instance).await.map(Reply::Changed)
            }
            Call::Signal { container, instance, signal } => {
                backend.signal(id, container, *instance, *signal).await.map(Reply::Changed)
            }
            Call::LogTail { container, instance } => {
                Box::pin(log_tail::read(backend, id, container.clone(), *instance)).await.map(Reply::Text)
            }
            Call::UpdateFiles => Box::pin(self.update_files()).await?.map(|()| Reply::Done),
            Call::UpdateSpec => {
                let workload = Box::pin(self.resolver()?.workload(id)).await?;
                backend.update_spec(&workload.value).await.map(|()| Reply::Done)
            }
            Call::Resize { containers, tighter_memory } => {
                Box::pin(memory_check::check(backend, id, tighter_memory)).await.map_err(Failure::Backend)?;
                backend.resize(id, containers).await.map(Reply::Resized)
            }
            Call::User { container, instance } => {
                let user = backend.user(id, container, *instance).await;
                let warn = |error: &Error| tracing::warn!("cannot tell who {container} runs as: {}", error.message);
                user.inspect_err(warn).map(Reply::User)
            }
            Call::Stop { grace_seconds } => backend.stop(id, *grace_seconds).await.map(Reply::Changed),
            Call::Delete => backend.delete(id).await.map(Reply::Changed),
        })
    }

    /// The pod's address behind the tunnel, if it needs one and its status does not have it yet.
    async fn unstored_address(&self) -> Result<Option<TunnelAddress>, Failure> {
        let Some((tunnel, pod)) = self.network()?.tunnel().zip(self.pod.as_ref()) else { return Ok(None) };
        let address = tunnel::assign(&self.manager.node, &tunnel, pod, &self.id, self.tunnel_address).await?;
        Ok(Some(address).filter(|address| Some(*address) != self.tunnel_address))
    }

    /// The network that the pod will join.
    fn network(&self) -> Result<NetworkState, Failure> {
        let node = &self.manager.node;
        let is_on_host = self.pod.as_ref().is_some_and(|pod| pod.pod_spec().host_network == Some(true));
        if is_on_host || node.config().network == Network::Backend {
            return Ok(NetworkState::Backend);
        }
        let network = node.network.borrow();
        network.fault().map_or_else(|| Ok(network.clone()), |why| Err(Failure::NetworkNotReady(why.into())))
    }

    fn resolver(&self) -> Result<Resolver<'_>, Failure> {
        let pod = self.pod.clone().ok_or_else(|| Failure::Mount("the pod is not admitted".into()))?;
        let resolver = Resolver::new(&self.manager, &self.state.sources, &self.subject, pod, self.ips.clone());
        Ok(resolver.behind_tunnel(self.tunnel_address))
    }

    /// One volume that cannot be read does not hold back the others, least of all a token.
    async fn update_files(&self) -> Result<davit_model::Result<()>, Failure> {
        let mut resolved = self.resolver()?.volumes().await?;
        let unreadable = resolved.value.iter().find_map(|volume| volume.as_ref().err()).cloned();
        let readable = resolved.value.drain(..).flatten();
        let changed: Vec<Volume> = readable.filter(|volume| self.state.delivered.lock().needs_update(volume)).collect();
        if !changed.is_empty() {
            self.state.delivered.lock().forget(&changed);
            if let Err(error) = self.manager.backend.update_files(&self.id, &changed).await {
                return Ok(Err(error));
            }
            self.state.delivered.lock().updated(&changed);
        }
        unreadable.map_or(Ok(Ok(())), |why| Err(Failure::Mount(why)))
    }

    /// Tries each matching credential, or none if none matches.
    pub async fn pull(&self, image: &str) -> davit_model::Result<Image> {
        let credentials = match self.resolver() {
            Ok(resolver) => Box::pin(resolver.credentials(image)).await,
            Err(_) => Vec::new(),
        };
        let backend = &self.manager.backend;
        let mut result = backend.pull_image(&self.id, image, credentials.first()).await;
        for credential in credentials.iter().skip(1) {
            if result.is_ok() {
                break;
            }
            result = backend.pull_image(&self.id, image, Some(credential)).await;
        }
        result
    }
}
