//! The kubelet's HTTPS API, and the certificates that a node shows as a server and as a client.
//!
//! A [`Server`] takes one node's connections. [`Access`] asks the cluster who each caller is and whether they may do
//! what they ask. A request is then routed (`route`) to `pods`, `stats`, `logs` or `sessions`, which look the pod up in
//! the node's `PodDirectory` and call its `Backend`. `certificates` gets and renews the serving certificate, and
//! [`bootstrap_client`] trades a bootstrap token for the node's own identity.

mod access;
mod certificates;
mod held_attaches;
mod logs;
mod node;
mod pods;
mod reply;
mod route;
mod server;
mod sessions;
mod stats;
mod time;

pub use access::{Access, ClientCa};
pub use certificates::{ServingCertificate, bootstrap_client};
pub use server::Server;
