//! What active pods have claimed of a node.

use std::collections::BTreeMap;

use davit_model::Role;
use k8s_openapi::api::core::v1::{Container, Pod};

use super::refusal::{Refusal, RefusalReason};
use crate::quantity::amounts;
use crate::spec::PodExt;

#[derive(Debug, Clone, PartialEq, Eq)]
struct HostPort {
    /// Empty for every address.
    ip: String,
    protocol: String,
    port: i32,
}

/// Running totals, so that admitting a pod costs the same however many there are.
#[derive(Debug, Default)]
pub struct Usage {
    totals: BTreeMap<String, u128>,
    ports: Vec<HostPort>,
}

/// One pod's part of the totals, to be handed back when it ends.
#[derive(Debug)]
pub struct Reservation {
    requests: Vec<(String, u64)>,
    ports: Vec<HostPort>,
}

impl Reservation {
    pub fn amount(&self, resource: &str) -> u64 {
        self.requests.iter().find(|(name, _)| name == resource).map_or(0, |(_, amount)| *amount)
    }
}

impl Usage {
    pub fn reserve(&mut self, pod: &Pod) -> Reservation {
        let reservation = Reservation { requests: requests(pod).into_iter().collect(), ports: host_ports(pod) };
        for (resource, amount) in &reservation.requests {
            *self.totals.entry(resource.clone()).or_default() += u128::from(*amount);
        }
        self.ports.extend(reservation.ports.iter().cloned());
        reservation
    }

    pub fn release(&mut self, reservation: Reservation) {
        for (resource, amount) in reservation.requests {
            self.totals.entry(resource).and_modify(|total| *total = total.saturating_sub(amount.into()));
        }
        for port in reservation.ports {
            if let Some(index) = self.ports.iter().position(|claimed| *claimed == port) {
                self.ports.swap_remove(index);
            }
        }
    }

    /// Makes a pod's part of the totals `requests`.
    pub(super) fn replace(&mut self, held: &mut Reservation, requests: &BTreeMap<String, u64>) {
        self.release(Reservation { requests: std::mem::take(&mut held.requests), ports: Vec::new() });
        for (resource, amount) in requests {
            *self.totals.entry(resource.clone()).or_default() += u128::from(*amount);
            held.requests.push((resource.clone(), *amount));
        }
    }

    /// `held` is what the same pod has already.
    pub(super) fn check_room(&self, resource: &str, requested: u64, held: u64, capacity: u64) -> Result<(), String> {
        let used = self.totals.get(resource).copied().unwrap_or(0).saturating_sub(held.into());
        if used + u128::from(requested) > capacity.into() {
            return Err(format!(
                "Node didn't have enough resource: {resource}, requested: {requested}, used: {used}, capacity: {capacity}"
            ));
        }
        Ok(())
    }

    /// A backend that `queues` finds room by itself, so only the number of pods is limited then.
    pub(super) fn check(&self, pod: &Pod, allocatable: &BTreeMap<String, u64>, queues: bool) -> Result<(), Refusal> {
        let mut requests: Vec<_> = requests(pod).into_iter().filter(|(_, amount)| *amount > 0).collect();
        requests.retain(|(resource, _)| !queues || resource == "pods");
        let kubelet_order = ["pods", "cpu", "memory", "ephemeral-storage"];
        requests
            .sort_by_key(|(resource, _)| kubelet_order.iter().position(|name| name == resource).unwrap_or(usize::MAX));
        for (resource, requested) in requests {
            // Like the kubelet, leave resources that this node does not count to whoever does.
            let Some(&capacity) = allocatable.get(&resource) else { continue };
            let room = self.check_room(&resource, requested, 0, capacity);
            room.map_err(|message| Refusal::new(RefusalReason::OutOf(resource), message))?;
        }
        let clashes = |a: &HostPort, b: &HostPort| {
            a.port == b.port && a.protocol == b.protocol && (a.ip == b.ip || a.ip.is_empty() || b.ip.is_empty())
        };
        if host_ports(pod).iter().any(|wanted| self.ports.iter().any(|taken| clashes(wanted, taken))) {
            let message = "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports";
            return Err(Refusal::new(RefusalReason::NodePorts, message));
        }
        Ok(())
    }
}

/// What the pod has been allocated. Its spec may ask for a resize that has not been granted.
fn requests(pod: &Pod) -> BTreeMap<String, u64> {
    peak_requests(pod, |container| match pod.container_status(&container.name).filter(|it| it.resources.is_some()) {
        Some(status) => amounts(status.allocated_resources.as_ref()),
        None => requests_in_spec(container),
    })
}

pub(super) fn desired_requests(pod: &Pod) -> BTreeMap<String, u64> {
    peak_requests(pod, requests_in_spec)
}

fn requests_in_spec(container: &Container) -> BTreeMap<String, u64> {
    amounts(container.resources.as_ref().and_then(|resources| resources.requests.as_ref()))
}

/// The most that the pod needs at any one time, counting itself as one of `pods`.
fn peak_requests(pod: &Pod, requests_of: impl Fn(&Container) -> BTreeMap<String, u64>) -> BTreeMap<String, u64> {
    let mut lasting = BTreeMap::from([("pods".to_owned(), 1_u64)]);
    let mut peak = lasting.clone();
    for (role, container) in pod.all_containers() {
        for (resource, amount) in requests_of(&container) {
            let together = lasting.get(&resource).copied().unwrap_or(0).saturating_add(amount);
            if role != Role::Init {
                lasting.insert(resource.clone(), together);
            }
            peak.entry(resource).and_modify(|peak| *peak = together.max(*peak)).or_insert(together);
        }
    }
    let spec = pod.pod_spec();
    peak.extend(amounts(spec.resources.as_ref().and_then(|resources| resources.requests.as_ref())));
    for (resource, amount) in amounts(spec.overhead.as_ref()) {
        peak.entry(resource).and_modify(|total| *total = total.saturating_add(amount)).or_insert(amount);
    }
    peak
}

fn host_ports(pod: &Pod) -> Vec<HostPort> {
    let mut claimed = Vec::new();
    for (_, container) in pod.all_containers().filter(|(role, _)| *role != Role::Init) {
        claimed.extend(container.ports.iter().flatten().filter_map(|port| {
            Some(HostPort {
                port: port.host_port.filter(|port| *port > 0)?,
                ip: port.host_ip.clone().filter(|ip| ip != "0.0.0.0").unwrap_or_default(),
                protocol: port.protocol.clone().unwrap_or_else(|| "TCP".into()),
            })
        }));
    }
    claimed
}
