//! A pod's life, and the changes to one that runs.

use davit_sdk::*;
use davit_slurm_protocol::login::{Call, Failure, Observation, Submission, Submitted};
use davit_slurm_protocol::status::{self, Event};

use crate::options::Options;
use crate::site::{self, Site, key};
use crate::{Slurm, status as reports, translate, tunnel};

const AGAIN_MS: u32 = 1_000;
const WHILE_WAITING_MS: u32 = 3_000;
/// With no note of the events that were passed on, as after a restart, older ones are taken to have been.
const RECENT_EVENT: Timestamp = 60 * time::SECOND;

fn submission(workload: &Workload, options: &Options) -> Result<Submission> {
    let json = host::pod(&workload.id.uid).ok_or_else(|| Error::unavailable("the pod has left the node"))?;
    translate::submission(workload, &json, options)
}

impl Workloads for Slurm {
    fn create(workload: Workload) -> Result<Outcome> {
        let (site, uid) = (Site::load()?, &workload.id.uid);
        let mut submission = submission(&workload, &site.options)?;
        tunnel::join(&mut submission.spec.network, uid, &site.options)?;
        match site.call(Call::Submit(submission.into()))? {
            Submitted::Job(id) => {
                translate::ignored(&workload).iter().for_each(|note| host::pod_event(uid, true, "FieldIgnored", note));
                Ok(Outcome::done().with_handle(id))
            }
            Submitted::Pulling(image) => {
                let note = format!("pulling {uid} {image}");
                if !cache::is_marked(&note) {
                    cache::mark(&note, 600_000);
                    host::pod_event(uid, false, "Pulling", &format!("Pulling image {image:?} on the login node"));
                }
                Ok(Outcome::again(WHILE_WAITING_MS))
            }
            Submitted::Unsettled => Ok(Outcome::again(WHILE_WAITING_MS)),
        }
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let site = Site::load()?;
        let observations: Vec<Result<Option<Observation>, Failure>> =
            site.call(Call::Observe { pods: ids.iter().map(key).collect() })?;
        let report = |id: &WorkloadId, observation: Observation| {
            observation.status.iter().for_each(|status| pass_on(id, &status.events));
            reports::report(&observation, site.options.node.poll_seconds * 1000)
        };
        let answers = ids.iter().zip(observations);
        Ok(answers.map(|(id, answer)| Ok(answer.map_err(site::error)?.map(|seen| report(id, seen)))).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let keys: Vec<String> = Site::load()?.call(Call::List)?;
        Ok(keys.iter().filter_map(|key| site::id_of(key)).collect())
    }

    fn stop(id: WorkloadId, grace_seconds: u32) -> Result<Outcome> {
        until_done(Call::Stop { pod: key(&id), grace_seconds })
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        until_done(Call::Delete { pod: key(&id) })
    }
}

fn until_done(call: Call) -> Result<Outcome> {
    Ok(if Site::load()?.call(call)? { Outcome::done() } else { Outcome::again(AGAIN_MS) })
}

/// Records the job's events that are new.
fn pass_on(id: &WorkloadId, events: &[Event]) {
    let (Some(newest), note) = (events.last(), format!("events {}", key(id))) else { return };
    let known = cache::get(&note).unwrap_or(host::now().saturating_sub(RECENT_EVENT));
    cache::set(&note, &newest.time, cache::LONGEST_MS);
    for Event { container, warning, reason, message, .. } in events.iter().filter(|event| event.time > known) {
        match container {
            Some(container) => host::container_event(&id.uid, container, *warning, reason, message),
            None => host::pod_event(&id.uid, *warning, reason, message),
        }
    }
}

impl Update for Slurm {
    fn files(id: WorkloadId, volumes: Vec<Volume>) -> Result<()> {
        Site::load()?.call(Call::UpdateFiles { pod: key(&id), files: translate::files(&volumes) })
    }

    fn spec(workload: Workload) -> Result<()> {
        let site = Site::load()?;
        translate::ignored(&workload)
            .iter()
            .for_each(|note| host::pod_event(&workload.id.uid, true, "FieldIgnored", note));
        let Submission { pod, spec, .. } = submission(&workload, &site.options)?;
        site.call(Call::UpdateSpec { pod, spec: spec.into() })
    }
}

impl Stats for Slurm {
    fn read(ids: Vec<WorkloadId>) -> Result<Vec<Vec<ContainerUsage>>> {
        let pods: Vec<Vec<status::Usage>> = Site::load()?.call(Call::Usage { pods: ids.iter().map(key).collect() })?;
        let convert = |usage: status::Usage| ContainerUsage {
            name: usage.container,
            time: usage.time,
            cpu_nanoseconds: usage.cpu_nanoseconds,
            working_set_bytes: usage.memory_bytes,
            memory_bytes: Some(usage.memory_bytes),
            rss_bytes: Some(usage.anonymous_bytes),
        };
        Ok(pods.into_iter().map(|containers| containers.into_iter().map(convert).collect()).collect())
    }
}
