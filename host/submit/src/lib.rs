//! `davit submit`: runs commands on a node as an indexed Job, and brings their results back.
//!
//! A *run* is a numbered list of *tasks*. Each *round* of it is one Job, for the tasks that had not yet succeeded, and
//! each *attempt* at a task is one pod. The Jobs are the only record, so any machine can take a run up by its name.
//!
//! [`run`] takes a [`Request`]. It reads what is to run (`Work`), catches up with the earlier rounds (`Follower`),
//! checks that the request fits the node (`TargetNode`), creates a Job and its Secrets (`Submission`), follows the pods,
//! stores their results (`Collector`), and ends with a `Summary`.

mod archive;
mod attempt;
mod bookmark;
mod collect;
mod commands;
mod follow;
mod job;
mod job_files;
mod launcher;
mod logs;
mod messages;
mod parcel;
mod ranges;
mod request;
mod results;
mod round;
mod slim_pod;
mod submission;
mod summary;
mod target;
mod tasks;
mod work;

use std::pin::pin;

use anyhow::{Result, ensure};
use davit_config::cluster::Credentials;
use serde_json::json;

use crate::attempt::NOT_RUN;
use crate::follow::Follower;
use crate::messages::{emit, say};
pub use crate::request::Request;
use crate::results::Results;
use crate::round::{Round, random_word};
use crate::submission::Submission;
use crate::summary::{CANCELLED, Standing};
use crate::target::TargetNode;
use crate::work::Work;

const WRONG_FLAGS: u8 = 2;

/// Returns the exit status. `interrupted` gives a future that resolves when the user next asks to stop.
pub async fn run<F: Future<Output = ()>>(request: Request, interrupted: impl Fn() -> F) -> u8 {
    let outcome = match request.check() {
        Ok(()) => submit(&request, interrupted).await.map_err(|error| (error, NOT_RUN)),
        Err(error) => Err((error, WRONG_FLAGS)),
    };
    outcome.unwrap_or_else(|(error, status)| {
        report(&request, &error);
        status
    })
}

fn report(request: &Request, error: &anyhow::Error) {
    say(format!("{error:#}"));
    if request.json {
        emit(&json!({"event": "error", "message": format!("{error:#}")}));
    }
}

async fn submit<F: Future<Output = ()>>(request: &Request, interrupted: impl Fn() -> F) -> Result<u8> {
    let work = Work::read(request)?;
    let client = request.kubeconfig.clone().map_or(Credentials::Ambient, Credentials::Kubeconfig).sign_in().await?;
    let submission = Submission::new(&client, request);
    let jobs = if request.name.is_some() { client.ask(submission.jobs()).await? } else { Vec::new() };
    let rounds = submission.rounds(jobs)?;
    let count = task_count(&submission, work.as_ref(), &rounds)?;
    if request.delete {
        submission.clean_up(&rounds, interrupted()).await?;
        say(format!("run {} is deleted", submission.name));
        return Ok(0);
    }
    let id = rounds.first().map_or_else(random_word, |round| round.record.id.clone());
    let results = request.results.as_deref().map(|folder| Results::open(folder, &id)).transpose()?;
    let mut follower = Follower::new(&submission, request, work.as_ref(), count, rounds, results);
    follower.catch_up().await?;

    let mut next = None;
    if let Some(work) = &work {
        if follower.is_under_way() {
            say(format!("run {} is still under way, and keeps the flags that it was started with", submission.name));
        } else {
            // A task whose files turn out to be lost has not succeeded.
            follower.finish().await;
            let tasks = follower.still_to_run();
            if !tasks.is_empty() {
                let target = TargetNode::find(&client, request).await?;
                next = Some(job::plan(&submission.name, follower.rounds().len(), id, request, work, &tasks, &target)?);
            }
        }
    }

    // Caught from here on, but heeded only once the objects exist, so that none is made after the clean-up.
    let mut cancelled = pin!(interrupted());
    if let Some(plan) = next {
        follower.begin(submission.create(plan).await?);
    }
    let watched = async {
        if !request.detach && !request.cancel {
            follower.until_over().await?;
        }
        if !request.cancel {
            follower.finish().await;
        }
        anyhow::Ok(())
    };
    let broken_off = tokio::select! {
        outcome = watched => outcome.err().map(|error| {
            report(request, &error);
            NOT_RUN
        }),
        () = &mut cancelled => Some(CANCELLED),
    };
    // Someone who only looks at a run must be able to leave without ending it.
    let must_stop = request.cancel || (broken_off.is_some() && work.is_some());
    conclude(&submission, request, follower, broken_off, must_stop, interrupted).await
}

/// Also makes sure that a name which is in use stands for the same commands.
fn task_count(submission: &Submission, work: Option<&Work>, rounds: &[Round]) -> Result<u32> {
    let Submission { name, namespace, .. } = submission;
    match (work, rounds.first()) {
        (None, None) => anyhow::bail!("namespace {namespace} has no run named {name}; give a command to start one"),
        (None, Some(first)) => Ok(first.record.count),
        (Some(work), first) => {
            ensure!(
                first.is_none_or(|first| first.record.digest == work.digest && first.record.count == work.count),
                "run {name} has other commands; choose another --name, or remove it with `{} --delete`",
                submission.command()
            );
            Ok(work.count)
        }
    }
}

/// Stops what must stop, gives the summary, and removes the run unless there is a reason to keep it.
async fn conclude<F: Future<Output = ()>>(
    submission: &Submission,
    request: &Request,
    mut follower: Follower<'_>,
    broken_off: Option<u8>,
    must_stop: bool,
    interrupted: impl Fn() -> F,
) -> Result<u8> {
    let is_named = request.name.is_some();
    let mut is_evidence = request.keep_failed && (follower.any_failed() || broken_off == Some(NOT_RUN));
    let mut status = broken_off;
    if must_stop {
        if broken_off != Some(NOT_RUN) {
            say("cancelling");
        }
        // A Job that is about to be deleted needs no other stopping, and pods that cannot start are evidence too.
        let suspend = is_named || if is_evidence { broken_off == Some(CANCELLED) } else { request.results.is_some() };
        let stopped = follower.stop(suspend);
        tokio::select! {
            outcome = stopped => if let Err(error) = outcome {
                report(request, &error);
                status = status.or(Some(NOT_RUN));
                // A Job that cannot be suspended, as without the right to patch it, would run on if it were kept.
                is_evidence = false;
            },
            () = interrupted() => status = status.or(Some(CANCELLED)),
        }
        status = status.or(Some(0));
    }
    let standing = match follower.rounds().last() {
        _ if must_stop => Standing::Cancelled,
        _ if follower.is_under_way() => Standing::UnderWay,
        Some(last) if last.is_cancelled => Standing::Cancelled,
        _ => Standing::Ended,
    };
    let summary = follower.summary(standing);
    let status = status.unwrap_or(summary.status);
    summary.show(&submission.name, status, request.json);

    let command = submission.command();
    let awaits_collection = request.results.is_none() && follower.rounds().iter().any(|round| round.record.has_outputs);
    if !summary.not_collected.is_empty() || awaits_collection {
        say(format!("results are waiting in the cluster; collect them with `{command} --results DIR`"));
    } else if standing == Standing::UnderWay {
        say(format!("the run goes on; follow it with `{command}`, and add --cancel to stop it"));
    } else if is_named {
        say(format!("the run's record stays in the cluster; remove it with `{command} --delete`"));
    } else if is_evidence && status != 0 {
        say(format!("kept the evidence; remove it with `{}`", submission.removal_command()));
    } else if let Err(error) = submission.clean_up(follower.rounds(), interrupted()).await {
        say(format!("{error:#}"));
    }
    Ok(status)
}
