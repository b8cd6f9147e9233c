//! Follows the node's pods, admits new ones in order, and passes changes to their workers.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::{Arrival, Machine, NodeFacts, PodExt, RefusalReason, Verdict};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::runtime::watcher::Event;
use tracing::Instrument;

use super::manager::PodManager;
use super::{tunnel, worker};
use crate::context::{PodHandle, StoredPod};
use crate::requests::with_timeout;

/// Keeps a pod whose worker panics every time from costing its neighbours much.
const RELIST_AFTER_PANIC: Duration = Duration::from_secs(10);

pub(super) async fn run(manager: &Arc<PodManager>) {
    loop {
        // A new list gives a new worker to each pod that has none.
        let relist = async {
            manager.worker_panicked.notified().await;
            tokio::time::sleep(RELIST_AFTER_PANIC).await;
        };
        tokio::select! {
            () = follow(manager) => {}
            () = relist => {}
        }
    }
}

async fn follow(manager: &Arc<PodManager>) {
    let node = &manager.node;
    let mut events = node.cluster.pods.of(&node.name);
    let (mut providers, mut configs) = (manager.backend.info(), node.config.subscribe());
    providers.mark_changed();
    let mut listed = Vec::new();
    loop {
        tokio::select! {
            Some(event) = events.next() => match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => listed.push(Arc::new(pod)),
                Ok(Event::InitDone) => take_list(manager, std::mem::take(&mut listed)).await,
                Ok(Event::Apply(pod)) => apply(manager, Arc::new(pod), Arrival::New).await,
                Ok(Event::Delete(pod)) => {
                    if let Some(handle) = node.pods.get(pod.pod_uid()) {
                        pod_deleted(manager, &handle);
                    }
                }
                Err(error) => node.errors.note(format!("cannot watch this node's pods: {error}")),
            },
            Ok(()) = providers.changed() => {
                let provider = providers.borrow_and_update().clone();
                let facts = NodeFacts { provider, ..NodeFacts::clone(&manager.facts.lock()) };
                *manager.facts.lock() = Arc::new(facts);
                node_changed(manager);
            }
            Ok(()) = configs.changed() => node_changed(manager),
        }
    }
}

/// A list is the whole truth: a pod that it lacks was deleted while nobody was watching.
async fn take_list(manager: &Arc<PodManager>, mut pods: Vec<Arc<Pod>>) {
    let uids: HashSet<_> = pods.iter().map(|pod| pod.pod_uid()).collect();
    for handle in manager.node.pods.all().iter().filter(|handle| !uids.contains(&*handle.subject.uid)) {
        pod_deleted(manager, handle);
    }
    // Pods that an earlier owner admitted keep their room.
    pods.sort_by_key(|pod| {
        (pod.pod_status().start_time.is_none(), pod.metadata.creation_timestamp.as_ref().map(|time| time.0))
    });
    for pod in pods {
        apply(manager, pod, Arrival::Found).await;
    }
    manager.node.has_listed_pods.send_replace(true);
}

async fn apply(manager: &Arc<PodManager>, pod: Arc<Pod>, arrival: Arrival) {
    let Some(handle) = manager.node.pods.get(pod.pod_uid()) else { return add(manager, pod, arrival).await };
    // The echo of a status write is not worth waking a pod for.
    let is_echo = matches!(&handle.state.lock().pod, StoredPod::Packed(packed) if packed.has_version_of(&pod));
    if !is_echo {
        handle.send(|inbox| inbox.pod = Some(pod));
    }
}

async fn add(manager: &Arc<PodManager>, pod: Arc<Pod>, arrival: Arrival) {
    let mut verdict = judge(manager, &pod);
    if verdict.refusal().is_some_and(|refusal| refusal.reason == RefusalReason::NodeAffinity) {
        Box::pin(refresh_labels(manager)).await;
        verdict = judge(manager, &pod);
    }
    // Only a pod that nobody has reported on is sure to have no workload.
    let arrival = if pod.pod_status().start_time.is_some() { Arrival::Found } else { arrival };
    let facts = manager.facts.lock().clone();
    let machine = Box::new(Machine::new(pod.clone(), facts, arrival, verdict, manager.now()));

    let reservation = machine.is_active().then(|| manager.usage.lock().reserve(&pod));
    let handle = Arc::new(PodHandle::new(&machine, reservation));
    manager.node.pods.insert(&handle);
    // Before the worker runs, so that no new pod is given this one's address.
    tunnel::restore(&manager.node, &machine);
    let span = tracing::error_span!("pod", pod = %format_args!("{}/{}", pod.pod_namespace(), pod.pod_name()));
    manager.workers.spawn(worker::run(manager.clone(), handle, machine, arrival).instrument(span));
}

fn judge(manager: &PodManager, pod: &Pod) -> Verdict {
    manager.node.with_gate(&manager.provider(), pod.pod_namespace(), |gate| gate.admit(pod, &manager.usage.lock()))
}

/// The scheduler may have seen a label before this node's watch has, and a refusal is final.
async fn refresh_labels(manager: &PodManager) {
    let node = &manager.node;
    let nodes = Api::<Node>::all(node.cluster.client.clone());
    if let Ok(stored) = with_timeout(nodes.get_metadata(&node.name)).await {
        node.view.send_modify(|view| Arc::make_mut(view).labels = stored.metadata.labels.unwrap_or_default());
    }
}

/// The room is freed here and not by the worker, because the very next event may be the pod's replacement.
fn pod_deleted(manager: &PodManager, handle: &PodHandle) {
    let reservation = {
        let mut state = handle.state.lock();
        state.deleted = true;
        state.reservation.take()
    };
    if let Some(reservation) = reservation {
        manager.release(reservation);
    }
    handle.send(|inbox| inbox.pod_deleted = true);
}

/// Tells each pod of the provider that now serves, and judges again the pods that are refused and still Pending.
fn node_changed(manager: &PodManager) {
    let facts = manager.facts.lock().clone();
    for handle in manager.node.pods.all() {
        let awaits_readmission = handle.state.lock().summary.awaits_readmission;
        let verdict = awaits_readmission.then(|| Box::new(judge(manager, &handle.entry().pod)));
        handle.send(|inbox| {
            inbox.node = Some(facts.clone());
            inbox.verdict = verdict;
        });
    }
}
