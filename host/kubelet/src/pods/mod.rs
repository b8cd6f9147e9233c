//! A node's pods: one watch, and for each pod a worker that drives its [`davit_lifecycle::Machine`].
//!
//! `dispatch` follows the watch and starts a `worker` for each pod. A worker sends its machine's calls to the provider
//! through `caller`, and its statuses to the API server through `writer`. `backend_watch`, `pacing` and `observer` bring
//! news from the backend, and `sweep` deletes what no pod accounts for. `resizes` finds room for pods that grow.
//! `tunnel` looks after a remote pod's address and connection. All of them share a `manager`.

mod backend_watch;
mod caller;
mod delivered_files;
mod dispatch;
mod log_tail;
mod manager;
mod memory_check;
mod network_policy;
mod observer;
mod pacing;
mod resizes;
mod resolver;
mod service;
mod sole_users;
mod sweep;
mod tunnel;
mod worker;
mod writer;

pub(crate) use service::run;
