//! One pod's place behind the node's tunnel: its address, and whether its agent is connected.

use std::sync::Arc;
use std::time::Duration;

use davit_lifecycle::{Failure, Machine, PodExt, TunnelAddress};
use davit_model::WorkloadId;
use davit_network::tunnel::{Seat, Tunnel};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::network_policy;
use crate::context::{NodeContext, PodHandle};

/// How long an adopted pod stays Ready while its agent finds this owner.
const FIRST_CALL_WITHIN: Duration = Duration::from_secs(15);
/// The same after a connection has broken. It also bounds how often an agent can make its pod's status change.
const NEXT_CALL_WITHIN: Duration = Duration::from_secs(3);

/// The address that the pod is to have. `stored` is the one in its status.
pub(super) async fn assign(
    node: &NodeContext,
    tunnel: &Tunnel,
    pod: &Pod,
    id: &WorkloadId,
    stored: Option<TunnelAddress>,
) -> Result<TunnelAddress, Failure> {
    if !node.config().network_policy_engine && (stored.is_none() || node.roster.of_pod(&id.uid).is_none()) {
        network_policy::require_none(node, pod).await?;
    }
    // Only then are all the addresses in use known. This fails only if the sender has gone, and the node has it.
    let _ = node.has_listed_pods.subscribe().wait_for(|has_listed| *has_listed).await;
    let plan = tunnel.plan();
    let seat = node.roster.assign(&id.uid, id.attempt, plan.range).ok_or_else(|| {
        Failure::NetworkNotReady(format!("no address is free in {}; lower the node's capacity of pods", plan.range))
    })?;
    Ok(TunnelAddress { ip: seat.address, inbound: plan.settings.inbound })
}

/// Takes back the address that a pod's status records.
pub(super) fn restore(node: &NodeContext, machine: &Machine) -> Option<Arc<Seat>> {
    let address = machine.tunnel_address().filter(|_| machine.is_active())?;
    node.roster.restore(machine.pod().pod_uid(), machine.workload_id().attempt, address.ip)
}

/// Tells a pod's worker whether its tunnel is up, for as long as the pod has a seat.
#[derive(Default)]
pub(super) struct TunnelWatch(Option<Box<(Arc<Seat>, AbortOnDropHandle<()>)>>);

impl TunnelWatch {
    pub fn follow(&mut self, node: &NodeContext, handle: &Arc<PodHandle>, machine: &Machine) {
        if !machine.is_active() {
            self.0 = None;
            return node.roster.release(&handle.subject.uid);
        }
        let Some(seat) = restore(node, machine) else { return };
        if !self.0.as_ref().is_some_and(|watched| Arc::ptr_eq(&watched.0, &seat)) {
            let task = AbortOnDropHandle::new(tokio::spawn(report(seat.clone(), handle.clone())));
            self.0 = Some(Box::new((seat, task)));
        }
    }
}

async fn report(seat: Arc<Seat>, handle: Arc<PodHandle>) {
    let (mut connection, mut patience) = (seat.connection(), FIRST_CALL_WITHIN);
    // The seat holds the sender, so no wait can fail.
    loop {
        if timeout(patience, connection.wait_for(|is_up| *is_up)).await.is_err() {
            handle.send(|inbox| inbox.tunnel_is_up = Some(false));
            let _ = connection.wait_for(|is_up| *is_up).await;
        }
        handle.send(|inbox| inbox.tunnel_is_up = Some(true));
        let _ = connection.wait_for(|is_up| !is_up).await;
        patience = NEXT_CALL_WITHIN;
    }
}

/// Whether the pod is behind a tunnel that is down just now, so that a failed probe or hook says nothing about it.
pub(super) async fn is_cut_off(node: &NodeContext, uid: &str) -> bool {
    let Some(seat) = node.roster.of_pod(uid) else { return false };
    let Some(tunnel) = node.network.borrow().tunnel() else { return true };
    !tunnel.reaches(&seat).await
}
