//! For native tests: sample records, and control of the stand-in that answers for [`crate::host`].
//!
//! The stand-in's state belongs to the thread, and so to one test.

use std::cell::RefCell;
use std::collections::HashMap;

use crate::pods::{Confinement, PodState, Propagation};
use crate::{Container, Pairs, Timestamp, Workload, WorkloadId, pairs, time};

/// The time until [`set_now`] is called, and the sample workload's creation: 2024-01-01T00:00:00Z.
pub const START: Timestamp = 1_704_067_200 * time::SECOND;

/// Pod `default/web`, with the one container `main`.
pub fn workload() -> Workload {
    let id = WorkloadId {
        uid: "11111111-2222-3333-4444-555555555555".into(),
        namespace: "default".into(),
        name: "web".into(),
        ..WorkloadId::default()
    };
    Workload { id, created: START, containers: vec![container("main")], hostname: "web".into(), ..Workload::default() }
}

pub fn container(name: &str) -> Container {
    Container { name: name.into(), image: "busybox:1.36".into(), ..Container::default() }
}

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PodEvent {
    pub uid: String,
    pub container: Option<String>,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// What [`crate::pods`] says of one pod. Start from the default, which is a pod that runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PodFacts {
    pub finished: bool,
    pub deletion_grace_seconds: Option<u32>,
    pub fs_group: Option<u32>,
    /// By volume.
    pub volume_kinds: HashMap<String, String>,
    /// By container.
    pub confinements: HashMap<String, Confinement>,
    pub strict_groups: bool,
    pub own_users: bool,
    pub runtime_class: Option<String>,
    /// By container and mount path. Any other mount is private.
    pub propagations: HashMap<(String, String), Propagation>,
}

#[derive(Default)]
struct State {
    now: Option<Timestamp>,
    settings: Pairs,
    events: Vec<PodEvent>,
    pods: HashMap<String, String>,
    facts: HashMap<String, PodFacts>,
    pod_ranges: Option<Vec<String>>,
    /// Its address, and every pod's ticket.
    tunnel: Option<(String, crate::network::Ticket)>,
    /// Each value with its expiry.
    cache: HashMap<String, (Vec<u8>, Timestamp)>,
}

thread_local! {
    static STATE: RefCell<State> = RefCell::default();
}

pub fn set_now(now: Timestamp) {
    STATE.with_borrow_mut(|state| state.now = Some(now));
}

/// Unlike the host, this applies no defaults.
pub fn set_settings<K: Into<String>, V: Into<String>>(values: impl IntoIterator<Item = (K, V)>) {
    STATE.with_borrow_mut(|state| state.settings = pairs(values));
}

pub fn set_pod_json(uid: &str, json: &str) {
    STATE.with_borrow_mut(|state| state.pods.insert(uid.into(), json.into()));
}

pub fn set_pod_facts(uid: &str, facts: PodFacts) {
    STATE.with_borrow_mut(|state| state.facts.insert(uid.into(), facts));
}

/// Until this is called, the backend chooses pods' addresses.
pub fn set_pod_ranges<T: Into<String>>(ranges: impl IntoIterator<Item = T>) {
    STATE.with_borrow_mut(|state| state.pod_ranges = Some(ranges.into_iter().map(Into::into).collect()));
}

/// Until this is called, the node has no tunnel. Every pod gets this ticket.
pub fn set_tunnel(address: &str, ticket: crate::network::Ticket) {
    STATE.with_borrow_mut(|state| state.tunnel = Some((address.into(), ticket)));
}

/// The pod events recorded since the last call.
pub fn take_events() -> Vec<PodEvent> {
    STATE.with_borrow_mut(|state| std::mem::take(&mut state.events))
}

pub(crate) mod stand_in {
    use super::{Confinement, PodEvent, PodFacts, PodState, Propagation, START, STATE};
    use crate::host::{Level, Owner};
    use crate::{Pairs, Timestamp, time};

    pub fn identity() -> Owner {
        Owner { cluster: "test-cluster".into(), node: "test-node".into() }
    }

    pub fn settings() -> Pairs {
        STATE.with_borrow(|state| state.settings.clone())
    }

    pub fn now() -> Timestamp {
        STATE.with_borrow(|state| state.now.unwrap_or(START))
    }

    pub fn log(level: Level, message: &str) {
        eprintln!("{level:?}: {message}");
    }

    pub fn pod_json(uid: &str) -> Option<String> {
        STATE.with_borrow(|state| state.pods.get(uid).cloned())
    }

    pub fn pod_ranges() -> Option<Vec<String>> {
        STATE.with_borrow(|state| state.pod_ranges.clone())
    }

    pub fn tunnel_address() -> Option<String> {
        STATE.with_borrow(|state| Some(state.tunnel.clone()?.0))
    }

    pub fn tunnel_ticket(_uid: &str) -> crate::Result<Option<crate::network::Ticket>> {
        Ok(STATE.with_borrow(|state| Some(state.tunnel.clone()?.1)))
    }

    fn facts(uid: &str) -> Option<PodFacts> {
        STATE.with_borrow(|state| state.facts.get(uid).cloned())
    }

    pub fn state(uid: &str) -> Option<PodState> {
        let PodFacts { finished, deletion_grace_seconds, .. } = facts(uid)?;
        Some(PodState { finished, deletion_grace_seconds })
    }

    pub fn fs_group(uid: &str) -> Option<u32> {
        facts(uid)?.fs_group
    }

    pub fn volume_kind(uid: &str, volume: &str) -> Option<String> {
        facts(uid)?.volume_kinds.remove(volume)
    }

    pub fn container_confinement(uid: &str, container: &str) -> Option<Confinement> {
        let unconfined = || Confinement { selinux: Pairs::new(), apparmor: String::new() };
        Some(facts(uid)?.confinements.remove(container).unwrap_or_else(unconfined))
    }

    pub fn strict_groups(uid: &str) -> Option<bool> {
        Some(facts(uid)?.strict_groups)
    }

    pub fn own_users(uid: &str) -> Option<bool> {
        Some(facts(uid)?.own_users)
    }

    pub fn runtime_class(uid: &str) -> Option<String> {
        facts(uid)?.runtime_class
    }

    pub fn mount_propagation(uid: &str, container: &str, path: &str) -> Option<Propagation> {
        Some(facts(uid)?.propagations.remove(&(container.into(), path.into())).unwrap_or(Propagation::Private))
    }

    pub fn pod_event(uid: &str, container: Option<&str>, warning: bool, reason: &str, message: &str) {
        let container = container.map(Into::into);
        let event = PodEvent { uid: uid.into(), container, warning, reason: reason.into(), message: message.into() };
        STATE.with_borrow_mut(|state| state.events.push(event));
    }

    pub fn cache_get(key: &str) -> Option<Vec<u8>> {
        let (value, expiry) = STATE.with_borrow(|state| state.cache.get(key).cloned())?;
        (now() < expiry).then_some(value)
    }

    pub fn cache_set(key: &str, value: &[u8], lifetime_ms: u32) {
        let expiry = now() + u64::from(lifetime_ms) * time::MILLISECOND;
        STATE.with_borrow_mut(|state| state.cache.insert(key.into(), (value.to_vec(), expiry)));
    }
}
