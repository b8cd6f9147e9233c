//! Fetching the runner's notes. Each read is a request of its own, so they are read only where the task's state would
//! mislead, and kept where they cannot change.

use davit_sdk::{Settings, host};

use crate::account::Account;
use crate::notes::start_up;
use crate::status::Task;
use crate::task::Handle;

const KEEP_MS: u32 = 24 * 60 * 60 * 1000;

pub fn fetch_if_needed(account: &Account, handle: &Handle, task: &Task) -> Option<String> {
    // The file lives on the VM, which may have gone.
    let read = || Some(account.task_request("GET", handle).path("/files/wd/containers.state").call().ok()?.text());
    let key = format!("notes {} {:?} {}", handle.task, task.start_time(), task.is_completed());
    let kept = host::cache_get(&key).and_then(|notes| String::from_utf8(notes).ok());
    let keep = |notes: &str| host::cache_set(&key, notes.as_bytes(), KEEP_MS);

    if task.is_completed() && (handle.restarts || !task.has_succeeded()) {
        let notes = kept.or_else(read).unwrap_or_default();
        keep(&notes);
        Some(notes).filter(|notes| !notes.is_empty())
    } else if task.is_running() && Settings::load().flag("container-states") {
        Some(read().unwrap_or_default())
    } else if task.is_running() && !handle.inits.is_empty() {
        // An init container that was said to have succeeded could not be said to have failed later.
        let notes = kept.or_else(read).unwrap_or_default();
        Some(start_up(handle, &notes).inspect(|start_up| keep(start_up)).unwrap_or(notes))
    } else {
        None
    }
}
