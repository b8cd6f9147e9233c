//! Runs pods in Podman, through the libpod API alone.
//!
//! A workload is a Podman pod, a few volumes, and an infra container that holds the pod's namespaces and has all of
//! its volumes mounted. Files reach the volumes through that container's archive endpoint, and the pod's own
//! containers bind-mount the parts that are theirs.
//!
//! `translate` turns a workload into Podman's specs and `status` turns Podman's answers into reports; neither does I/O.
//! `create`, `containers`, `observe` and `ending` make the calls, through `api`. `finished` keeps the logs and exit
//! codes of a pod that has ended. `meter` measures what the API does not tell.

mod accounts;
mod api;
mod archive;
mod claims;
mod containers;
mod create;
mod devices;
mod dial;
mod ending;
mod execs;
mod finished;
mod followers;
mod frames;
mod fs_group;
mod full_disk;
mod host_paths;
mod images;
mod io_stats;
mod locks;
mod log_file;
mod logs;
mod meter;
mod mount_points;
mod names;
mod networks;
mod observe;
mod pausing;
mod probes;
mod programs;
mod provider;
mod provisioned;
mod pulled;
mod relay_framing;
mod resize;
mod rootless;
mod rotation;
mod runtime_classes;
mod sessions;
mod stats;
mod status;
mod stray_mounts;
mod sub_paths;
mod translate;
mod update;
mod usage;
mod user_namespace;
mod volumes;
mod watch;
mod workloads;

pub struct Podman;

davit_sdk::answers!("../answers.yaml");

davit_sdk::export!(Podman: provider, workloads, containers, watch, update, resize, users, logs, exec, attach, port_forward, dial, stats, io_stats, usage, images, volumes);
