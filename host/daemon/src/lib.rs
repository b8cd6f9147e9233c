//! `davit run`: the fleet of nodes, reloads of the configuration, swaps of providers, status and metrics.
//!
//! [`run`] starts the `Supervisor`, which reads the configuration at start and whenever it changes. The `Fleet` turns
//! it into a `Plan`, which changes nothing, and then applies the plan whole. Each `RunningNode` joins a kubelet, its
//! HTTPS API and a provider, and has a `ProviderFollower` that swaps the provider when its file or tag changes.
//! Everything records what happens in the `ProcessState`, which `davit status`, `/readyz` and `/metrics` read as a
//! [`Report`]. [`check`] tries the same configuration without running it.

mod autoscaler;
mod capacity;
mod check;
mod fleet;
mod follower;
mod listen;
mod monitor;
mod node;
mod panics;
mod retry;
mod supervisor;

pub use autoscaler::run_autoscaler;
pub use check::{Finding, Verdict, check};
pub use monitor::{Health, NodeReport, ProcessReport, Report, ask_all};
pub use supervisor::run;
