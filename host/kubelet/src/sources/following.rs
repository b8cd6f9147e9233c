//! Keeps up with one ConfigMap or Secret: by a watch if the budget has room for one, and until then by polling.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use kube::api::ListParams;
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use super::budget::NamespaceBudget;
use crate::requests::{describe, with_timeout};
use crate::watching::{select_name, watch_one};

/// As long as a kubelet may take to bring a change into a pod.
const POLL_EVERY: Duration = Duration::from_secs(60);
/// While the object is missing or unreadable, a pod may be waiting for it.
const RETRIES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(100)).with_max_delay(POLL_EVERY).without_max_times();

/// The states of the named object; none while it does not exist.
pub(super) fn follow<K>(
    api: Api<K>,
    name: &str,
    budget: Arc<NamespaceBudget>,
) -> BoxStream<'static, Result<Option<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let polls = poll(api.clone(), name, budget.clone());
    let name = name.to_owned();
    let room = async move { (Arc::new(budget.room_to_watch().await), budget) }.boxed().shared();
    let watch = room.clone().map(move |room| {
        watch_one(api, &name).inspect(move |_| {
            // The stream owns the permit, and so keeps it for as long as the watch is open.
            let _kept = &room;
        })
    });
    polls.take_until(room).chain(watch.flatten_stream()).boxed()
}

fn poll<K>(
    api: Api<K>,
    name: &str,
    budget: Arc<NamespaceBudget>,
) -> impl Stream<Item = Result<Option<K>, String>> + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // A list, unlike a get, takes any text for a name, and needs the same rights as the watch.
    let params = ListParams::default().fields(&select_name(name));
    stream::unfold((RETRIES.build(), None), move |(mut retries, pause)| {
        let (api, params, budget) = (api.clone(), params.clone(), budget.clone());
        Box::pin(async move {
            if let Some(pause) = pause {
                tokio::time::sleep(pause).await;
                budget.turn_to_reread().await;
            }
            let _room = budget.room_to_read().await;
            let listed = Box::pin(with_timeout(api.list(&params))).await;
            let state = listed.map(|mut list| list.items.pop()).map_err(|error| describe(&error));
            let pause = if matches!(state, Ok(Some(_))) { Some(POLL_EVERY) } else { retries.next() };
            Some((state, (retries, pause)))
        })
    })
}
