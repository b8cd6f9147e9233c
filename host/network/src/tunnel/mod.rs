//! Davit's end of the tunnels through which remote pods join the cluster's network.
//!
//! The [`Roster`] says which pod has which address, and `keys` derives its token. The `listener` admits an agent that
//! shows one, and hands its connection to the `switch`, which moves packets to and from the node's one TUN device. From
//! there the machine's routes and kube-proxy apply, within the `firewall`'s limits.

mod allowance;
mod firewall;
mod keys;
mod listener;
mod plan;
mod roster;
mod service;
mod switch;

pub use keys::Keys;
pub use plan::{ServerAddress, TunnelPlan, TunnelSettings};
pub use roster::{Roster, Seat};
pub use service::{Tunnel, TunnelCounts};
