//! Runs pods in Podman, through the libpod API alone.
//!
//! A workload is a Podman pod, a few volumes, and an infra container that holds the pod's namespaces and has all of
//! its volumes mounted. Files reach the volumes through that container's archive endpoint, and the pod's own
//! containers bind-mount the parts that are theirs.

mod api;
mod archive;
mod containers;
mod frames;
mod host_paths;
mod images;
mod log_file;
mod logs;
mod names;
mod observe;
mod provider;
mod sessions;
mod stats;
mod status;
mod sub_paths;
mod translate;
mod update;
mod watch;
mod workloads;

pub struct Podman;

davit_sdk::answers!("../answers.yaml");

davit_sdk::export!(Podman: provider, workloads, containers, watch, update, logs, exec, attach, port_forward, stats);
