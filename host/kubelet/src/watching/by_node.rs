//! Each node's part of one kind of object, such as its pods. Many nodes with one identity share a watch for that.

use std::fmt::Debug;
use std::sync::{Arc, Weak};

use async_stream::stream;
use backon::BackoffBuilder;
use futures::stream::BoxStream;
use kube::api::ListParams;
use kube::runtime::watcher::Event;
use kube::{Api, Resource};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::selected::{PAUSES, watch};
use super::shared::{Change, NodeField, SharedWatch};
use crate::requests::{describe, with_timeout};

/// A shared watch brings the objects of every node in the cluster, which a few nodes are better off without.
const OWN_WATCHES: usize = 8;
const PAGE: u32 = 500;
/// With an old etcd, the API server reads every object of the kind for each list.
const CONCURRENT_LISTS: usize = 8;

pub(crate) struct NodeWatches<K> {
    api: Api<K>,
    field: NodeField,
    own_watches: Semaphore,
    list_turns: Semaphore,
    /// It lasts while a node uses it.
    shared: Mutex<Weak<SharedWatch>>,
}

impl<K> NodeWatches<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
{
    pub fn new(api: Api<K>, field: NodeField) -> Arc<Self> {
        let (own_watches, list_turns) = (Semaphore::new(OWN_WATCHES), Semaphore::new(CONCURRENT_LISTS));
        Arc::new(Self { api, field, own_watches, list_turns, shared: Mutex::default() })
    }

    /// Gives the same events as [`watch`], and likewise sends nothing until it is polled.
    pub fn of(self: &Arc<Self>, node: &str) -> BoxStream<'static, Result<Event<K>, String>> {
        let (this, node) = (self.clone(), node.to_owned());
        Box::pin(stream! {
            let own = this.own_watches.try_acquire();
            if own.is_err() {
                for await event in this.clone().follow_shared(node.clone()) {
                    yield event;
                }
            }
            for await event in watch(this.api.clone(), &this.field.select(&node)) {
                yield event;
            }
        })
    }

    /// Ends only if this identity may not watch every node's objects.
    fn follow_shared(self: Arc<Self>, node: String) -> BoxStream<'static, Result<Event<K>, String>> {
        Box::pin(stream! {
            let (shared, mut pauses) = (self.shared(), PAUSES.build());
            // Subscribing before listing leaves no gap. What the list already shows is skipped.
            while let Some(mut changes) = shared.subscribe(&node).await {
                // In a task, so that a list gives its turn back even while nobody polls this stream.
                let list = AbortOnDropHandle::new(tokio::spawn(self.clone().list(node.clone())));
                match list.await.unwrap_or_else(|error| Err(kube::Error::Service(error.into()))) {
                    Ok((objects, listed_version)) => {
                        yield Ok(Event::Init);
                        for object in objects {
                            yield Ok(Event::InitApply(object));
                        }
                        yield Ok(Event::InitDone);
                        while let Some((change, _room)) = changes.recv().await {
                            match change {
                                Ok(change) if change.is_older_than(&listed_version) => {}
                                change => yield change.and_then(|change| parse(&change)),
                            }
                            pauses = PAUSES.build();
                        }
                    }
                    Err(error) => yield Err(describe(&error)),
                }
                tokio::time::sleep(pauses.next().unwrap_or_default()).await;
            }
        })
    }

    fn shared(&self) -> Arc<SharedWatch> {
        let mut shared = self.shared.lock();
        shared.upgrade().unwrap_or_else(|| {
            let started = SharedWatch::start(self.api.clone().into_client(), self.api.resource_url(), self.field);
            *shared = Arc::downgrade(&started);
            started
        })
    }

    async fn list(self: Arc<Self>, node: String) -> kube::Result<(Vec<K>, String)> {
        let _turn = self.list_turns.acquire().await;
        let (mut params, mut objects) =
            (ListParams::default().fields(&self.field.select(&node)).limit(PAGE), Vec::new());
        loop {
            let page = with_timeout(self.api.list(&params)).await?;
            objects.extend(page.items);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok((objects, page.metadata.resource_version.unwrap_or_default()));
            }
        }
    }
}

/// Each node parses its own objects, so that one which cannot be read troubles no other node.
fn parse<K: DeserializeOwned>(change: &Change) -> Result<Event<K>, String> {
    let object = serde_json::from_str(change.object.get()).map_err(|error| error.to_string())?;
    Ok(if change.is_deletion { Event::Delete(object) } else { Event::Apply(object) })
}
