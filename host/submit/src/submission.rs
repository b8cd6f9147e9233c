//! The objects that a run has in the cluster: their making, stopping and removal.

use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::job::Plan;
use crate::messages::explain;
use crate::request::Request;
use crate::round::{CANCELLED_ANNOTATION, RUN_LABEL, Round, random_word};

const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);
/// The garbage collector removes some twenty pods a second. Past this many, only unfinished ones are awaited.
const MOST_PODS_TO_AWAIT: usize = 100;

pub struct Submission {
    client: Client,
    pub namespace: String,
    pub name: String,
    is_named: bool,
}

impl Submission {
    pub fn new(client: &davit_kubeconfig::Client, request: &Request) -> Self {
        let client = client.kube().clone();
        let namespace = request.namespace.as_deref().unwrap_or(client.default_namespace()).into();
        let name = request.name.clone().unwrap_or_else(|| format!("submit-{}", random_word()));
        Self { client, namespace, name, is_named: request.name.is_some() }
    }

    pub fn api<K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    /// How the user gets back to this run.
    pub fn command(&self) -> String {
        format!("davit submit --namespace {} --name {}", self.namespace, self.name)
    }

    pub fn removal_command(&self) -> String {
        format!("kubectl delete job --namespace {} --selector {RUN_LABEL}={}", self.namespace, self.name)
    }

    fn members(&self) -> ListParams {
        ListParams::default().labels(&format!("{RUN_LABEL}={}", self.name))
    }

    fn cannot(&self, what: &str, error: &kube::Error) -> anyhow::Error {
        anyhow!("cannot {what} in namespace {}: {}", self.namespace, explain(error))
    }

    pub async fn jobs(&self) -> Result<Vec<Job>, kube::Error> {
        Ok(self.api::<Job>().list(&self.members()).await?.items)
    }

    /// In order. Without one of its Jobs, a run would repeat tasks that have succeeded, so that is an error.
    pub fn rounds(&self, jobs: Vec<Job>) -> Result<Vec<Round>> {
        let mut rounds = jobs.into_iter().map(Round::of).collect::<Result<Vec<_>>>()?;
        rounds.sort_by_key(|round| round.record.number);
        ensure!(
            rounds.iter().enumerate().all(|(number, round)| round.record.number == number),
            "a Job of run {} was deleted; choose another --name, or remove the rest with `{}`",
            self.name,
            self.removal_command()
        );
        Ok(rounds)
    }

    /// Leaves nothing behind if it fails.
    pub async fn create(&self, plan: Plan) -> Result<Round> {
        let mut owns_job = !self.is_named;
        let outcome = self.try_create(&plan, &mut owns_job).await;
        if outcome.is_err() {
            let secrets: Vec<_> = plan.secrets.iter().map(ResourceExt::name_any).collect();
            let _ = self.delete(owns_job.then(|| plan.job.name_any()).as_deref(), &secrets).await;
        }
        outcome
    }

    async fn try_create(&self, plan: &Plan, owns_job: &mut bool) -> Result<Round> {
        let (secrets, post) = (self.api::<Secret>(), PostParams::default());
        let not_stored = |error| self.cannot("store the files", &error);
        for secret in &plan.secrets {
            secrets.create(&post, secret).await.map_err(not_stored)?;
        }
        let job = self.api::<Job>().create(&post, &plan.job).await;
        let job = job.map_err(|error| self.cannot("create the Job", &error))?;
        *owns_job = true;
        let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": job.name_any(), "uid": job.uid()});
        let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
        for secret in &plan.secrets {
            secrets.patch(&secret.name_any(), &PatchParams::default(), &patch).await.map_err(not_stored)?;
        }
        Round::of(job)
    }

    /// Suspending a Job deletes its unfinished pods, and keeps the others. Returns the round once they have gone.
    pub async fn stop(&self, round: &Round) -> Result<Round> {
        let (jobs, failed) = (self.api::<Job>(), |error| self.cannot("stop the Job", &error));
        let patch = json!({"metadata": {"annotations": {CANCELLED_ANNOTATION: "true"}}, "spec": {"suspend": true}});
        jobs.patch(&round.job, &PatchParams::default(), &Patch::Merge(patch)).await.map_err(failed)?;
        let deadline = tokio::time::Instant::now() + CLEAN_UP_TIMEOUT;
        while tokio::time::Instant::now() < deadline {
            let round = Round::of(jobs.get(&round.job).await.map_err(failed)?)?;
            if round.is_over {
                return Ok(round);
            }
            tokio::time::sleep(POLL).await;
        }
        bail!("the Job is told to stop, but its pods are slow to go; see that its node is ready")
    }

    async fn delete(&self, job: Option<&str>, secrets: &[String]) -> Result<(), kube::Error> {
        // The garbage collector would get to them, but not if the Job was never made, nor at once.
        for secret in secrets {
            let _ = self.api::<Secret>().delete(secret, &DeleteParams::default()).await;
        }
        let Some(job) = job else { return Ok(()) };
        match self.api::<Job>().delete(job, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Ok(()),
        }
    }

    /// Waits for the pods to go, unless the user asks again to stop.
    pub async fn clean_up(&self, rounds: &[Round], interrupted: impl Future<Output = ()>) -> Result<()> {
        let gone = async {
            for round in rounds.iter().rev() {
                self.delete(Some(&round.job), &round.record.secrets).await?;
            }
            let mut remaining = self.members().limit(1);
            if rounds.iter().any(|round| round.tasks.len() > MOST_PODS_TO_AWAIT) {
                remaining = remaining.fields("status.phase!=Succeeded,status.phase!=Failed");
            }
            while !self.api::<Pod>().list_metadata(&remaining).await?.items.is_empty() {
                tokio::time::sleep(POLL).await;
            }
            Ok::<_, kube::Error>(())
        };
        let trouble = tokio::select! {
            outcome = gone => outcome.err().map(|error| explain(&error)),
            () = tokio::time::sleep(CLEAN_UP_TIMEOUT) => Some("its pods are slow to go".into()),
            () = interrupted => Some("interrupted".into()),
        };
        match trouble {
            Some(trouble) => {
                bail!("the Job may not be gone yet ({trouble}); make sure with `{}`", self.removal_command())
            }
            None => Ok(()),
        }
    }
}
