//! A watch of its own on the objects that a selector picks.

use std::fmt::Debug;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::requests::describe;

/// A node's rights to an object lag its pod's binding, so the first retries are quick.
pub(super) const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(25))
    .with_max_delay(Duration::from_millis(2500))
    .with_jitter()
    .without_max_times();

/// Lists and then watches, listing again when the watch expires. An error is yielded, and then paused after.
pub(crate) fn watch<K>(api: Api<K>, fields: &str) -> BoxStream<'static, Result<Event<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default();
    watch_with(api, if fields.is_empty() { config } else { config.fields(fields) })
}

/// Like [`watch`], with any selectors.
pub(crate) fn watch_with<K>(api: Api<K>, config: watcher::Config) -> BoxStream<'static, Result<Event<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    with_pauses(watcher::watcher(api, config).boxed()).boxed()
}

fn with_pauses<K: Send>(
    events: BoxStream<'static, watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<Event<K>, String>> + Send {
    futures::stream::unfold((events, PAUSES.build(), None), |(mut events, mut pauses, pause)| async move {
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
        let event = events.next().await?.map_err(|error| match &error {
            watcher::Error::InitialListFailed(cause) | watcher::Error::WatchStartFailed(cause) => describe(cause),
            _ => error.to_string(),
        });
        // Only an event shows that the watch works. A list can succeed where the watch after it is refused.
        if matches!(event, Ok(Event::Apply(_) | Event::Delete(_))) {
            pauses = PAUSES.build();
        }
        let pause = if event.is_err() { pauses.next() } else { None };
        Some((event, (events, pauses, pause)))
    })
}

/// The states of one named object; none while it does not exist.
pub(crate) fn watch_one<K>(api: Api<K>, name: &str) -> BoxStream<'static, Result<Option<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    states_of(watch(api, &select_name(name)))
}

/// Like [`watch_one`], from the events of a watch that selects one object.
pub(crate) fn states_of<K: Send + 'static>(
    events: BoxStream<'static, Result<Event<K>, String>>,
) -> BoxStream<'static, Result<Option<K>, String>> {
    let mut listed = None;
    let states = events.filter_map(move |event| {
        std::future::ready(match event {
            Ok(Event::Init) => {
                listed = None;
                None
            }
            Ok(Event::InitApply(object)) => {
                listed = Some(object);
                None
            }
            Ok(Event::InitDone) => Some(Ok(listed.take())),
            Ok(Event::Apply(object)) => Some(Ok(Some(object))),
            Ok(Event::Delete(_)) => Some(Ok(None)),
            Err(error) => Some(Err(error)),
        })
    });
    states.boxed()
}

/// A field selector for one name. A pod may name its Secret with any text, so the selector's own signs are escaped.
pub(crate) fn select_name(name: &str) -> String {
    format!("metadata.name={}", name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\="))
}
