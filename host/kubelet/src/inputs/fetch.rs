//! Reads what a pod refers to, and goes on watching it for as long as the pod is active.

use std::sync::Weak;

use davit_lifecycle::{PodExt, volume_kind};
use k8s_openapi::api::core::v1::{Container, Pod, Volume};
use tokio::time::Instant;

use super::Inputs;
use crate::cluster::Cluster;
use crate::sources::{Kind, Listener, Subscription, Tokens};

pub(crate) struct PodSources {
    listener: Weak<dyn Listener>,
    subscriptions: Vec<Subscription>,
    tokens: Tokens,
}

impl PodSources {
    pub fn new(listener: Weak<dyn Listener>) -> Self {
        Self { listener, subscriptions: Vec::new(), tokens: Tokens::default() }
    }

    pub fn next_renewal(&self) -> Option<Instant> {
        self.tokens.next_renewal()
    }

    pub fn release(&mut self) {
        (self.subscriptions, self.tokens) = Default::default();
    }

    pub async fn fetch_volumes(&mut self, cluster: &Cluster, inputs: &mut Inputs<'_>) {
        let pod = inputs.pod;
        let volumes: Vec<_> =
            pod.pod_spec().volumes.iter().flatten().filter(|volume| inputs.keeps_volume(&volume.name)).collect();
        self.fetch(cluster, inputs, volumes.iter().flat_map(|volume| volume_references(volume)).collect()).await;
        for volume in volumes {
            let sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
            for wanted in sources.filter_map(|source| source.service_account_token.as_ref()).collect::<Vec<_>>() {
                let token = self.tokens.get(cluster, pod, wanted).await;
                inputs.fetched.tokens.insert((volume.name.clone(), wanted.path.clone()), token);
            }
        }
    }

    pub async fn fetch_env(
        &mut self,
        cluster: &Cluster,
        inputs: &mut Inputs<'_>,
        container: &Container,
    ) -> Result<(), String> {
        self.fetch(cluster, inputs, env_references(container)).await;
        let links = inputs.pod.pod_spec().enable_service_links != Some(false);
        inputs.fetched.service_variables = cluster.services.variables(inputs.pod.pod_namespace(), links).await?;
        Ok(())
    }

    pub async fn fetch_pull_secrets(&mut self, cluster: &Cluster, inputs: &mut Inputs<'_>) {
        let names = pull_secret_names(inputs.pod).map(|name| (Kind::Secret, name.to_owned()));
        self.fetch(cluster, inputs, names.collect()).await;
    }

    async fn fetch(&mut self, cluster: &Cluster, inputs: &mut Inputs<'_>, references: Vec<(Kind, String)>) {
        for (kind, name) in &references {
            if !self.subscriptions.iter().any(|held| held.is_for(*kind, name)) {
                let subscription =
                    cluster.objects.subscribe(*kind, inputs.pod.pod_namespace(), name, self.listener.clone());
                self.subscriptions.push(subscription);
            }
        }
        let subscriptions = &self.subscriptions;
        let reads = references.into_iter().map(|key| async move {
            let state = subscriptions.iter().find(|held| held.is_for(key.0, &key.1))?.get().await;
            Some((key, state))
        });
        inputs.fetched.objects.extend(futures::future::join_all(reads).await.into_iter().flatten());
    }
}

pub(super) fn pull_secret_names(pod: &Pod) -> impl Iterator<Item = &str> {
    pod.pod_spec()
        .image_pull_secrets
        .iter()
        .flatten()
        .map(|secret| secret.name.as_str())
        .filter(|name| !name.is_empty())
}

/// The Secret that a volume of a kind that the host does not read signs in with.
pub(super) fn storage_secret(source: &serde_json::Value) -> Option<&str> {
    ["/secretName", "/secretRef/name", "/nodePublishSecretRef/name", "/volumeAttributes/secretName"]
        .into_iter()
        .find_map(|pointer| source.pointer(pointer)?.as_str())
}

fn volume_references(volume: &Volume) -> Vec<(Kind, String)> {
    if let Some(map) = &volume.config_map {
        return vec![(Kind::ConfigMap, map.name.clone())];
    }
    let Some(projected) = &volume.projected else {
        // A Secret volume names its Secret in the same way.
        return storage_secret(&volume_kind(volume).1)
            .map(|name| (Kind::Secret, name.to_owned()))
            .into_iter()
            .collect();
    };
    let sources = projected.sources.iter().flatten();
    let maps = sources.clone().filter_map(|source| Some((Kind::ConfigMap, source.config_map.as_ref()?.name.clone())));
    maps.chain(sources.filter_map(|source| Some((Kind::Secret, source.secret.as_ref()?.name.clone())))).collect()
}

fn env_references(container: &Container) -> Vec<(Kind, String)> {
    let mut references = Vec::new();
    for source in container.env_from.iter().flatten() {
        references.extend(source.config_map_ref.as_ref().map(|map| (Kind::ConfigMap, map.name.clone())));
        references.extend(source.secret_ref.as_ref().map(|secret| (Kind::Secret, secret.name.clone())));
    }
    for source in container.env.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
        references.extend(source.config_map_key_ref.as_ref().map(|map| (Kind::ConfigMap, map.name.clone())));
        references.extend(source.secret_key_ref.as_ref().map(|secret| (Kind::Secret, secret.name.clone())));
    }
    references
}
