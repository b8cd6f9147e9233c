//! A Brightbox server as an instance of a node group.

use davit_sdk::*;

use crate::api::Server;

/// As Brightbox's cloud controller writes it in a Node's `spec.providerID`.
pub const SCHEME: &str = "brightbox://";

/// cluster-autoscaler at once destroys a server that is being created and has an error. It also destroys one that has
/// long had no Node, unless that has an error. So a server that was only stopped is running, with an error.
pub fn instance(server: &Server) -> Instance {
    let failure = || {
        let message = format!("server {} is {}", server.id, server.status);
        Some(InstanceFailure { code: server.status.clone(), message, out_of_resources: false })
    };
    let (state, failure) = match server.status.as_str() {
        "active" => (InstanceState::Running, None),
        "creating" => (InstanceState::Creating, None),
        "deleting" | "deleted" => (InstanceState::Deleting, None),
        "failed" => (InstanceState::Creating, failure()),
        // `inactive`, `unavailable`, or a status that is new.
        _ => (InstanceState::Running, failure()),
    };
    Instance { id: format!("{SCHEME}{}", server.id), state, failure }
}
