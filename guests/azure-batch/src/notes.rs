//! The runner's `containers.state`: a line of `CONTAINER EVENT EXIT-CODE SECONDS` for each thing that happened.
//!
//! Each read is a request of its own, so the file is read only where the task's state would mislead.

use davit_sdk::{ContainerReport, ContainerState, Settings, Termination, Timestamp, host, time};

use crate::account::Account;
use crate::status::Task;
use crate::task::Handle;

const KEEP_MS: u32 = 24 * 60 * 60 * 1000;

pub fn worth_having(account: &Account, handle: &Handle, task: &Task) -> Option<String> {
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

/// Once every app container has started, the lines that stay true however long the pod runs.
fn start_up(handle: &Handle, notes: &str) -> Option<String> {
    let starts = |app: &str, line: &str| parse_note(app, line).is_some_and(|(event, ..)| event == "Started");
    let lines = notes.split_inclusive('\n');
    let lasts = |line: &&str| {
        handle.inits.iter().any(|init| parse_note(init, line).is_some())
            || handle.apps.iter().any(|app| starts(app, line))
    };
    handle.apps.iter().all(|app| lines.clone().any(|line| starts(app, line))).then(|| lines.filter(lasts).collect())
}

pub fn replay(name: &str, notes: &str) -> ContainerReport {
    let mut report = ContainerReport::new(name, ContainerState::waiting("", ""));
    let mut runs: u32 = 0;
    for (event, exit_code, time) in notes.split_inclusive('\n').filter_map(|line| parse_note(name, line)) {
        let started = if let ContainerState::Running(since) = report.state { since } else { None };
        let ended = |reason: &str| {
            let (reason, finished) = (reason.into(), Some(time));
            ContainerState::Terminated(Termination { exit_code, reason, started, finished, ..Termination::default() })
        };
        runs += u32::from(matches!(event, "Started" | "StartError"));
        let next = match event {
            "Started" => ContainerState::Running(Some(time)),
            "Exited" => ended(""),
            "OOMKilled" | "StartError" | "ErrImagePull" => ended(event),
            "BackOff" => ContainerState::waiting("CrashLoopBackOff", "The container will be restarted."),
            other => ContainerState::waiting(other, ""),
        };
        if let ContainerState::Terminated(end) = std::mem::replace(&mut report.state, next) {
            report.previous = Some(end);
        }
    }
    ContainerReport { instance: runs.saturating_sub(1), ..report }
}

fn parse_note<'a>(name: &str, line: &'a str) -> Option<(&'a str, i32, Timestamp)> {
    let words: Vec<_> = line.strip_suffix('\n')?.strip_prefix(name)?.strip_prefix(' ')?.split(' ').collect();
    let [event, code, seconds] = words[..] else { return None };
    Some((event, code.parse().ok()?, seconds.parse::<u64>().ok()?.checked_mul(time::SECOND)?))
}
