//! Runs each pod as a Nomad batch job with one group, and a task for each container.
//!
//! `job` translates a workload into a job, `marks` says whose a job is, and `status` turns its allocation into a
//! report. `workloads`, `watch`, `logs` and `exec` make the calls, through `api`. `first_run` keeps Nomad from
//! running a job twice.

mod api;
mod exec;
mod first_run;
mod job;
mod logs;
mod marks;
mod options;
mod status;
mod watch;
mod workloads;

use davit_sdk::*;

use crate::options::{Driver, Options};

pub struct Nomad;

export!(Nomad: provider, workloads, watch, logs, exec);

impl Provider for Nomad {
    fn describe() -> Description {
        description!("nomad", options::settings())
    }

    fn configure() -> Result<Profile> {
        let settings = Settings::load();
        let mut features = strings(["init-containers", "limits", "volume.files", "volume.modes", "working-dir"]);
        if Options::read(&settings)?.driver == Driver::Docker {
            features.push("args-without-command".into());
        }
        Ok(Profile {
            features,
            endpoints: vec![api::endpoint(&settings)?],
            deduplicates: true,
            // Only a safety net: the event stream tells of changes.
            polling: Polling { changing_ms: 3_000, resting_ms: 60_000, ..Polling::default() },
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        let settings = Settings::load();
        let namespace = settings.require("namespace")?;
        // Any right within a namespace lets a token read it.
        let request = api::get("/v1/namespace").segment(namespace);
        request.call().map_err(|error| error.context(format!("reading Nomad's namespace `{namespace}`")))?;
        Ok(Health { runtime: format!("nomad://{}", settings.require("driver")?), ..Health::default() })
    }
}
