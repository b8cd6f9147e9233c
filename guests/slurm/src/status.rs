//! What the runner saw of a job, as a report.

use davit_sdk::*;
use davit_slurm_protocol::login::{Job, Observation};
use davit_slurm_protocol::status::{self, ContainerStatus, Ending, Status};

/// `recheck_ms` is how soon the runner can know more of the queue.
pub fn report(observation: &Observation, recheck_ms: u32) -> Report {
    let (job, none) = (&observation.job, Status::default());
    let status = observation.status.as_ref().unwrap_or(&none);
    let with = |state, container: &dyn Fn(&ContainerStatus) -> ContainerReport| Report {
        containers: status.containers.iter().map(container).collect(),
        ips: status.ips.clone(),
        handle: Some(job.id.clone()).filter(|id| !id.is_empty()),
        ..Report::new(state)
    };
    let as_it_is = |it: &ContainerStatus| container(status, it);
    let explained = |report, reason: &str, message: String| Report { reason: reason.into(), message, ..report };

    match &status.ending {
        Some(Ending::Orderly) if status.finished => with(WorkloadState::Stopped, &as_it_is),
        Some(Ending::Failed { reason, message }) if status.finished && reason == "Requeued" => {
            with(WorkloadState::Stopped, &as_it_is).disrupted(reason, message)
        }
        Some(Ending::Failed { reason, message }) if status.finished => {
            explained(with(WorkloadState::Stopped, &as_it_is), reason, message.clone())
        }
        _ if job.has_ended() => {
            cut_short(observation, with(WorkloadState::Stopped, &|it| container(status, &killed(it, job))))
        }
        _ if job.is_queued() && observation.status.is_some() => {
            let report = with(WorkloadState::Pending, &|it| requeued(status, &killed(it, job)));
            report.disrupted("Requeued", format!("Slurm interrupted the job and requeued it. {}", waiting(job)))
        }
        _ if job.is_queued() => explained(with(WorkloadState::Pending, &as_it_is), "Queued", waiting(job)),
        // The host would settle the pod's phase from its exit codes, before the cause is known.
        Some(Ending::Signalled | Ending::Failed { .. }) => Report {
            recheck_ms: Some(recheck_ms),
            ..with(WorkloadState::Active, &|it| container(status, &without_its_end(it)))
        },
        Some(Ending::Orderly) | None => Report {
            recheck_ms: (job.state == "COMPLETING").then_some(recheck_ms),
            ..with(if status.ips.is_empty() { WorkloadState::Pending } else { WorkloadState::Active }, &as_it_is)
        },
    }
}

fn waiting(job: &Job) -> String {
    let reason = Some(&job.reason).filter(|reason| !["", "None"].contains(&reason.as_str()));
    let start = job.expected_start.map(|seconds| time::format(seconds.saturating_mul(time::SECOND)));
    let details = [reason.map(|reason| format!(": {reason}")), start.map(|start| format!(". It may start at {start}"))];
    format!("Slurm job {} is queued{}", job.id, details.into_iter().flatten().collect::<String>())
}

/// Gives the cause for which a job ended before its pod did.
fn cut_short(observation: &Observation, report: Report) -> Report {
    let job = &observation.job;
    let say = |what: &str| format!("Slurm job {} {what}", job.id);
    let (reason, what) = match job.state.as_str() {
        _ if observation.stop_ordered => return report,
        "PREEMPTED" => return report.disrupted("Preempted", say("was preempted")),
        "NODE_FAIL" | "BOOT_FAIL" => return report.disrupted("NodeFailure", say("lost its compute node")),
        "TIMEOUT" if observation.has_deadline => ("DeadlineExceeded", "ran for longer than the pod's deadline".into()),
        "TIMEOUT" | "DEADLINE" => ("TimeLimit", "reached its time limit".into()),
        "OUT_OF_MEMORY" => ("OOMKilled", "ran out of memory".into()),
        "CANCELLED" => ("Cancelled", "was cancelled on the site".into()),
        _ if observation.status.is_some() => ("JobLost", "ended without its result, and Slurm gives no cause".into()),
        _ if job.reason.is_empty() => {
            ("JobFailed", "ended before its pod began. Check the quota, and that compute nodes see `work-dir`".into())
        }
        _ => ("JobFailed", format!("ended before its pod began: {}", job.reason)),
    };
    Report { reason: reason.into(), message: say(&what), ..report }
}

/// A container that still ran when its job last wrote has been killed since.
fn killed(container: &ContainerStatus, job: &Job) -> ContainerStatus {
    let reason = if job.state == "OUT_OF_MEMORY" { "OOMKilled" } else { "" }.to_owned();
    let end = |started| status::Termination { exit_code: 137, reason, started: Some(started), ..Default::default() };
    let ended = container.running.map(end).or(container.ended.clone());
    ContainerStatus { running: None, ended, ready: false, started: false, ..container.clone() }
}

fn without_its_end(container: &ContainerStatus) -> ContainerStatus {
    match container.ended.as_ref().filter(|_| container.waiting.is_none() && !container.is_settled) {
        Some(ended) => ContainerStatus { running: ended.started.or(ended.finished), ended: None, ..container.clone() },
        None => ContainerStatus { ready: false, ..container.clone() },
    }
}

fn requeued(status: &Status, it: &ContainerStatus) -> ContainerReport {
    let waiting = (!it.succeeded()).then(Default::default);
    container(status, &ContainerStatus { waiting, ..it.clone() })
}

fn container(status: &Status, it: &ContainerStatus) -> ContainerReport {
    let (state, previous) = match (it.running, &it.waiting, &it.ended) {
        (Some(since), ..) => (ContainerState::Running(Some(since)), &it.previous),
        (None, Some((reason, message)), ended) => (ContainerState::waiting(reason, message), ended),
        (None, None, Some(ended)) => (ContainerState::Terminated(termination(ended)), &it.previous),
        (None, None, None) => (ContainerState::waiting("", ""), &None),
    };
    let id = format!("apptainer://{}.{}.{}", status.job_id, it.name, it.instance);
    ContainerReport {
        instance: it.instance,
        id: if it.has_run() { id } else { String::new() },
        image: it.image.clone(),
        image_id: it.image_id.clone(),
        previous: previous.as_ref().map(termination),
        started: it.started,
        ready: it.ready,
        ..ContainerReport::new(&it.name, state)
    }
}

fn termination(ended: &status::Termination) -> Termination {
    let status::Termination { exit_code, reason, message, started, finished } = ended.clone();
    Termination { exit_code, reason, message, started, finished }
}

#[cfg(test)]
mod tests {
    use davit_slurm_protocol::login::FORGOTTEN;

    use super::*;

    fn seen(state: &str, ending: Option<Ending>, exit_code: Option<i32>) -> Observation {
        let ended =
            exit_code.map(|exit_code| status::Termination { exit_code, started: Some(1), ..Default::default() });
        let container =
            ContainerStatus { name: "main".into(), running: ended.is_none().then_some(1), ended, ..Default::default() };
        let status = Status {
            containers: vec![container],
            ips: strings(["192.0.2.1"]),
            finished: exit_code.is_some(),
            ending,
            ..Status::default()
        };
        Observation {
            job: Job { id: "7".into(), state: state.into(), ..Job::default() },
            status: Some(status),
            ..Observation::default()
        }
    }

    fn summary(observation: &Observation) -> String {
        let report = report(observation, 1);
        let container = report.containers.iter().map(|container| match &container.state {
            ContainerState::Waiting(_) => "waiting".into(),
            ContainerState::Running(_) => "running".into(),
            ContainerState::Terminated(ended) => format!("{}{}", ended.exit_code, ended.reason),
        });
        format!("{:?} {} {}", report.state, report.reason, container.collect::<String>()).replace("WorkloadState::", "")
    }

    #[test]
    fn each_way_for_a_job_to_end_has_its_status() {
        let (orderly, signalled) = (|| Some(Ending::Orderly), || Some(Ending::Signalled));
        for (observation, expected) in [
            (seen(FORGOTTEN, orderly(), Some(3)), "Stopped  3"),
            (seen("CANCELLED", orderly(), Some(0)), "Stopped  0"),
            (seen("COMPLETING", signalled(), Some(0)), "Active  running"),
            (seen("PREEMPTED", signalled(), Some(0)), "Stopped Disrupted/Preempted 0"),
            (seen("NODE_FAIL", None, None), "Stopped Disrupted/NodeFailure 137"),
            (seen("TIMEOUT", signalled(), Some(143)), "Stopped TimeLimit 143"),
            (Observation { has_deadline: true, ..seen("TIMEOUT", None, None) }, "Stopped DeadlineExceeded 137"),
            (seen("OUT_OF_MEMORY", None, None), "Stopped OOMKilled 137OOMKilled"),
            (seen("CANCELLED", signalled(), Some(143)), "Stopped Cancelled 143"),
            (Observation { stop_ordered: true, ..seen("CANCELLED", None, None) }, "Stopped  137"),
            (seen(FORGOTTEN, None, None), "Stopped JobLost 137"),
            (Observation { status: None, ..seen("FAILED", None, None) }, "Stopped JobFailed "),
            (seen("PENDING", signalled(), Some(143)), "Pending Disrupted/Requeued waiting"),
            (seen("A_NEW_STATE", None, None), "Active  running"),
        ] {
            assert_eq!(summary(&observation), expected);
        }
    }

    #[test]
    fn a_waiting_pod_shows_its_job_its_reason_and_its_start() {
        let job = Job { id: "7".into(), state: "PENDING".into(), reason: "Priority".into(), expected_start: Some(60) };
        let report = report(&Observation { job, ..Observation::default() }, 1);
        assert_eq!(report.message, "Slurm job 7 is queued: Priority. It may start at 1970-01-01T00:01:00Z");
    }
}
