//! One node's pods and provider, as the request handlers see them.

use std::sync::Arc;

use davit_backend::Backend;
use davit_model::{Capabilities, PodDirectory, PodEntry, ProviderInfo};
use k8s_openapi::api::core::v1::{ContainerStateRunning, ContainerStatus, Pod};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use crate::held_attaches::HeldAttaches;
use crate::reply::Failure;
use crate::route::PodPath;

/// What the handlers work with.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) name: Arc<str>,
    pub(crate) pods: Arc<dyn PodDirectory>,
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) held_attaches: HeldAttaches,
    pub(crate) cancel: CancellationToken,
}

impl Node {
    pub(crate) fn find(&self, path: PodPath) -> Option<PodEntry> {
        let entry = self.pods.by_name(path.namespace, path.name)?;
        (path.uid.is_none() || path.uid == entry.pod.metadata.uid.as_deref()).then_some(entry)
    }

    pub(crate) fn provider(&self) -> Arc<ProviderInfo> {
        self.backend.info().borrow().clone()
    }

    pub(crate) fn require(&self, what: &str, has: fn(Capabilities) -> bool) -> Result<Arc<ProviderInfo>, Failure> {
        let provider = self.provider();
        if !has(provider.capabilities) {
            let message =
                format!("provider {} of node {} does not support {what}", provider.description.name, self.name);
            return Err(Failure::bad_request(message));
        }
        Ok(provider)
    }

    /// Runs work that outlasts its request, until the server stops.
    pub(crate) fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.cancel.clone().run_until_cancelled_owned(work).in_current_span());
    }
}

pub(crate) fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod.status.iter().flat_map(|status| {
        [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses]
    });
    lists.flatten().flatten()
}

pub(crate) fn container_status<'a>(pod: &'a Pod, name: &str) -> Option<&'a ContainerStatus> {
    container_statuses(pod).find(|status| status.name == name)
}

pub(crate) fn running(status: &ContainerStatus) -> Option<&ContainerStateRunning> {
    status.state.as_ref()?.running.as_ref()
}

/// The provider's number for the instance of this container that runs now.
pub(crate) fn running_instance(entry: &PodEntry, container: &str) -> Option<u32> {
    let status = container_status(&entry.pod, container).filter(|status| running(status).is_some())?;
    entry.instance(container, status.restart_count.try_into().ok()?)
}
