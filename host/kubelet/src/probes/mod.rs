//! Running probes and hooks against a container.
//!
//! A result is `Failed` only if the container is to blame. Time that was lost in Davit or in the backend, and resources
//! that Davit ran out of, give `Errored`, which never gets a container killed.

mod blame;
mod dialer;
mod exec;
mod exec_share;
mod grpc;
mod http;
mod status_line;
mod target;
mod tls;

pub(crate) use exec_share::{ExecShare, ExecShares};
pub(crate) use target::Target;
