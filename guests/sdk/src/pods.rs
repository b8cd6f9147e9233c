//! Facts about one of this node's pods that a [`Workload`](crate::Workload) lacks.

#[cfg(target_arch = "wasm32")]
use crate::bindings::pods as imported;
pub use crate::bindings::pods::{Confinement, PodState, Propagation};
#[cfg(not(target_arch = "wasm32"))]
use crate::testing::stand_in as imported;

pub use imported::{
    container_confinement, fs_group, mount_propagation, own_users, runtime_class, state, strict_groups, volume_kind,
};
