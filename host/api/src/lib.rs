//! The kubelet's HTTPS API, and the certificates that a node shows as a server and as a client.

mod access;
mod certificates;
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
