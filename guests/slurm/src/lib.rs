//! Runs each pod as one Slurm job, whose containers Apptainer runs.
//!
//! The provider reaches the site only through SSH, and there only through `davit-runner`, which `site` copies over and
//! calls. `translate` turns a workload into the pod that the runner is to run, `job` into sbatch's options, and
//! `status` turns what the runner saw into a report. The other modules are the exports.

mod annotations;
mod flags;
mod handlers;
mod job;
mod logs;
mod options;
mod provider;
mod sessions;
mod site;
mod status;
mod translate;
mod tunnel;
mod volumes;
mod watch;
mod workloads;

pub struct Slurm;

davit_sdk::export!(Slurm: provider, preflight, workloads, watch, update, logs, exec, attach, port_forward, stats, volumes, tunnel_relay);
davit_sdk::answers!("../answers.yaml");
