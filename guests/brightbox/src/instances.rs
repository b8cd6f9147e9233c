//! A Brightbox server as an instance of a node group.

use davit_sdk::*;

use crate::api::Server;

/// As Brightbox's cloud controller writes it in a Node's `spec.providerID`.
pub const SCHEME: &str = "brightbox://";

pub fn instance(server: &Server) -> Instance {
    let (state, failure) = match server.status.as_str() {
        "active" => (InstanceState::Running, None),
        "creating" => (InstanceState::Creating, None),
        "deleting" => (InstanceState::Deleting, None),
        // The autoscaler heeds an error only on a server that is being created.
        status @ ("inactive" | "deleted" | "failed" | "unavailable") => {
            let message = format!("server {} is {status}", server.id);
            (InstanceState::Creating, Some(InstanceFailure { code: status.into(), message, out_of_resources: false }))
        }
        // An error would have the server destroyed, which a status that is merely new does not justify.
        _ => (InstanceState::Creating, None),
    };
    Instance { id: format!("{SCHEME}{}", server.id), state, failure }
}
