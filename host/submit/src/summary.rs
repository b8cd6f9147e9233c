//! How a run stands when `davit submit` leaves it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::attempt::{NOT_RUN, Outcome};
use crate::messages::{emit, say};
use crate::ranges;
use crate::tasks::{Phase, Task};

pub const CANCELLED: u8 = 130;

#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    UnderWay,
    Cancelled,
    Ended,
}

#[derive(Default)]
pub struct Summary {
    /// The exit status that the tasks call for.
    pub status: u8,
    /// Tasks that have ended, with the reason why their results are still only in the cluster.
    pub not_collected: BTreeMap<u32, String>,
    total: usize,
    succeeded: Vec<u32>,
    failed: Vec<(u32, Outcome)>,
    cancelled: Vec<u32>,
    never_ran: Vec<u32>,
    running: Vec<u32>,
    waiting: Vec<u32>,
}

impl Summary {
    pub fn new(tasks: &[Task], standing: Standing, not_collected: BTreeMap<u32, String>) -> Self {
        let mut summary = Self { total: tasks.len(), not_collected, ..Self::default() };
        for (number, task) in (0..).zip(tasks) {
            match task.result() {
                Some(outcome) if outcome.succeeded => summary.succeeded.push(number),
                Some(outcome) => summary.failed.push((number, outcome.clone())),
                None if standing != Standing::UnderWay && task.has_started => summary.cancelled.push(number),
                None if standing != Standing::UnderWay => summary.never_ran.push(number),
                None if task.phase == Phase::Running => summary.running.push(number),
                None => summary.waiting.push(number),
            }
        }
        let is_incomplete = !summary.cancelled.is_empty() || !summary.never_ran.is_empty();
        summary.status = match summary.failed.first() {
            _ if standing == Standing::Cancelled && is_incomplete => CANCELLED,
            Some((_, outcome)) if standing != Standing::UnderWay => outcome.status(),
            _ if is_incomplete || !summary.not_collected.is_empty() => NOT_RUN,
            _ => 0,
        };
        summary
    }

    pub fn show(&self, name: &str, status: u8, as_json: bool) {
        self.lines().into_iter().for_each(say);
        if as_json {
            let failed: Vec<Value> = (self.failed.iter())
                .map(|(task, outcome)| json!({"task": task, "exitCode": outcome.exit_code, "reason": outcome.reason}))
                .collect();
            emit(&json!({
                "event": "summary", "name": name, "status": status, "total": self.total, "succeeded": self.succeeded,
                "failed": failed, "cancelled": self.cancelled, "neverRan": self.never_ran, "running": self.running,
                "waiting": self.waiting, "notCollected": self.not_collected.keys().collect::<Vec<_>>(),
            }));
        }
    }

    fn lines(&self) -> Vec<String> {
        let mut headline = format!("{}/{} succeeded, {} failed", self.succeeded.len(), self.total, self.failed.len());
        let mut groups = vec![("succeeded".to_owned(), self.succeeded.clone())];
        groups.extend(grouped(self.failed.iter().map(|(task, outcome)| (*task, outcome.to_string()))));
        let unfinished = [
            ("cancelled", &self.cancelled),
            ("never ran", &self.never_ran),
            ("running", &self.running),
            ("waiting", &self.waiting),
        ];
        for (label, tasks) in unfinished.into_iter().filter(|(_, tasks)| !tasks.is_empty()) {
            headline += &format!(", {} {label}", tasks.len());
            groups.push((label.into(), tasks.clone()));
        }
        groups.extend(grouped(self.not_collected.iter().map(|(task, why)| (*task, format!("not collected: {why}")))));
        // With one group, and nothing wrong, the headline says it all.
        groups.retain(|(label, tasks)| !tasks.is_empty() && (label != "succeeded" || tasks.len() < self.total));
        let line = |(label, tasks): (String, Vec<u32>)| {
            format!("  task{} {} {label}", if tasks.len() == 1 { "" } else { "s" }, ranges::format(&tasks))
        };
        [headline].into_iter().chain(groups.into_iter().map(line)).collect()
    }
}

fn grouped(tasks: impl Iterator<Item = (u32, String)>) -> BTreeMap<String, Vec<u32>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (task, label) in tasks {
        groups.entry(label).or_default().push(task);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exited(code: i32) -> Task {
        let mut task = Task::default();
        task.phase = Phase::Ended;
        task.outcome = Some(Outcome { succeeded: code == 0, exit_code: Some(code), reason: None });
        task
    }

    #[test]
    fn the_lowest_failed_task_gives_the_status() {
        let tasks = [exited(0), exited(9), exited(9), exited(7), Task::default()];
        let summary = |standing| Summary::new(&tasks, standing, BTreeMap::new());
        assert_eq!([Standing::Ended, Standing::Cancelled, Standing::UnderWay].map(|s| summary(s).status), [9, 130, 0]);
        let expected = [
            "1/5 succeeded, 3 failed, 1 never ran",
            "  task 0 succeeded",
            "  task 3 exited with status 7",
            "  tasks 1-2 exited with status 9",
            "  task 4 never ran",
        ];
        assert_eq!(summary(Standing::Cancelled).lines(), expected);
    }
}
