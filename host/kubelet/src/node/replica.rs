//! Evens out the nodes among replicas that share a configuration.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

/// One process's view of who owns each of its nodes. Replicas are told apart by the IP in their address.
#[derive(Default)]
pub struct Replica {
    owners: Mutex<Owners>,
}

#[derive(Default)]
struct Owners {
    by_node: HashMap<String, String>,
    counts: HashMap<String, usize>,
}

impl Owners {
    fn set(&mut self, node: &str, address: Option<&str>) {
        if let Some(before) = self.by_node.remove(node) {
            let left = self.counts.remove(&before).unwrap_or(1) - 1;
            self.counts.extend((left > 0).then_some((before, left)));
        }
        if let Some(ip) = address.map(ip_of) {
            self.by_node.insert(node.to_owned(), ip.to_owned());
            *self.counts.entry(ip.to_owned()).or_default() += 1;
        }
    }

    fn count(&self, address: &str) -> usize {
        self.counts.get(ip_of(address)).copied().unwrap_or(0)
    }
}

fn ip_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(ip, _)| ip)
}

impl Replica {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    pub(super) fn note(&self, node: &str, owner: Option<&str>) {
        self.owners.lock().set(node, owner);
    }

    pub(super) fn forget(&self, node: &str) {
        self.note(node, None);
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
        nodes.iter().for_each(|node| replica.note(node, Some("10.0.0.1:10250")));
        let asked = nodes.iter().filter(|node| replica.should_ask_for(node, "10.0.0.1:10251", "10.0.0.2:10250"));
        assert_eq!(asked.count(), 2);
    }
}
