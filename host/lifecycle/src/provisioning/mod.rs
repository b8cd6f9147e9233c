//! When a node's provider makes and deletes volumes for claims.
//!
//! The watches yield each waiting [`Claim`] and each [`Provisioned`] volume. A node's [`Agenda`] says which [`Task`]s
//! are due, and [`perform`] carries one out through a [`VolumeHost`]. [`orphans`] finds what a crash left behind.
//!
//! Nothing is stored but the PersistentVolume. A volume's name follows from its claim's UID, so every step can be
//! repeated, and a watch only ever suggests a task: the API server is asked again before the backend is changed.

mod agenda;
mod claim;
mod names;
mod steps;
mod volume;

pub use agenda::{Agenda, MOST_VOLUMES, NodeTerms, Progress, Task};
pub use claim::{Claim, Classes};
pub use names::{PROVISIONER, SELECTOR};
pub use steps::{VolumeHost, orphans, perform};
pub use volume::Provisioned;
