//! `davit submit`: runs a command on a node as a Job, and stays with it to the end.
//!
//! [`run`] takes a [`Request`]. It reads the script and files (`JobFiles`), checks that the request fits the node
//! (`TargetNode`), creates the Job and its Secret (`Submission`), follows the pods and their logs, and cleans up.

mod bookmark;
mod follow;
mod job;
mod job_files;
mod logs;
mod messages;
mod request;
mod submission;
mod target;
mod tasks;

use anyhow::Result;
use davit_config::cluster::Credentials;

use crate::job_files::JobFiles;
use crate::messages::say;
pub use crate::request::Request;
use crate::submission::Submission;
use crate::target::TargetNode;
use crate::tasks::NOT_RUN;

const CANCELLED: u8 = 130;

/// Returns the exit status. `interrupted` gives a future that resolves when the user next asks to stop.
pub async fn run<F: Future<Output = ()>>(request: Request, interrupted: impl Fn() -> F) -> u8 {
    status_of(submit(request, interrupted).await)
}

fn status_of(outcome: Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        say(format!("{error:#}"));
        NOT_RUN
    })
}

async fn submit<F: Future<Output = ()>>(request: Request, interrupted: impl Fn() -> F) -> Result<u8> {
    let files = JobFiles::read(request.script.as_deref(), &request.files)?;
    let client = request.kubeconfig.clone().map_or(Credentials::Ambient, Credentials::Kubeconfig).sign_in().await?;
    let target = TargetNode::find(&client, &request).await?;
    let namespace = request.namespace.as_deref().unwrap_or(client.kube().default_namespace());
    let submission = Submission::new(client.kube().clone(), namespace);

    // Caught from here on, but heeded only once the objects exist, so that none is made after the clean-up.
    let cancelled = interrupted();
    if let Err(error) = submission.create(&request, &target, files.as_ref()).await {
        let _ = submission.delete().await;
        return Err(error);
    }
    let status = tokio::select! {
        outcome = follow::until_done(&submission, request.count) => status_of(outcome),
        () = cancelled => {
            say("cancelling");
            submission.clean_up(interrupted()).await;
            return Ok(CANCELLED);
        }
    };
    if status != 0 && request.keep_failed {
        say(format!("kept the evidence; remove it with `{}`", submission.removal_command()));
        return Ok(status);
    }
    submission.clean_up(interrupted()).await;
    Ok(status)
}
