//! Pausing containers while a sibling starts, and resuming them even if that start is cut off.

use davit_sdk::*;
use serde::{Deserialize, Serialize};

use crate::api::{self, Pod};
use crate::names::{self, Names};

/// How long a start that was cut off is given to take its container's lock.
pub const SETTLE_MS: u32 = 1_000;
/// The default limit on a call's time. A start that was cut off cannot say that it has ended.
const LONGEST_START_MS: u32 = 60_000;

/// A pod's latest start that paused containers.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, Serialize)]
struct LatestStart {
    number: u64,
    is_under_way: bool,
}

impl LatestStart {
    fn of(names: &Names) -> Self {
        cache::get(&latest_start_key(names)).unwrap_or_default()
    }

    fn store(self, names: &Names) {
        cache::set(&latest_start_key(names), &self, LONGEST_START_MS);
    }
}

/// Runs `start` while the containers are paused.
pub fn paused<T>(names: &Names, containers: &[&str], start: impl FnOnce() -> Result<T>) -> Result<T> {
    if containers.is_empty() {
        return start();
    }
    let number = LatestStart::of(names).number + 1;
    LatestStart { number, is_under_way: true }.store(names);
    let result = containers.iter().try_for_each(|id| pause(id)).and_then(|()| start());
    let resumed = containers.iter().try_for_each(|id| resume(id));
    LatestStart { number, is_under_way: false }.store(names);
    resumed.and(result)
}

/// Resumes what a start left paused when Davit was killed, or lost Podman. False if it is too soon to tell.
pub fn resume_abandoned(names: &Names, pod: &Pod) -> Result<bool> {
    let in_state = |state| names::instances(pod).map(|(_, member)| member).filter(move |member| member.state == state);
    if in_state("paused").next().is_none() {
        return Ok(true);
    }
    let latest = LatestStart::of(names);
    if latest.is_under_way {
        return Ok(false);
    }
    // Podman may still be making the mounts of that start. Inspecting waits for the lock that it holds.
    host::sleep(SETTLE_MS);
    for member in names::instances(pod).map(|(_, member)| member).filter(|member| !member.is_alive()) {
        api::inspect(&member.id)?;
    }
    for member in in_state("paused") {
        // An observation can run beside a start. `pod` may show the pauses of one that has since ended, and those of
        // the next must be left alone.
        let is_still_paused = has_status(&member.id, "paused")?;
        if LatestStart::of(names) != latest {
            return Ok(false);
        }
        if is_still_paused {
            resume(&member.id)?;
        }
    }
    Ok(true)
}

/// Succeeds for a container that is not paused.
pub fn resume(container: &str) -> Result<()> {
    let response = api::container("POST", container, "/unpause").send()?;
    if response.is_success() || !has_status(container, "paused")? { Ok(()) } else { Err(api::refusal(&response)) }
}

/// Succeeds for a container that is paused already, or has ended.
fn pause(container: &str) -> Result<()> {
    let response = api::container("POST", container, "/pause").send()?;
    let still_runs = || Ok(api::inspect(container)?.is_some_and(|it| it.is_alive() && it.state.status != "paused"));
    if !response.is_success() && still_runs()? { Err(api::refusal(&response)) } else { Ok(()) }
}

pub fn has_status(container: &str, status: &str) -> Result<bool> {
    Ok(api::inspect(container)?.is_some_and(|inspected| inspected.state.status == status))
}

fn latest_start_key(names: &Names) -> String {
    format!("pausing/{}", names.pod)
}
