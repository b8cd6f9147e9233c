//! Gathering the facts about a workload.

use std::collections::BTreeMap;
use std::io::{self, Read};

use davit_sdk::*;
use serde_json::json;

use crate::api::{self, Event, Inspected, Pod};
use crate::names::{self, InstanceName, Names};
use crate::status::{self, ExitDetails};
use crate::translate::layout;
use crate::{archive, finished, pausing};

const MESSAGE_BYTES: u64 = 4096;
/// A larger message file is cut here, rather than read through for its end.
const LARGEST_MESSAGE_FILE: u64 = 16 << 20;
const MESSAGE_LIFETIME_MS: u32 = 3_600_000;
const PAUSED_RECHECK_MS: u32 = 2_000;

/// The workload's pod, unless there is none or it is someone else's.
pub fn pod(names: &Names) -> Result<Option<Pod>> {
    let pod = api::get("/pods").segment(&names.pod).path("/json").fetch_optional::<Pod>()?;
    Ok(pod.filter(|pod| names::marked(pod.labels.as_ref()).is_some()))
}

/// The workload as it runs, or as it was stored when it finished.
pub fn workload(id: &WorkloadId) -> Result<Option<Report>> {
    let names = Names::of(id);
    match report(&names)? {
        None if finished::may_be_stored(id) => finished::report(&names),
        found => Ok(found),
    }
}

/// A half-made workload is none yet, so that the host asks for it again.
pub fn report(names: &Names) -> Result<Option<Report>> {
    let Some(pod) = pod(names)? else { return Ok(None) };
    let mut newest = BTreeMap::new();
    for (name, member) in names::instances(&pod) {
        if newest.get(name.container).is_none_or(|(other, _): &(InstanceName<'_>, _)| other.number < name.number) {
            newest.insert(name.container, (name, member));
        }
    }
    let infra = api::inspect(&names.infra())?;
    if infra.is_none() && newest.is_empty() {
        return Ok(None);
    }
    let reaper_lives = pod.member(&names.reaper()).is_none_or(api::Member::is_alive);
    let mut report = match infra.filter(|infra| infra.is_alive() && reaper_lives) {
        Some(infra) => Report { ips: infra.ips(), ..Report::new(WorkloadState::Active) },
        None => Report::new(WorkloadState::Stopped),
    };
    if !pausing::resume_abandoned(names, &pod)? {
        report.recheck_ms = Some(PAUSED_RECHECK_MS);
    }
    for (name, member) in newest.values() {
        if let Some(container) = api::inspect(&member.id)? {
            report.containers.push(status::report(name, &container, exit_details(names, name, &container)?));
        }
    }
    Ok(Some(report))
}

pub fn outcome(names: &Names) -> Result<Outcome> {
    // The change itself succeeded, and without a report the host observes.
    Ok(Outcome { report: report(names).ok().flatten(), ..Outcome::done() })
}

fn exit_details(names: &Names, name: &InstanceName<'_>, container: &Inspected) -> Result<ExitDetails> {
    if container.is_alive() {
        return Ok(ExitDetails::default());
    }
    let key = format!("message/{}", container.id);
    let message = match host::cache_get(&key) {
        Some(kept) => String::from_utf8_lossy(&kept).into_owned(),
        None => message(names, name.container, name.number)?,
    };
    if container.started().is_some() {
        host::cache_set(&key, message.as_bytes(), MESSAGE_LIFETIME_MS);
    }
    let history = if status::needs_history(container) { history(&container.id)? } else { Vec::new() };
    Ok(ExitDetails { message, history })
}

/// The end of an instance's message file, as the kubelet takes it.
pub fn message(names: &Names, container: &str, number: u32) -> Result<String> {
    let (infra, path) = (names.infra(), layout::message(container, number));
    let mut message = Vec::new();
    // Most are empty, and asking costs far less than fetching.
    if archive::stat(&infra, &path)?.is_some_and(|stat| stat.size > 0) {
        archive::read(&infra, &path, |file| {
            let before = file.size().min(LARGEST_MESSAGE_FILE).saturating_sub(MESSAGE_BYTES);
            io::copy(&mut file.take(before), &mut io::sink())?;
            file.take(MESSAGE_BYTES).read_to_end(&mut message).map(|_| false)
        })?;
    }
    Ok(String::from_utf8_lossy(&message).into_owned())
}

fn history(container_id: &str) -> Result<Vec<Event>> {
    let filters = json!({ "container": [container_id], "event": ["died", "kill", "stop"] });
    let response = api::get("/events").query("stream", false).query("since", 1).query("filters", filters).call()?;
    Ok(serde_json::Deserializer::from_slice(&response.body).into_iter().map_while(std::result::Result::ok).collect())
}
