//! This process among the replicas that share a configuration: who it is, and how they even out the nodes.

use std::collections::HashMap;
use std::sync::Arc;

use davit_lifecycle::ReplicaId;
use parking_lot::Mutex;

use super::process_id::ProcessId;

pub struct Replica {
    process: ProcessId,
    owners: Mutex<Owners>,
}

/// Who owns each node. Replicas are told apart by the IP in their address, since each node has its own port.
#[derive(Default)]
struct Owners {
    ip_by_node: HashMap<String, String>,
    nodes_by_ip: HashMap<String, usize>,
}

impl Owners {
    fn set(&mut self, node: &str, address: Option<&str>) {
        if let Some(ip) = self.ip_by_node.remove(node)
            && let Some(count @ 2..) = self.nodes_by_ip.remove(&ip)
        {
            self.nodes_by_ip.insert(ip, count - 1);
        }
        if let Some(ip) = address.map(ip_of) {
            self.ip_by_node.insert(node.to_owned(), ip.to_owned());
            *self.nodes_by_ip.entry(ip.to_owned()).or_default() += 1;
        }
    }

    fn count(&self, address: &str) -> usize {
        self.nodes_by_ip.get(ip_of(address)).copied().unwrap_or(0)
    }
}

fn ip_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(ip, _)| ip)
}

impl Replica {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { process: ProcessId::new(), owners: Mutex::default() })
    }

    pub(super) fn id_at(&self, address: String) -> ReplicaId {
        ReplicaId { address, process: Some(self.process.as_str().into()) }
    }

    /// Whether an owner that had this replica's address has ended. Release 0.1.0 names no process, so for it the
    /// address has to do as proof, as it did then.
    pub(super) fn has_outlived(&self, owner: &ReplicaId) -> bool {
        owner.process.as_ref().is_none_or(|process| self.process.has_outlived(process))
    }

    /// For an owner that is known to be alive.
    pub(super) fn is_on_another_machine(&self, owner: &ReplicaId) -> bool {
        owner.process.as_ref().is_some_and(|process| self.process.has_another_kernel_than(process))
    }

    pub(super) fn note_owner(&self, node: &str, address: Option<&str>) {
        self.owners.lock().set(node, address);
    }

    /// Whether moving the node from `owner` would even things out. If so it counts as moved from now on, so that the
    /// other nodes are not all asked for at once.
    pub(super) fn should_ask_for(&self, node: &str, owner: &str, me: &str) -> bool {
        let mut owners = self.owners.lock();
        let uneven = owners.count(owner) >= owners.count(me) + 2;
        if uneven {
            owners.set(node, Some(me));
        }
        uneven
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_newcomer_asks_for_half_and_no_more() {
        let replica = Replica::new();
        let nodes = ["a", "b", "c", "d", "e"];
        for node in nodes {
            replica.note_owner(node, Some("10.0.0.1:10250"));
        }
        let asked = nodes.iter().filter(|node| replica.should_ask_for(node, "10.0.0.1:10251", "10.0.0.2:10250"));
        assert_eq!(asked.count(), 2);
    }
}
