//! Reads what a pod refers to, and goes on following it for as long as the pod is active.

use std::sync::Weak;

use davit_lifecycle::{AdmittedPod, PodExt, Reference, env_references, pull_secret_references, volume_references};
use futures::future::join_all;
use k8s_openapi::api::core::v1::Container;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::claims::PodClaims;
use super::pod_inputs::Inputs;
use crate::context::NodeContext;
use crate::sources::{Listener, Subscription, Tokens};

pub(crate) struct PodSources {
    pub claims: PodClaims,
    listener: Weak<dyn Listener>,
    followed: tokio::sync::Mutex<Followed>,
    /// When a token is next due. It has a lock of its own, because the other is held across requests.
    renew_at: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Followed {
    subscriptions: Vec<Subscription>,
    tokens: Tokens,
}

impl PodSources {
    pub fn new(listener: Weak<dyn Listener>) -> Self {
        Self { claims: PodClaims::default(), listener, followed: Default::default(), renew_at: Mutex::default() }
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        *self.renew_at.lock()
    }

    pub fn take_due_renewal(&self) -> bool {
        self.renew_at.lock().take_if(|at| *at <= Instant::now()).is_some()
    }

    /// Ends the watches of a pod that will start nothing more. If a call is using them, they end with the pod.
    pub fn release(&self) {
        self.claims.forget();
        if let Ok(mut followed) = self.followed.try_lock() {
            *followed = Followed::default();
        }
    }

    pub async fn fetch_volumes(&self, node: &NodeContext, inputs: &mut Inputs) {
        let references = inputs.kept_volumes().flat_map(volume_references).collect();
        self.fetch(node, inputs, references).await;

        let pod = inputs.pod.clone();
        let mut followed = self.followed.lock().await;
        for volume in pod.pod_spec().volumes.as_deref().unwrap_or_default() {
            let projected = volume.projected.as_ref().filter(|_| inputs.keeps_volume(&volume.name));
            for source in projected.and_then(|projected| projected.sources.as_deref()).unwrap_or_default() {
                let Some(wanted) = &source.service_account_token else { continue };
                let token = followed.tokens.get(&node.cluster.client, &node.writes, &pod, wanted).await;
                inputs.fetched.tokens.insert((volume.name.clone(), wanted.path.clone()), token);
            }
        }
        *self.renew_at.lock() = followed.tokens.next_renewal();
    }

    pub async fn fetch_env(&self, node: &NodeContext, inputs: &mut Inputs, spec: &Container) -> Result<(), String> {
        self.fetch(node, inputs, env_references(spec)).await;
        let links = inputs.pod.pod_spec().enable_service_links != Some(false);
        inputs.fetched.service_variables = node.cluster.services.variables(inputs.pod.pod_namespace(), links).await?;
        Ok(())
    }

    /// Begins to follow what the containers' env is made from, without waiting for it. Ephemeral containers are left
    /// out: they never restart, and the gate has yet to see them.
    pub async fn follow_env(&self, node: &NodeContext, pod: &AdmittedPod) {
        let spec = pod.pod_spec();
        let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
        let references: Vec<_> = containers.flat_map(env_references).collect();
        self.subscribe(node, pod, &mut *self.followed.lock().await, &references);
    }

    pub async fn fetch_pull_secrets(&self, node: &NodeContext, inputs: &mut Inputs) {
        let references = pull_secret_references(&inputs.pod);
        self.fetch(node, inputs, references).await;
        inputs.read_pull_secrets();
    }

    async fn fetch(&self, node: &NodeContext, inputs: &mut Inputs, mut references: Vec<Reference>) {
        references.sort();
        references.dedup();
        let mut followed = self.followed.lock().await;
        self.subscribe(node, &inputs.pod, &mut followed, &references);
        let subscriptions = &followed.subscriptions;
        let reads = references.into_iter().map(|reference| async move {
            let state = subscriptions.iter().find(|it| it.is_for(&reference))?.get().await;
            Some((reference, state))
        });
        inputs.fetched.objects.extend(join_all(reads).await.into_iter().flatten());
    }

    fn subscribe(&self, node: &NodeContext, pod: &AdmittedPod, followed: &mut Followed, references: &[Reference]) {
        for reference in references {
            if !followed.subscriptions.iter().any(|it| it.is_for(reference)) {
                followed.subscriptions.push(node.cluster.objects.subscribe(pod, reference, self.listener.clone()));
            }
        }
    }
}
