//! The objects that a submission makes in the cluster, and their removal.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::json;

use crate::job;
use crate::job_files::JobFiles;
use crate::messages::{explain, say};
use crate::request::Request;
use crate::target::TargetNode;

const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(60);

/// One Job, and the Secret of the same name that holds its files.
pub struct Submission {
    client: Client,
    namespace: String,
    pub name: String,
}

impl Submission {
    pub fn new(client: Client, namespace: &str) -> Self {
        let suffix: String = std::iter::repeat_with(|| fastrand::digit(36)).take(8).collect();
        Self { client, namespace: namespace.into(), name: format!("submit-{suffix}") }
    }

    pub fn api<K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), &self.namespace)
    }

    pub fn pod_selector(&self) -> String {
        format!("batch.kubernetes.io/job-name={}", self.name)
    }

    pub fn removal_command(&self) -> String {
        format!("kubectl delete job --namespace {} {}", self.namespace, self.name)
    }

    pub async fn create(&self, request: &Request, target: &TargetNode, files: Option<&JobFiles>) -> Result<()> {
        let failed =
            |what: &str, error| anyhow::anyhow!("cannot {what} in namespace {}: {}", self.namespace, explain(&error));
        let (secrets, post) = (self.api::<Secret>(), PostParams::default());
        if let Some(files) = files {
            secrets.create(&post, &files.secret(&self.name)).await.map_err(|error| failed("store the files", error))?;
        }
        let job = job::manifest(&self.name, request, target, files)?;
        let job = self.api::<Job>().create(&post, &job).await.map_err(|error| failed("create the Job", error))?;
        if files.is_some() {
            let owner = json!({"apiVersion": "batch/v1", "kind": "Job", "name": self.name, "uid": job.uid()});
            let patch = Patch::Merge(json!({"metadata": {"ownerReferences": [owner]}}));
            secrets
                .patch(&self.name, &PatchParams::default(), &patch)
                .await
                .map_err(|error| failed("store the files", error))?;
        }
        say(format!("job {}/{} is submitted to node {}", self.namespace, self.name, request.node));
        Ok(())
    }

    pub async fn delete(&self) -> Result<(), kube::Error> {
        // The garbage collector would get to it, but not if the Job was never made, nor at once.
        let _ = self.api::<Secret>().delete(&self.name, &DeleteParams::default()).await;
        match self.api::<Job>().delete(&self.name, &DeleteParams::background()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            Err(error) => Err(error),
            Ok(_) => Ok(()),
        }
    }

    /// Waits for the pods to go, unless the user asks again to stop.
    pub async fn clean_up(&self, interrupted: impl Future<Output = ()>) {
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
            () = tokio::time::sleep(CLEAN_UP_TIMEOUT) => Some("its pods are slow to go".into()),
            () = interrupted => Some("interrupted".into()),
        };
        if let Some(trouble) = trouble {
            say(format!("the Job may not be gone yet ({trouble}); make sure with `{}`", self.removal_command()));
        }
    }
}
