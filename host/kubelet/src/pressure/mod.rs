//! Keeps the machine's disk and memory from running out. The decisions are in [`davit_lifecycle::pressure`].
//!
//! `machine` watches the thresholds, and `limits` watches pods' own. They run apart, so that a pod whose files take long
//! to count does not hold up the node's conditions. Both evict through `pods`, and `images` is tried first.

mod failures;
mod images;
mod limits;
mod machine;
mod pods;

use davit_backend::Backend;
use davit_lifecycle::pressure::Pressure;

use crate::context::NodeContext;

/// Runs while the provider measures a machine, and costs nothing otherwise.
pub(crate) async fn run(node: &NodeContext, backend: &dyn Backend) {
    let mut providers = backend.info();
    // The senders outlive this task, so no channel can close.
    let _ = node.has_listed_pods.subscribe().wait_for(|listed| *listed).await;
    loop {
        if providers.borrow_and_update().capabilities.measures_machine() {
            let swapped_out = async { providers.wait_for(|it| !it.capabilities.measures_machine()).await.is_ok() };
            tokio::select! {
                () = Box::pin(machine::run(node, backend)) => {}
                () = Box::pin(limits::run(node, backend)) => {}
                _ = swapped_out => {}
            }
        }
        node.pressure.send_replace(Some(Pressure::default()));
        if providers.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}
