//! One API server, and what all of a process's nodes share of it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Context;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Node, Pod, Service};
use kube::{Api, Client};
use tokio::sync::Semaphore;

use crate::requests::with_timeout;
use crate::sources::{Objects, Services};
use crate::storage::Storage;
use crate::watching::{NodeField, NodeWatches};
use crate::write_queue::WritePool;

pub(crate) const LEASE_NAMESPACE: &str = "kube-node-lease";
const CONCURRENT_EVENTS: usize = 32;
/// Without these bounds, thousands of nodes would send more than the server can answer in time, and then all retry.
/// Keeping a node matters more than taking one.
const CONCURRENT_RENEWALS: usize = 128;
const CONCURRENT_CLAIMS: usize = 8;
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) pods: Arc<NodeWatches<Pod>>,
    pub(crate) nodes: Arc<NodeWatches<Node>>,
    pub(crate) leases: Arc<NodeWatches<Lease>>,
    pub(crate) objects: Objects,
    pub(crate) services: Services,
    pub(crate) storage: Storage,
    pub(crate) writes: Arc<WritePool>,
    /// Bounds what the events of all nodes take together.
    pub(crate) event_turns: Semaphore,
    pub(crate) renewal_turns: Semaphore,
    pub(crate) claim_turns: Semaphore,
    pub(crate) failed_lease_reads: AtomicU64,
}

impl Cluster {
    pub fn new(client: Client) -> Arc<Self> {
        Arc::new(Self {
            pods: NodeWatches::new(Api::all(client.clone()), NodeField::NodeName),
            nodes: NodeWatches::new(Api::all(client.clone()), NodeField::Name),
            leases: NodeWatches::new(Api::namespaced(client.clone(), LEASE_NAMESPACE), NodeField::Name),
            objects: Objects::new(client.clone()),
            services: Services::new(client.clone()),
            storage: Storage::new(client.clone()),
            client,
            writes: WritePool::new(),
            event_turns: Semaphore::new(CONCURRENT_EVENTS),
            renewal_turns: Semaphore::new(CONCURRENT_RENEWALS),
            claim_turns: Semaphore::new(CONCURRENT_CLAIMS),
            failed_lease_reads: AtomicU64::new(0),
        })
    }

    /// Returns the reply's text, which holds only the object's metadata.
    pub(crate) async fn write(&self, method: Method, path: &str, body: Vec<u8>) -> kube::Result<String> {
        let content_type = if method == Method::PATCH { "application/json-patch+json" } else { "application/json" };
        // Otherwise the server parses the body once more, to warn of unknown fields.
        let query = if method == Method::DELETE { "" } else { "?fieldValidation=Ignore" };
        let request = http::Request::builder()
            .method(method)
            .uri([path, query].concat())
            .header(CONTENT_TYPE, content_type)
            .header(ACCEPT, METADATA_ONLY)
            .body(body);
        Box::pin(with_timeout(self.client.request_text(request.map_err(kube::Error::HttpError)?))).await
    }
}

/// The default cluster ID: the UID of the one cluster-wide object that a node's identity may read.
pub async fn cluster_id(client: &Client) -> anyhow::Result<String> {
    let services = Api::<Service>::namespaced(client.clone(), "default");
    let service = with_timeout(services.get("kubernetes")).await.context("reading Service default/kubernetes")?;
    service.metadata.uid.context("Service default/kubernetes has no UID")
}
