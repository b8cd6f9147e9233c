//! Making room for Podman on a disk that is completely full.
//!
//! Podman must write its records to note that a container has ended, and to remove anything. If a removal cannot be
//! recorded, it forgets the container and keeps its files. A pod that still writes takes any room at once, so the
//! meter's reserve is spent in parts, and all but the first only on a pod that is being stopped.

use davit_sdk::*;

use crate::meter::Meter;
use crate::names::Names;
use crate::translate::layout;
use crate::{api, archive};

/// With less room than this, Podman may fail to write.
const LEAST_BYTES: u64 = 4 << 20;
const LEAST_INODES: u64 = 32;
const FULL: &str = "disk-is-full";
/// Longer than the host leaves between measurements.
const BELIEVED_FOR_MS: u32 = 120_000;
/// As `meter.sh` names them.
const PARTS: [&str; 4] = ["1", "2", "3", "4"];
const JUST_SPENT: &str = "reserve-just-spent";
/// Longer than the host leaves between a signal and the kill.
const SPEND_EVERY_MS: u32 = 3_000;

/// Notes a measurement, so that deletions cost nothing more while there is room.
pub fn notice(disk: &FileSystem) {
    let has_inodes = disk.inodes == Some(0) || disk.inodes_free.is_none_or(|free| free >= LEAST_INODES);
    cache::set(FULL, &(disk.available_bytes < LEAST_BYTES || !has_inodes), BELIEVED_FOR_MS);
}

pub fn is_full() -> bool {
    cache::get(FULL) == Some(true)
}

fn lacks_room(error: &Error) -> bool {
    ["disk is full", "no space left on device"].iter().any(|words| error.message.contains(words))
}

fn stopping_key(id: &WorkloadId) -> String {
    format!("stopping-on-full-disk/{}", id.uid)
}

/// Podman sends a signal before it records that, so a signal that it could not record has been sent all the same.
pub fn excuse_signal(id: &WorkloadId, error: Error) -> Result<()> {
    if !lacks_room(&error) {
        return Err(error);
    }
    cache::mark(&stopping_key(id), BELIEVED_FOR_MS);
    Ok(())
}

/// After an observation has failed: makes room for the next, if Podman needs that to record a container's end.
pub fn make_room_to_observe(id: &WorkloadId, error: &Error) {
    if lacks_room(error) && !cache::is_marked(JUST_SPENT) {
        cache::mark(JUST_SPENT, SPEND_EVERY_MS);
        warn_of(spend_one_of(if cache::is_marked(&stopping_key(id)) { &PARTS } else { &PARTS[..1] }));
    }
}

fn spend_one_of(parts: &[&str]) -> Result<()> {
    Meter::connect()?.ask("release", &strings(parts.iter().copied())).map(drop)
}

fn warn_of(made_room: Result<()>) {
    if let Err(error) = made_room {
        host::warn(format!("cannot make room on the full disk: {}", error.message));
    }
}

/// For a pod that is about to be removed with its volume on disk. Removal is tried whatever comes of this.
pub fn make_room_to_remove(id: &WorkloadId, pod: &api::Pod) {
    let infra = Names::of(id).infra();
    if pod.member(&infra).is_some_and(api::Member::is_alive) {
        warn_of(archive::remove(&infra, &format!("{}/volumes", layout::DISK)));
    }
    warn_of(spend_one_of(&PARTS));
}
