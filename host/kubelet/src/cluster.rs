//! One API server, and what all of a process's nodes share of it.

use std::future::Future;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use k8s_openapi::api::core::v1::Service;
use kube::{Api, Client};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::sources::{Objects, Services};

/// Bounds connections, and leaves the rate to the API server. Leases do not queue here.
const CONCURRENT_REQUESTS: usize = 32;
/// Each request keeps the cluster busy for this long, so fifty a second keep it busy throughout.
const BUSY_PER_REQUEST: Duration = Duration::from_millis(20);
const BUSY_AT_MOST: Duration = Duration::from_millis(500);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(20);
const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";

pub struct Cluster {
    pub(crate) client: Client,
    pub(crate) objects: Objects,
    pub(crate) services: Services,
    requests: Semaphore,
    /// Bounds what the events of all nodes take together.
    pub(crate) event_turns: Semaphore,
    busy_until: Mutex<Instant>,
}

impl Cluster {
    pub fn new(client: Client) -> Arc<Self> {
        Arc::new(Self {
            objects: Objects::new(client.clone()),
            services: Services::new(client.clone()),
            client,
            requests: Semaphore::new(CONCURRENT_REQUESTS),
            event_turns: Semaphore::new(CONCURRENT_REQUESTS),
            busy_until: Mutex::new(Instant::now()),
        })
    }

    /// Waits for a turn to make a request on a pod's behalf.
    pub(crate) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let turn = self.requests.acquire().await.ok();
        let (now, mut busy_until) = (Instant::now(), self.busy_until.lock());
        *busy_until = (now.max(*busy_until) + BUSY_PER_REQUEST).min(now + BUSY_AT_MOST);
        turn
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
        Box::pin(timely(self.client.request_text(request.map_err(kube::Error::HttpError)?))).await
    }

    /// Until when events should give way to requests on pods' behalf.
    pub(crate) fn busy_until(&self) -> Instant {
        *self.busy_until.lock()
    }
}

/// The default cluster ID: the UID of the one cluster-wide object that a node's identity may read.
pub async fn cluster_id(client: &Client) -> anyhow::Result<String> {
    let services = Api::<Service>::namespaced(client.clone(), "default");
    let service = timely(services.get("kubernetes")).await.context("reading Service default/kubernetes")?;
    service.metadata.uid.context("Service default/kubernetes has no UID")
}

/// Gives a request a deadline, since the client's own is long enough for a watch.
pub(crate) async fn timely<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.map_err(|elapsed| kube::Error::Service(elapsed.into()))?
}

/// The HTTP status of a request that the API server answered.
pub(crate) fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The API server's own words, where it gave any.
pub(crate) fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
