//! A container's requests and limits, as a kubelet gives them to the kernel.

use davit_sdk::*;
use serde_json::{Value, json};

const CPU_PERIOD_MICROSECONDS: u64 = 100_000;
/// systemd gives a user's services up to this, and a rootless Podman may not go below its own.
const LOWEST_OOM_SCORE: u64 = 200;

/// The cgroup's settings, in the form that both a create and an update take.
pub fn limits(requests: &Amounts, limits: &Amounts) -> Value {
    let limit = |resource| amount(limits, resource).filter(|limit| *limit > 0);
    let request = amount(requests, "cpu").or(limit("cpu")).unwrap_or(0);
    let quota = limit("cpu").map(|millicores| (millicores.saturating_mul(CPU_PERIOD_MICROSECONDS) / 1000).max(1000));
    let mut settings = json!({
        "cpu": { "shares": (request.saturating_mul(1024) / 1000).clamp(2, 262_144) },
        "pids": { "limit": -1 },
    });
    if let Some(quota) = quota {
        settings["cpu"]["quota"] = quota.into();
        settings["cpu"]["period"] = CPU_PERIOD_MICROSECONDS.into();
    }
    if let Some(bytes) = limit("memory") {
        settings["memory"] = json!({ "limit": bytes, "swap": bytes });
    }
    settings
}

/// When the machine runs out of memory, BestEffort pods go first and Guaranteed ones last. In between, a container is
/// the safer the more of the machine's memory it requests.
pub fn oom_score(workload: &Workload, container: &Container, machine_memory: Option<u64>) -> Option<u64> {
    let containers = workload.containers.iter().filter(|container| container.role != Role::Ephemeral);
    let amounts = containers.flat_map(|container| {
        ["cpu", "memory"].map(|resource| (amount(&container.requests, resource), amount(&container.limits, resource)))
    });
    let amounts: Vec<_> = amounts.collect();
    if amounts.iter().all(|pair| *pair == (None, None)) {
        return Some(1000);
    }
    if amounts.iter().all(|(request, limit)| limit.is_some() && request == limit) {
        return None;
    }
    let request = |container: &Container| amount(&container.requests, "memory").unwrap_or(0);
    // A sidecar must not be killed before every container that it serves.
    let served = workload.containers.iter().filter(|other| container.role == Role::Sidecar && other.role == Role::App);
    let request = request(container).max(served.map(request).min().unwrap_or(0));
    let thousandths = machine_memory.and_then(|all| request.saturating_mul(1000).checked_div(all)).unwrap_or(0);
    Some(1000_u64.saturating_sub(thousandths).clamp(LOWEST_OOM_SCORE, 999))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resources_become_the_kubelets_cgroup_values() {
        let found = limits(&vec![("cpu".into(), 1)], &vec![("cpu".into(), 5), ("memory".into(), 1 << 26)]);
        assert_eq!(found["cpu"], json!({ "shares": 2, "quota": 1000, "period": 100_000 }));
        assert_eq!(found["memory"], json!({ "limit": 1 << 26, "swap": 1 << 26 }));
    }

    #[test]
    fn a_burstable_containers_oom_score_follows_its_memory_request() {
        let asking = |role, bytes| Container { role, requests: vec![("memory".into(), bytes)], ..Container::default() };
        let containers =
            vec![asking(Role::Init, 0), asking(Role::Sidecar, 1), asking(Role::App, 30), asking(Role::App, 99)];
        let workload = Workload { containers, ..testing::workload() };
        let scores: Vec<_> = workload.containers.iter().filter_map(|it| oom_score(&workload, it, Some(100))).collect();
        assert_eq!(scores, [999, 700, 700, LOWEST_OOM_SCORE]);
    }
}
