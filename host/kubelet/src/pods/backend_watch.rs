//! Keeps the provider's `watch` call running, if it has one, and passes its news to the pods.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep};

use super::manager::PodManager;
use crate::context::NodeContext;

const LONGEST_PAUSE: Duration = Duration::from_secs(5);
const PAUSES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(200))
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();

pub(super) async fn run(manager: &PodManager) {
    let mut providers = manager.backend.info();
    loop {
        let has_watch = providers.borrow_and_update().capabilities.watch;
        tokio::select! {
            () = keep_watching(manager), if has_watch => {}
            Ok(()) = providers.changed() => {}
            else => std::future::pending().await,
        }
    }
}

async fn keep_watching(manager: &PodManager) {
    let mut pauses = PAUSES.build();
    loop {
        let started = Instant::now();
        let (sender, changes) = mpsc::channel(16);
        if let (Err(error), ()) = tokio::join!(manager.backend.watch(sender), deliver(&manager.node, changes)) {
            tracing::debug!("the provider's watch ended: {}", error.message);
            manager.node.health_check_wanted.notify_one();
        }
        if started.elapsed() > LONGEST_PAUSE {
            pauses = PAUSES.build();
        }
        sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

/// An empty list says that the stream has just opened, so anything may have changed.
async fn deliver(node: &NodeContext, mut changes: mpsc::Receiver<Vec<String>>) {
    while let Some(uids) = changes.recv().await {
        let changed =
            if uids.is_empty() { node.pods.all() } else { uids.iter().filter_map(|uid| node.pods.get(uid)).collect() };
        for handle in changed {
            handle.send(|inbox| inbox.workload_changed = true);
        }
    }
}
