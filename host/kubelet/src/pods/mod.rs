//! A node's pods: one watch, and for each pod a task that drives its [`davit_lifecycle::Machine`].

mod burst;
mod calls;
mod dispatch;
mod observer;
mod pacing;
mod packed;
mod slot;
mod sweep;
mod watched;
mod worker;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::{NodeFacts, Usage};
use davit_model::ProviderInfo;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

pub(crate) use slot::Slots;

use crate::Node;

/// How long calls and writes under way get to finish when the node is given up. One that is cut off is safe, but a
/// create that cannot be repeated would leave its pod lost.
const DRAIN_WITHIN: Duration = Duration::from_secs(5);

/// What the pods share for as long as this replica owns the node.
struct Term {
    node: Arc<Node>,
    backend: Arc<dyn Backend>,
    facts: Mutex<Arc<NodeFacts>>,
    usage: Mutex<Usage>,
    burst: burst::Burst,
    observer: observer::Observer,
    pacing: pacing::Pacing,
    packer: packed::Packer,
    workers: TaskTracker,
    /// True once the first pod list has been taken in.
    listed: watch::Sender<bool>,
}

impl Term {
    fn provider(&self) -> Arc<ProviderInfo> {
        self.facts.lock().provider.clone()
    }
}

/// Returns after `ending`, once no worker is left.
pub(crate) async fn run(node: &Arc<Node>, backend: &Arc<dyn Backend>, ending: &CancellationToken) {
    let mut views = node.view.subscribe();
    // Admission needs the Node's labels.
    if ending.run_until_cancelled(async { views.wait_for(|view| view.uid.is_some()).await.is_ok() }).await.is_none() {
        return;
    }
    let provider = backend.info().borrow().clone();
    let (observer, observations) = observer::Observer::new();
    let term = Arc::new(Term {
        node: node.clone(),
        backend: backend.clone(),
        facts: Mutex::new(Arc::new(NodeFacts { ip: node.config().ip.to_string(), provider, term: fastrand::u32(..) })),
        usage: Mutex::default(),
        burst: burst::Burst::default(),
        observer,
        pacing: pacing::Pacing::default(),
        packer: packed::Packer::default(),
        workers: TaskTracker::new(),
        listed: watch::Sender::new(false),
    });
    let work = async {
        tokio::select! {
            () = ending.cancelled() => {}
            () = dispatch::run(&term) => {}
            () = observer::follow_backend(&term) => {}
            () = sweep::run(&term) => {}
        }
        term.workers.close();
        let within = if node.holds_lease() { DRAIN_WITHIN } else { Duration::ZERO };
        node.slots.all().iter().for_each(|slot| slot.post(|mail| mail.drain = true));
        // Whatever is left after this is cut off.
        let _ = tokio::time::timeout(within, term.workers.wait()).await;
        node.slots.all().iter().for_each(|slot| slot.post(|mail| mail.abandon = true));
        term.workers.wait().await;
    };
    tokio::select! {
        () = work => {}
        () = observer::run(&term, observations) => {}
    }
}
