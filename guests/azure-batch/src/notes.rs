//! The runner's `containers.state`: a line of `CONTAINER EVENT EXIT-CODE SECONDS` for each thing that happened.

use davit_sdk::{ContainerReport, ContainerState, Termination, Timestamp, time};

use crate::task::Handle;

/// Once every app container has started, the lines that stay true however long the pod runs.
pub fn start_up(handle: &Handle, notes: &str) -> Option<String> {
    let is_start = |app: &str, line: &str| parse_note(app, line).is_some_and(|(event, ..)| event == "Started");
    let lines = || notes.split_inclusive('\n');
    let has_started = |app: &String| lines().any(|line| is_start(app, line));
    if !handle.apps.iter().all(has_started) {
        return None;
    }

    let is_about_an_init = |line: &str| handle.inits.iter().any(|init| parse_note(init, line).is_some());
    let starts_an_app = |line: &str| handle.apps.iter().any(|app| is_start(app, line));
    Some(lines().filter(|line| is_about_an_init(line) || starts_an_app(line)).collect())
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
            "OOMKilled" | "StartError" | "ErrImagePull" | "CreateContainerConfigError" => ended(event),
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
