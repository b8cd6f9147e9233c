//! A node with a tunnel, whose pods must store their addresses before they are made.

use davit_lifecycle::{Call, PodExt, TunnelAddress};
use davit_model::WorkloadId;
use serde_json::{Value, json};

use crate::invariants::Broken;
use crate::stories::{SUPERVISED, Story, pod};
use crate::world::World;

impl World {
    /// The address for a pod that has none. Each owner would give another.
    pub fn assign_address(
        &mut self,
        replica: usize,
        id: &WorkloadId,
        call: &Call,
        address: Option<TunnelAddress>,
    ) -> Option<TunnelAddress> {
        match (call, address) {
            (Call::Prepare | Call::Create, None) if self.has_tunnel => {
                let ip = [10, 244, replica as u8, self.replicas[replica].life as u8].into();
                return Some(TunnelAddress { ip, inbound: true });
            }
            (Call::Create, Some(address)) if !self.has_stored(id, address) => {
                self.api.broken.push(Broken::AddressNotStored);
            }
            _ => {}
        }
        None
    }

    /// It does not matter for a pod that has gone, ended or moved on to a later attempt.
    fn has_stored(&self, id: &WorkloadId, address: TunnelAddress) -> bool {
        let Some(pod) = self.api.pods.get(&id.uid).filter(|pod| !pod.is_terminal()) else { return true };
        let mut messages = pod.pod_status().conditions.iter().flatten().filter_map(|it| it.message.as_deref());
        let record = messages.find_map(|text| serde_json::from_str::<Value>(text).ok()).unwrap_or_default();
        record["tunnel"] == json!(address) || record["attempt"].as_u64() > Some(id.attempt.into())
    }
}

#[test]
fn a_pod_is_ready_only_while_its_tunnel_is_up_and_is_never_restarted_for_it() {
    let mut story = Story::of(SUPERVISED, pod("p", json!({"containers": [{"name": "a"}]})));
    story.0.has_tunnel = true;
    assert_eq!(story.at(5).condition("Ready").reason.as_deref(), Some("TunnelDown"));
    assert!(story.pod().status.unwrap().pod_ip.unwrap().starts_with("10.244.0."));
    for (is_up, seconds, ready) in [(true, 10, "True"), (false, 600, "False"), (true, 610, "True")] {
        story.0.send(0, "p", move |inbox| inbox.tunnel_is_up = Some(is_up));
        assert_eq!(story.at(seconds).condition("Ready").status, ready);
        assert_eq!(story.summary(), "Running, a running 0*");
    }
}
