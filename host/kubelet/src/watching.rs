//! Watches that outlast every error.

use std::fmt::Debug;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::cluster::describe;

/// A node's rights to an object lag its pod's binding, so the first retries are quick.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Lists and then watches, listing again when the watch expires. An error is yielded, and then paused after.
pub(crate) fn watch<K>(api: Api<K>, fields: &str) -> BoxStream<'static, Result<Event<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = watcher::Config::default();
    let config = if fields.is_empty() { config } else { config.fields(fields) };
    with_pauses(watcher::watcher(api, config).boxed()).boxed()
}

fn with_pauses<K: Send>(
    events: BoxStream<'static, watcher::Result<Event<K>>>,
) -> impl Stream<Item = Result<Event<K>, String>> + Send {
    futures::stream::unfold((events, Duration::ZERO, false), |(mut events, mut pause, failed)| async move {
        if failed {
            pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
        let event = events.next().await?.map_err(|error| match &error {
            watcher::Error::InitialListFailed(cause) | watcher::Error::WatchStartFailed(cause) => describe(cause),
            _ => error.to_string(),
        });
        // A list that works before a watch that does not is no recovery.
        if matches!(event, Ok(Event::Apply(_) | Event::Delete(_))) {
            pause = Duration::ZERO;
        }
        let failed = event.is_err();
        Some((event, (events, pause, failed)))
    })
}

/// The states of one named object; none while it does not exist.
pub(crate) fn watch_one<K>(api: Api<K>, name: &str) -> BoxStream<'static, Result<Option<K>, String>>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // Field selectors escape with a backslash, and a pod may name its Secret with any text.
    let escaped = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    let mut listed = None;
    let states = watch(api, &format!("metadata.name={escaped}")).filter_map(move |event| {
        std::future::ready(match event {
            Ok(Event::Init) => listed.take().and(None),
            Ok(Event::InitApply(object)) => listed.replace(object).and(None),
            Ok(Event::InitDone) => Some(Ok(listed.take())),
            Ok(Event::Apply(object)) => Some(Ok(Some(object))),
            Ok(Event::Delete(_)) => Some(Ok(None)),
            Err(error) => Some(Err(error)),
        })
    });
    states.boxed()
}
