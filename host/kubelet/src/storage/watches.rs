//! Keeps the index up to date. Until a StorageClass names Davit, the two watches that are open carry nothing.

use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::provisioning::{Claim, Classes, PROVISIONER, Provisioned, SELECTOR};
use futures::StreamExt;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::PostParams;
use kube::runtime::watcher::{Config, Event};
use kube::{Api, Client, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::index::Index;
use crate::requests::{describe, status_code, with_timeout};
use crate::watching;

/// By group and resource.
const WATCHED: [(&str, &str); 3] =
    [("", "persistentvolumes"), ("", "persistentvolumeclaims"), ("storage.k8s.io", "storageclasses")];
const ASK_AGAIN_AFTER_NO: Duration = Duration::from_secs(300);
const ASK_AGAIN_AFTER_FAILURE: Duration = Duration::from_secs(5);

pub(super) async fn run(client: Client, index: Arc<Mutex<Index>>) {
    until_allowed(&client).await;
    let (sender, classes) = watch::channel(None);
    let (set, replace) = (Index::set_volume, Index::replace_volumes);
    let volumes = follow::<PersistentVolume, _>(&client, SELECTOR, &index, Provisioned::of, set, replace);
    Box::pin(async { tokio::join!(follow_classes(&client, sender), follow_claims(&client, classes, &index), volumes) })
        .await;
}

/// A node's own identity lacks these rights, as does an installation from before volumes. Asking, unlike trying, leaves
/// no refusals in the cluster's audit log.
async fn until_allowed(client: &Client) {
    for (group, resource) in WATCHED {
        let attributes = ResourceAttributes {
            verb: Some("watch".into()),
            group: Some(group.into()),
            resource: Some(resource.into()),
            ..ResourceAttributes::default()
        };
        let spec = SelfSubjectAccessReviewSpec { resource_attributes: Some(attributes), ..Default::default() };
        let review = SelfSubjectAccessReview { spec, ..Default::default() };
        let (reviews, params) = (Api::all(client.clone()), PostParams::default());
        loop {
            let (why, pause) = match Box::pin(with_timeout(reviews.create(&params, &review))).await {
                Ok(answer) if answer.status.as_ref().is_some_and(|status| status.allowed) => break,
                Ok(_) => (format!("this user may not watch {resource}"), ASK_AGAIN_AFTER_NO),
                Err(error) if status_code(&error) == Some(403) => (describe(&error), ASK_AGAIN_AFTER_NO),
                Err(error) => (describe(&error), ASK_AGAIN_AFTER_FAILURE),
            };
            tracing::debug!("making no volumes: {why}");
            tokio::time::sleep(pause).await;
        }
    }
}

async fn follow_classes(client: &Client, sender: watch::Sender<Option<Classes>>) {
    let mut events = watching::watch(Api::<StorageClass>::all(client.clone()), "");
    let (mut classes, mut is_listing) = (Classes::new(), true);
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => (classes, is_listing) = (Classes::new(), true),
            Ok(Event::InitDone) => is_listing = false,
            Ok(Event::InitApply(class) | Event::Apply(class)) if class.provisioner == PROVISIONER => {
                classes.insert(class.name_any(), class);
            }
            Ok(Event::InitApply(class) | Event::Apply(class) | Event::Delete(class)) => {
                classes.remove(&class.name_any());
            }
            Err(error) => tracing::debug!("watching StorageClasses: {error}"),
        }
        if !is_listing && sender.borrow().as_ref() != Some(&classes) {
            sender.send_replace(Some(classes.clone()));
        }
    }
}

/// Only claims of Davit's classes are kept, so a change to the classes lists them again.
async fn follow_claims(client: &Client, mut changes: watch::Receiver<Option<Classes>>, index: &Mutex<Index>) {
    while changes.changed().await.is_ok() {
        let classes = changes.borrow_and_update().clone().unwrap_or_default();
        if classes.is_empty() {
            index.lock().replace_claims(Vec::new(), false);
            continue;
        }
        let read = |claim: &PersistentVolumeClaim| Claim::waiting(claim, &classes);
        let replace = |index: &mut Index, claims| index.replace_claims(claims, true);
        let mut next_change = changes.clone();
        tokio::select! {
            () = follow(client, "", index, read, Index::set_claim, replace) => {}
            _ = next_change.changed() => {}
        }
    }
}

/// Keeps what `read` makes of each object that has the labels.
async fn follow<K, T>(
    client: &Client,
    labels: &str,
    index: &Mutex<Index>,
    read: impl Fn(&K) -> Option<T>,
    set: fn(&mut Index, &str, Option<Arc<T>>),
    replace: fn(&mut Index, Vec<Arc<T>>),
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug + Send + 'static,
{
    let config = if labels.is_empty() { Config::default() } else { Config::default().labels(labels) };
    let mut events = watching::watch_with(Api::<K>::all(client.clone()), config);
    let mut listed = Vec::new();
    while let Some(event) = events.next().await {
        let uid = |object: &K| object.uid().unwrap_or_default();
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(object)) => listed.extend(read(&object).map(Arc::new)),
            Ok(Event::InitDone) => replace(&mut index.lock(), std::mem::take(&mut listed)),
            Ok(Event::Apply(object)) => set(&mut index.lock(), &uid(&object), read(&object).map(Arc::new)),
            Ok(Event::Delete(object)) => set(&mut index.lock(), &uid(&object), None),
            Err(error) => tracing::debug!("watching {}: {error}", K::plural(&())),
        }
    }
}
