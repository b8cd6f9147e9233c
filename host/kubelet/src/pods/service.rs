//! Starts the tasks that serve a node's pods, and ends them when the node is given up.

use std::sync::Arc;
use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::Shutdown;
use tokio_util::sync::CancellationToken;

use super::manager::PodManager;
use super::observer::{self, Observer};
use super::{backend_watch, dispatch, sweep};
use crate::context::NodeContext;

/// How long calls and writes under way get to finish when the node is given up. One that is cut off is safe, but a
/// create that cannot be repeated would leave its pod lost.
const DRAIN_WITHIN: Duration = Duration::from_secs(5);

/// Returns after `ending`, once no worker is left.
pub(crate) async fn run(node: &Arc<NodeContext>, backend: &Arc<dyn Backend>, ending: &CancellationToken) {
    // Admission needs the Node's labels.
    let mut views = node.view.subscribe();
    let registered = async { views.wait_for(|view| view.uid.is_some()).await.is_ok() };
    if ending.run_until_cancelled(registered).await.is_none() {
        return;
    }

    let (observer, observations) = Observer::new();
    let manager = Arc::new(PodManager::new(node.clone(), backend.clone(), observer));
    let serve = async {
        tokio::select! {
            () = ending.cancelled() => {}
            () = dispatch::run(&manager) => {}
            () = backend_watch::run(&manager) => {}
            () = manager.resizes.run(node, &manager.usage) => {}
            () = sweep::run(&manager) => {}
        }
        stop_workers(&manager).await;
    };
    // Workers that are draining may still need observations.
    tokio::select! {
        () = serve => {}
        () = observer::run(backend.as_ref(), observations) => {}
    }
}

async fn stop_workers(manager: &PodManager) {
    let tell_all = |shutdown| {
        for handle in manager.node.pods.all() {
            handle.send(|inbox| inbox.shutdown = Some(shutdown));
        }
    };
    manager.node.has_listed_pods.send_replace(false);
    manager.workers.close();
    if manager.node.holds_lease() {
        tell_all(Shutdown::Drain);
        // Whatever is left after this is cut off.
        let _ = tokio::time::timeout(DRAIN_WITHIN, manager.workers.wait()).await;
    }
    tell_all(Shutdown::Now);
    manager.workers.wait().await;
}
