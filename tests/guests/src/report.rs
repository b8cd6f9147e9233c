//! What the provider says of a pod that it pretends to run.

use davit_sdk::*;

pub fn running() -> Report {
    let main =
        ContainerReport { started: true, ready: true, ..ContainerReport::new("main", ContainerState::Running(None)) };
    Report { ips: strings(["192.0.2.1"]), containers: vec![main], ..Report::new(WorkloadState::Active) }
}
