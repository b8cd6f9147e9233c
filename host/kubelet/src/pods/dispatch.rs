//! Follows the node's pods, admits new ones in order, and passes changes to their workers.

use std::collections::HashSet;
use std::sync::Arc;

use davit_lifecycle::{Arrival, Machine, NodeFacts, PodExt, Verdict};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Pod};
use kube::Api;
use kube::runtime::watcher::Event;
use tracing::Instrument;

use super::slot::{Kept, Slot};
use super::watched::WatchedPod;
use super::{Term, worker};
use crate::cluster::timely;
use crate::watching::watch;

pub(super) async fn run(term: &Arc<Term>) {
    let node = &term.node;
    let mut events =
        watch(Api::<WatchedPod>::all(node.cluster.client.clone()), &format!("spec.nodeName={}", node.name));
    let (mut providers, mut configs) = (term.backend.info(), node.config.subscribe());
    providers.mark_changed();
    let mut listed = Vec::new();
    loop {
        tokio::select! {
            Some(event) = term.burst.next(&mut events) => match event {
                Ok(Event::Init) => listed.clear(),
                Ok(Event::InitApply(pod)) => listed.push(pod.0),
                Ok(Event::InitDone) => take_list(term, std::mem::take(&mut listed)).await,
                Ok(Event::Apply(pod)) => apply(term, pod.0, Arrival::New).await,
                Ok(Event::Delete(pod)) => node.slots.get(pod.0.pod_uid()).iter().for_each(|slot| gone(term, slot)),
                Err(error) => node.note_error(format!("cannot watch this node's pods: {error}")),
            },
            Ok(()) = providers.changed() => {
                let provider = providers.borrow_and_update().clone();
                let facts = NodeFacts { provider, ..NodeFacts::clone(&term.facts.lock()) };
                *term.facts.lock() = Arc::new(facts);
                node_changed(term);
            }
            Ok(()) = configs.changed() => node_changed(term),
        }
    }
}

/// A list is the whole truth: a pod that it lacks was deleted while nobody was watching.
async fn take_list(term: &Arc<Term>, mut pods: Vec<Arc<Pod>>) {
    let uids: HashSet<_> = pods.iter().map(|pod| pod.pod_uid()).collect();
    for slot in term.node.slots.all().iter().filter(|slot| !uids.contains(&*slot.subject.uid)) {
        gone(term, slot);
    }
    // Pods that an earlier owner admitted keep their room.
    pods.sort_by_key(|pod| {
        (pod.pod_status().start_time.is_none(), pod.metadata.creation_timestamp.as_ref().map(|time| time.0))
    });
    for pod in pods {
        apply(term, pod, Arrival::Found).await;
    }
    term.listed.send_replace(true);
}

async fn apply(term: &Arc<Term>, pod: Arc<Pod>, arrival: Arrival) {
    if let Some(slot) = term.node.slots.get(pod.pod_uid()) {
        // The echo of a status write is not worth waking a pod for.
        if !matches!(&slot.state.lock().pod, Kept::Packed(packed) if packed.has_version_of(&pod)) {
            slot.post(|mail| mail.pod = Some(pod));
        }
        return;
    }
    let mut verdict = judge(term, &pod);
    if verdict.as_ref().is_err_and(|refusal| refusal.reason == "NodeAffinity") {
        Box::pin(refresh_labels(term)).await;
        verdict = judge(term, &pod);
    }
    // Only a pod that nobody has reported on is sure to have no workload.
    let arrival = if pod.pod_status().start_time.is_some() { Arrival::Found } else { arrival };
    let machine = Machine::new(pod.clone(), term.facts.lock().clone(), arrival, verdict, Timestamp::now());
    let share = machine.is_active().then(|| term.usage.lock().claim(&pod));
    let slot = Arc::new(Slot::new(&machine, share));
    term.node.slots.insert(&slot);
    let span = tracing::error_span!("pod", pod = %format_args!("{}/{}", pod.pod_namespace(), pod.pod_name()));
    term.workers.spawn(worker::run(term.clone(), slot, Box::new(machine), arrival).instrument(span));
}

fn judge(term: &Term, pod: &Pod) -> Verdict {
    term.node.with_gate(&term.provider(), |gate| gate.admit(pod, &term.usage.lock()))
}

/// The scheduler may have seen a label before this node's watch has, and a refusal is final.
async fn refresh_labels(term: &Term) {
    let nodes = Api::<core::Node>::all(term.node.cluster.client.clone());
    if let Ok(stored) = timely(nodes.get_metadata(&term.node.name)).await {
        term.node.view.send_modify(|view| Arc::make_mut(view).labels = stored.metadata.labels.unwrap_or_default());
    }
}

/// The room is freed here and not by the worker, because the very next event may be the pod's replacement.
fn gone(term: &Term, slot: &Slot) {
    let share = {
        let mut state = slot.state.lock();
        state.gone = true;
        state.share.take()
    };
    share.into_iter().for_each(|share| term.usage.lock().release(share));
    slot.post(|mail| mail.gone = true);
}

/// Tells each pod of the provider that now serves, and gives held pods another hearing.
fn node_changed(term: &Term) {
    for slot in term.node.slots.all() {
        let held = slot.state.lock().held;
        let verdict = held.then(|| Box::new(judge(term, &slot.entry().pod)));
        slot.post(|mail| (mail.node_changed, mail.verdict) = (true, verdict));
    }
}
