//! `davit submit`: runs a command on a node as a Job, and stays with it to the end.

mod follow;
mod job;
mod logs;
mod parcel;
mod target;
mod tasks;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use self::parcel::Parcel;
use self::target::Target;
use crate::cluster::Credentials;
use crate::signals;

/// The command did not run, or its status is unknown. As with `env` and `docker run`.
const NOT_RUN: u8 = 125;
const CANCELLED: u8 = 130;
const MOST_TASKS: i64 = 10_000;
const CLEAN_UP_PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The node to run on
    #[arg(long)]
    node: String,
    /// The image [default: the node's default image if it has one, or else ubuntu:latest]
    #[arg(long)]
    image: Option<String>,
    /// CPUs for each task, such as 0.5 or 2
    #[arg(long, value_parser = job::parse_cpu)]
    cpu: Option<u64>,
    /// Memory for each task, such as 512Mi or 1Gi
    #[arg(long, value_parser = job::parse_size)]
    memory: Option<u64>,
    /// Scratch disk for each task, such as 2Gi
    #[arg(long, value_parser = job::parse_size)]
    disk: Option<u64>,
    /// How many tasks to run; each finds its number in $JOB_COMPLETION_INDEX
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=MOST_TASKS))]
    count: u32,
    /// A shell script to run before the command; its variables and folder carry over
    #[arg(long, value_name = "FILE")]
    script: Option<PathBuf>,
    /// A file to put in each task's working folder; may be repeated
    #[arg(long = "file", value_name = "SOURCE[:DESTINATION]")]
    files: Vec<String>,
    /// Leave a failed Job and its pods in the cluster
    #[arg(long)]
    keep_failed: bool,
    /// The Job's namespace [default: the kubeconfig's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The cluster that has the node [default: $KUBECONFIG or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The command and its arguments, which no shell interprets
    #[arg(last = true, required = true)]
    command: Vec<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    Ok(status_of(submit(args).await).into())
}

fn status_of(outcome: Result<u8>) -> u8 {
    outcome.unwrap_or_else(|error| {
        say(format!("{error:#}"));
        NOT_RUN
    })
}

/// Standard output belongs to the tasks. A closed standard error must not stop the clean-up.
fn say(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "davit: {message}");
}

async fn submit(args: Args) -> Result<u8> {
    let parcel = Parcel::read(args.script.as_deref(), &args.files)?;
    let config = args.kubeconfig.clone().map_or(Credentials::Ambient, Credentials::Kubeconfig).read().await?;
    let client = Client::try_from(config.clone()).context("cannot use the kubeconfig's credentials")?;
    let target = Target::find(&client, &config, &args).await?;
    let submission = Submission::new(client, args.namespace.as_deref().unwrap_or(&config.default_namespace));

    // Caught from here on, but heeded only once the objects exist, so that none is made after the clean-up.
    let cancelled = signals::stopped();
    if let Err(error) = submission.create(&args, &target, parcel.as_ref()).await {
        let _ = submission.delete().await;
        return Err(error);
    }
    let status = tokio::select! {
        outcome = follow::until_done(&submission, args.count) => status_of(outcome),
        () = cancelled => {
            say("cancelling");
            submission.clean_up().await;
            return Ok(CANCELLED);
        }
    };
    if status != 0 && args.keep_failed {
        say(format!("kept the evidence; remove it with `{}`", submission.removal_command()));
        return Ok(status);
    }
    submission.clean_up().await;
    Ok(status)
}

/// One Job, and the Secret of the same name that holds its files.
struct Submission {
    client: Client,
    namespace: String,
    name: String,
}

impl Submission {
    fn new(client: Client, namespace: &str) -> Self {
        let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect();
        Self { client, namespace: namespace.into(), name: format!("submit-{suffix}") }
    }

    fn api<K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    fn pod_selector(&self) -> String {
        format!("batch.kubernetes.io/job-name={}", self.name)
    }

    fn removal_command(&self) -> String {
        format!("kubectl delete job --namespace {} {}", self.namespace, self.name)
    }

    async fn create(&self, args: &Args, target: &Target, parcel: Option<&Parcel>) -> Result<()> {
        let failed =
            |what: &str, error| anyhow::anyhow!("cannot {what} in namespace {}: {}", self.namespace, explain(&error));
        let (secrets, post) = (self.api::<Secret>(), PostParams::default());
        if let Some(parcel) = parcel {
            secrets
                .create(&post, &parcel.secret(&self.name))
                .await
                .map_err(|error| failed("store the files", error))?;
        }
        let job = job::manifest(&self.name, args, target, parcel)?;
        let job = self.api::<Job>().create(&post, &job).await.map_err(|error| failed("create the Job", error))?;
        if parcel.is_some() {
            let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job.uid()});
            let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
            secrets
                .patch(&self.name, &PatchParams::default(), &patch)
                .await
                .map_err(|error| failed("store the files", error))?;
        }
        say(format!("job {}/{} is submitted to node {}", self.namespace, self.name, args.node));
        Ok(())
    }

    async fn delete(&self) -> Result<(), kube::Error> {
        // The garbage collector would get to it, but not if the Job was never made, nor at once.
        let _ = self.api::<Secret>().delete(&self.name, &DeleteParams::default()).await;
        match self.api::<Job>().delete(&self.name, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// Waits for the pods to go, unless the user asks again to stop.
    async fn clean_up(&self) {
        let gone = async {
            self.delete().await?;
            let remaining = ListParams::default().labels(&self.pod_selector()).limit(1);
            while !self.api::<Pod>().list_metadata(&remaining).await?.items.is_empty() {
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
            Ok::<_, kube::Error>(())
        };
        let trouble = tokio::select! {
            outcome = gone => outcome.err().map(|error| explain(&error)),
            () = tokio::time::sleep(CLEAN_UP_PATIENCE) => Some("its pods are slow to go".into()),
            () = signals::stopped() => Some("interrupted".into()),
        };
        if let Some(trouble) = trouble {
            say(format!("the Job may not be gone yet ({trouble}); make sure with `{}`", self.removal_command()));
        }
    }
}

/// The API server's own words, where it spoke.
fn explain(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        other => other.to_string(),
    }
}
