//! Reading and writing the Lease.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use davit_lifecycle::{LeaseView, ReplicaId};
use davit_model::ProviderInfo;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference};
use kube::api::PostParams;
use kube::{Api, ResourceExt};
use tokio::sync::watch;

use crate::cluster::LEASE_NAMESPACE;
use crate::context::NodeContext;
use crate::node::replica::Replica;
use crate::requests::with_timeout;

/// The owner's address.
pub(super) const OWNER: &str = "davit.dev/owner";
pub(super) const OWNER_PROCESS: &str = "davit.dev/owner-process";
/// The address of a standby that asks for the node.
pub(super) const SUCCESSOR: &str = "davit.dev/successor";
/// Tells an owner that would count itself the sole replica that it is not. The owner removes it at each renewal, so
/// that it goes when the standby does.
pub(super) const STANDBY: &str = "davit.dev/standby";
const DURATION_SECONDS: i32 = 40;

pub(in crate::node) struct LeaseClient<'a> {
    pub(super) node: &'a NodeContext,
    pub(super) replica: &'a Replica,
    pub(super) me: ReplicaId,
    providers: watch::Receiver<Arc<ProviderInfo>>,
}

pub(super) fn view_of(lease: &Lease) -> LeaseView {
    let annotation = |key| lease.annotations().get(key).cloned();
    let renewed = lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref());
    LeaseView {
        owner: annotation(OWNER).map(|address| ReplicaId { address, process: annotation(OWNER_PROCESS) }),
        successor: annotation(SUCCESSOR),
        renewal: renewed.map(|time| time.0.to_string()).unwrap_or_default(),
    }
}

impl<'a> LeaseClient<'a> {
    pub fn new(node: &'a NodeContext, replica: &'a Replica, providers: watch::Receiver<Arc<ProviderInfo>>) -> Self {
        let me = node.lease.borrow().id().clone();
        Self { node, replica, me, providers }
    }

    fn api(&self) -> Api<Lease> {
        Api::namespaced(self.node.cluster.client.clone(), LEASE_NAMESPACE)
    }

    pub(super) async fn read(&self) -> kube::Result<Option<Lease>> {
        with_timeout(self.api().get_opt(&self.node.name)).await
    }

    /// Replaces the Lease if it is still as it was read, or creates it if it was missing.
    pub(super) async fn write(&self, lease: &Lease) -> kube::Result<Lease> {
        let (api, params) = (self.api(), PostParams::default());
        match lease.metadata.resource_version {
            Some(_) => with_timeout(api.replace(&self.node.name, &params, lease)).await,
            None => with_timeout(api.create(&params, lease)).await,
        }
    }

    /// Takes or keeps the Lease, on condition that it is still as it was read.
    pub(super) async fn renew(&self, mut lease: Lease) -> kube::Result<Lease> {
        let node = self.node;
        let standby = lease.annotations_mut().remove(STANDBY);
        let has_standby = standby.is_some() && standby != self.me.process;
        self.sign(&mut lease);

        let sent = node.epoch.elapsed();
        let lease = self.write(&lease).await?;
        let is_sole_replica = node.config().sole_replica.unwrap_or(self.backend_is_local() && !has_standby);
        node.is_sole_replica.store(is_sole_replica, Ordering::Relaxed);
        *node.lease_error.lock() = None;
        node.lease.send_modify(|holder| holder.renewed(sent));
        self.replica.note_owner(&node.name, Some(&self.me.address));
        Ok(lease)
    }

    fn sign(&self, lease: &mut Lease) {
        let name = &self.node.name;
        let annotations = lease.annotations_mut();
        let earlier_owner = annotations.insert(OWNER.into(), self.me.address.clone());
        if earlier_owner.as_ref() != Some(&self.me.address) {
            annotations.remove(SUCCESSOR);
        }
        annotations.insert(OWNER_PROCESS.into(), self.me.process.clone().unwrap_or_default());

        lease.metadata.name = Some(name.clone());
        lease.metadata.managed_fields = None;
        if let Some(uid) = self.node.view().uid.clone() {
            let (api_version, kind) = ("v1".into(), "Node".into());
            let the_node = OwnerReference { api_version, kind, name: name.clone(), uid, ..OwnerReference::default() };
            lease.metadata.owner_references = Some(vec![the_node]);
        }
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(name.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
    }

    pub(super) fn backend_is_local(&self) -> bool {
        self.providers.borrow().profile.backend_is_local()
    }

    pub(super) fn note_failure(&self, message: String) {
        *self.node.lease_error.lock() = Some(message.clone());
        self.node.errors.note(message);
    }
}
