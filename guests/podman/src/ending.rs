//! Stopping and removing a workload.

use davit_sdk::*;

use crate::api::{self, Member};
use crate::names::{self, Names};
use crate::{containers, devices, finished, followers, full_disk, locks, observe, stray_mounts, volumes};

const STOP_POLL_MS: u32 = 250;
const FOLLOWER_POLL_MS: u32 = 100;

/// What becomes of the volume on disk when an attempt is removed.
#[derive(Clone, Copy)]
pub enum Disk {
    Keep,
    /// Keeps it only if an earlier attempt made it.
    KeepIfInherited,
    Remove,
}

pub fn stop(id: &WorkloadId, grace_seconds: u32) -> Result<Outcome> {
    let names = Names::of(id);
    let Some(pod) = observe::pod(&names)? else {
        // An earlier stop may have been cut off between the pod and its volumes.
        if finished::may_be_stored(id) && finished::is_stored(&names)? {
            remove_attempt(id, Disk::Remove)?;
        }
        return Ok(Outcome::done());
    };
    let running: Vec<_> = names::instances(&pod).map(|(_, member)| member).filter(|m| m.is_alive()).collect();
    if grace_seconds > 0 && !running.is_empty() {
        for member in running {
            ask_to_end(member, grace_seconds)?;
        }
        return Ok(Outcome::again(STOP_POLL_MS));
    }
    for member in running {
        containers::signal(&member.id, Signal::Kill)?;
    }
    // Files are far cheaper to read while the infra container runs.
    let report = observe::report(&names)?.map(|report| Report { state: WorkloadState::Stopped, ..report });
    if report.as_ref().is_some_and(|report| store_results(id, report)) {
        remove_attempt(id, Disk::Remove)?;
        locks::notice_freed();
        // A handle costs a status patch, so it is given only where the pod's phase will not lead to the stored results.
        let handle = (!finished::may_be_stored(id)).then(|| finished::HANDLE.into());
        return Ok(Outcome { report, handle, ..Outcome::done() });
    }
    for helper in [names.reaper(), names.relay(), names.infra(), names.unfinished_infra()] {
        if pod.member(&helper).is_some_and(Member::is_alive) {
            api::kill(&helper, "KILL")?;
        }
    }
    if report.as_ref().is_none_or(has_ended) {
        devices::release(id)?;
    }
    Ok(Outcome { report, ..Outcome::done() })
}

fn has_ended(report: &Report) -> bool {
    !report.containers.iter().any(|container| matches!(container.state, ContainerState::Running(_)))
}

/// Signals only once, because some programs take a second signal as an order to stop at once.
fn ask_to_end(member: &Member, grace_seconds: u32) -> Result<()> {
    let key = format!("signalled/{}", member.id);
    if !cache::is_marked(&key) {
        containers::signal(&member.id, Signal::Terminate)?;
        cache::mark(&key, grace_seconds.saturating_add(1).saturating_mul(1000));
    }
    Ok(())
}

/// Whether the logs and exit codes are safe without the workload's containers and volumes.
fn store_results(id: &WorkloadId, report: &Report) -> bool {
    if !has_ended(report) {
        return false;
    }
    let stored = finished::store(id, report);
    if let Err(error) = &stored {
        let pod = format!("{}/{}", id.namespace, id.name);
        host::warn(format!("finished pod {pod} keeps its Podman locks until it is deleted: {}", error.message));
    }
    stored.is_ok()
}

pub fn delete(id: &WorkloadId) -> Result<Outcome> {
    if followers::are_awaited(&id.uid) {
        return Ok(Outcome::again(FOLLOWER_POLL_MS));
    }
    let names = Names::of(id);
    remove_attempt(id, if may_be_replaced(id, &names)? { Disk::Keep } else { Disk::Remove })?;
    finished::remove(&names)?;
    locks::notice_freed();
    Ok(Outcome::done())
}

/// Whether the host is deleting this attempt to make another, as it does after a reboot.
///
/// The host never replaces an attempt that can still run containers. Asking that as well covers a pod that was deleted
/// by force, which the host may never have seen with a deletion timestamp.
fn may_be_replaced(id: &WorkloadId, names: &Names) -> Result<bool> {
    if !pods::state(&id.uid).is_some_and(|pod| !pod.finished && pod.deletion_grace_seconds.is_none()) {
        return Ok(false);
    }
    let Some(pod) = observe::pod(names)? else { return Ok(true) };
    let has_ended = |helper: String| pod.member(&helper).is_some_and(|member| !member.is_alive());
    Ok(pod.member(&names.infra()).is_none() || has_ended(names.infra()) || has_ended(names.reaper()))
}

/// Removes all of an attempt that takes a lock.
pub fn remove_attempt(id: &WorkloadId, disk: Disk) -> Result<()> {
    let names = Names::of(id);
    if let Some(pod) = observe::pod(&names)? {
        stray_mounts::check_pod(id, &pod)?;
        if matches!(disk, Disk::Remove) && full_disk::is_full() {
            full_disk::make_room_to_remove(id, &pod);
        }
        api::request("DELETE", "/pods").segment(&names.pod).query("force", true).query("timeout", 0).call_optional()?;
    }
    for volume in volumes::list(Some(id))? {
        let made_by = volume.made_by.attempt;
        let goes = match disk {
            Disk::Keep if volume.is_disk() => false,
            Disk::Remove if volume.is_disk() => made_by <= id.attempt,
            _ => made_by == id.attempt,
        };
        if goes {
            volume.remove()?;
        }
    }
    Ok(())
}
