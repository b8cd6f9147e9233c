//! Runs the tasks on a node's agenda, while this replica serves the node.

use std::time::Duration;

use davit_backend::Backend;
use davit_lifecycle::Monotonic;
use davit_lifecycle::provisioning::{NodeTerms, Task, perform};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::sleep;

use super::audit;
use super::host::Host;
use crate::context::NodeContext;

/// A flood of changes is taken in this often, since each time goes through all of the node's claims.
const CHANGES_EVERY: Duration = Duration::from_millis(20);

/// Never returns. It may be dropped at any point, as a crash would end it.
pub(crate) async fn run(node: &NodeContext, backend: &dyn Backend) {
    // A volume's affinity needs the Node's labels. The sender is a field of the node, so the channel cannot close.
    let _ = node.view.subscribe().wait_for(|view| view.uid.is_some()).await;
    let subscription = node.cluster.storage.subscribe(node.config.subscribe());
    while !is_in_use(node) {
        subscription.changed.notified().await;
    }
    let (host, audit_wanted) = (Host { node, backend, agenda: Mutex::default() }, Notify::new());
    // The agenda is filled first, so that the audit does not report what a restart is about to complete.
    Box::pin(async {
        tokio::join!(biased; work(&host, &subscription.changed, &audit_wanted), audit::run(&host, &audit_wanted))
    })
    .await;
}

fn is_in_use(node: &NodeContext) -> bool {
    let index = node.cluster.storage.index.lock();
    let (Some(has_class), Some(volumes)) = (index.has_class, &index.volumes) else { return false };
    has_class || volumes.of(&node.name).next().is_some()
}

async fn work(host: &Host<'_>, changed: &Notify, audit_wanted: &Notify) {
    let node = host.node;
    let now = || Monotonic::from_elapsed(node.epoch.elapsed());
    let (agenda, mut running) = (&host.agenda, FuturesUnordered::new());
    let (mut providers, mut configs) = (host.backend.info(), node.config.subscribe());
    loop {
        for task in update(host) {
            node.events.forget(task.subject());
            if host.may_have_left_an_orphan(&task) {
                audit_wanted.notify_one();
            }
        }
        let may_act = node.holds_lease();
        while may_act && let Some(task) = agenda.lock().start(now()) {
            running.push(async move { (perform(host, &task).await, task) });
        }
        let due_in = agenda.lock().next_due().filter(|_| may_act).map(|time| time.since(now()));
        tokio::select! {
            Some((progress, task)) = running.next() => agenda.lock().finish(&task, progress, now()),
            () = changed.notified() => sleep(CHANGES_EVERY).await,
            () = sleep(due_in.unwrap_or_default()), if due_in.is_some() => {}
            () = node.until_holds_lease(), if !may_act => {}
            Ok(()) = providers.changed() => agenda.lock().retry_now(),
            Ok(()) = configs.changed() => {}
        }
    }
}

fn update(host: &Host<'_>) -> Vec<Task> {
    let (node, provider) = (host.node, host.backend.info().borrow().clone());
    let config = node.config();
    let terms = NodeTerms { name: &node.name, namespaces: config.namespaces.as_deref(), provider: &provider };
    let index = node.cluster.storage.index.lock();
    let volumes = index.volumes.iter().flat_map(|all| all.of(&node.name));
    host.agenda.lock().update(&terms, index.claims.of(&node.name), volumes)
}
