//! The life of a task.

use std::collections::{BTreeSet, HashMap};

use davit_azure::marks;
use davit_sdk::http::Request;
use davit_sdk::*;
use serde_json::Value;

use crate::account::{self, Account};
use crate::runs::Runs;
use crate::status::{BACK_IN_QUEUE, FIELDS, REQUEUED, Task};
use crate::task::{self, Handle};
use crate::{Batch, notes_cache};

impl Account {
    pub fn task_request(&self, method: &str, handle: &Handle) -> Request {
        self.request(method, &["jobs", &handle.job, "tasks", &handle.task])
    }

    /// The workload's task: at its handle, or else wherever Davit or virtual-kubelet would have put it.
    pub fn find(&self, id: &WorkloadId) -> Result<Option<(Handle, Task)>> {
        if let Some(handle) = Handle::of(id) {
            return self.read(id, &handle.job, &handle.task);
        }
        let legacy = task::legacy_id(id);
        for task in [&marks::name(id), &legacy] {
            if let Some(found) = self.read(id, &self.job, task)? {
                return Ok(Some(found));
            }
        }
        self.other_jobs()?.iter().find_map(|job| self.read(id, job, &legacy).transpose()).transpose()
    }

    fn read(&self, id: &WorkloadId, job: &str, task: &str) -> Result<Option<(Handle, Task)>> {
        let known = Handle::of(id);
        let fields = if known.is_some() { FIELDS.into() } else { format!("{FIELDS},environmentSettings") };
        let request = self.request("GET", &["jobs", job, "tasks", task]).query("$select", fields);
        let Some(response) = account::call_optional(&request)? else { return Ok(None) };
        let (task, whole): (Task, Value) = (response.json()?, response.json()?);
        Ok(runs(&task, id).then(|| (known.unwrap_or_else(|| Handle::from_task(job, &whole)), task)))
    }

    fn report(&self, id: &WorkloadId, handle: &Handle, task: &Task) -> Report {
        // The host tells of a requeue only if it sees the task in the queue.
        let is_new_run = handle.runs.is_some_and(|before| task.runs(handle).first_instance > before.first_instance);
        if is_new_run && (task.is_running() || task.is_completed()) {
            host::pod_event(&id.uid, true, REQUEUED, BACK_IN_QUEUE);
        }
        let has_notes = handle.task != task::legacy_id(id);
        task.report(handle, has_notes.then(|| notes_cache::fetch_if_needed(self, handle, task)).flatten().as_deref())
    }
}

fn runs(task: &Task, id: &WorkloadId) -> bool {
    task.display_name.as_deref().is_some_and(|name| task::names(name, id))
}

impl Workloads for Batch {
    fn create(workload: Workload) -> Result<Outcome> {
        let account = Account::load()?;
        // An adopted task that is still queued has another ID than the one that would be added.
        if workload.id.handle.is_some()
            && let Some((handle, task)) = account.find(&workload.id)?
        {
            return Ok(Outcome::done().with_report(account.report(&workload.id, &handle, &task)));
        }
        let body = task::translate(&workload, Settings::load().require("pause-image")?)?;
        let handle = Handle { runs: Some(Runs::default()), ..Handle::from_task(&account.job, &body) };
        account.ensure_job()?;
        let response = account.post(&["jobs", &account.job, "tasks"], &body)?;
        let task = if account::code(&response) == "TaskExists" {
            let taken = || Error::invalid(format!("task {} exists, and is not this pod's", handle.task));
            account.read(&workload.id, &handle.job, &handle.task)?.ok_or_else(taken)?.1
        } else {
            account::accepted(response)?;
            Task::default()
        };
        Ok(Outcome::done().with_handle(handle.text()).with_report(account.report(&workload.id, &handle, &task)))
    }

    fn observe(ids: Vec<WorkloadId>) -> Result<Vec<Result<Option<Report>>>> {
        let account = Account::load()?;
        let handles: Vec<_> = ids.iter().map(Handle::of).collect();
        let mut listed = HashMap::new();
        for job in handles.iter().flatten().map(|handle| &handle.job).collect::<BTreeSet<_>>() {
            let tasks: Vec<Task> = account.list(&["jobs", job, "tasks"], FIELDS)?;
            listed.extend(tasks.into_iter().map(|task| ((job, task.id.to_ascii_lowercase()), task)));
        }
        let observe = |(id, handle): (&WorkloadId, &Option<Handle>)| {
            let task = handle.as_ref().and_then(|handle| listed.get(&(&handle.job, handle.task.to_ascii_lowercase())));
            match handle.as_ref().zip(task.filter(|task| runs(task, id))) {
                Some((handle, task)) => Ok(Some(account.report(id, handle, task))),
                // Pages can shift under a list, so only a direct read shows that a task is gone.
                None => Ok(account.find(id)?.map(|(handle, task)| account.report(id, &handle, &task))),
            }
        };
        Ok(ids.iter().zip(&handles).map(observe).collect())
    }

    fn list() -> Result<Vec<WorkloadId>> {
        let account = Account::load()?;
        let tasks: Vec<Task> = account.list(&["jobs", &account.job, "tasks"], "id,displayName")?;
        Ok(tasks.iter().filter_map(|task| task::own_workload(task.display_name.as_deref()?)).collect())
    }

    fn stop(id: WorkloadId, _grace_seconds: u32) -> Result<Outcome> {
        let account = Account::load()?;
        let Some((handle, _)) = account.find(&id)?.filter(|(_, task)| !task.is_completed()) else {
            return Ok(Outcome::done());
        };
        let response = account.task_request("POST", &handle).path("/terminate").send()?;
        if response.status != 404 && account::code(&response) != "TaskCompleted" {
            account::accepted(response)?;
        }
        Ok(Outcome::again(1_000))
    }

    fn delete(id: WorkloadId) -> Result<Outcome> {
        let account = Account::load()?;
        if let Some((handle, _)) = account.find(&id)? {
            account::call_optional(&account.task_request("DELETE", &handle))?;
        }
        Ok(Outcome::done())
    }
}
