//! Makes one namespace of a remote cluster a node of this one. Each pod becomes one remote pod.
//!
//! `translate` turns a workload into a `Plan` of remote objects, which `create` sends through `api`. `watch` hears of
//! changes, `status` turns a `RemotePod` into a report, and `ending` stops and removes it. The operator's `files`
//! travel in a Secret, or by `upload` if they are large. `provisioned` makes a remote claim for a local one. A pod
//! behind the node's tunnel also gets the `agent`.

mod agent;
mod api;
mod channels;
mod config;
mod create;
mod ending;
mod files;
mod fit;
mod marks;
mod messages;
mod preflight;
mod provisioned;
mod remote_pod;
mod resize;
mod script;
mod stats;
mod status;
mod streams;
mod translate;
mod update;
mod upload;
mod watch;
mod workloads;

use davit_sdk::http::Request;
use davit_sdk::*;
use serde_json::Value;

use crate::api::{API, ApiRequest, NODES, Remote};
use crate::config::Config;

pub struct Kubernetes;

davit_sdk::answers!("../answers.yaml");

export!(Kubernetes: provider, preflight, workloads, watch, update, resize, logs, exec, attach, port_forward, stats, volumes);

/// Volumes that name other objects are left out, as are claims that this provider did not fill: those objects and
/// disks are not in the remote cluster.
const FEATURES: &str = "init-containers sidecars ephemeral-containers image-edits probe.* hooks args-without-command \
    working-dir stdin tty env.pod-ip host-ports limits pod-limits resource.* volume.files volume.modes volume.empty-dir \
    volume.empty-dir.memory volume.host-path volume.sub-path volume.propagation tokens security.* sysctls host-network \
    host-pid host-ipc share-processes user-namespaces runtime-class hostname host-aliases dns termination-message \
    storage-limits volume.recursive-read-only claim.provisioned logs.* network.tun";

/// High enough never to bind: the remote API server does its own rationing, and says when to come back.
const REQUESTS_PER_MINUTE: u32 = 60_000;

impl Provider for Kubernetes {
    fn describe() -> Description {
        description!("kubernetes", config::settings())
    }

    fn configure() -> Result<Profile> {
        let config = Config::load()?;
        let namespace = config.namespace.as_deref().unwrap_or("{namespace}");
        let endpoint = |name| {
            let credential =
                WantedCredential::new("kubeconfig").setting("path", "kubeconfig").setting("context", "context");
            WantedEndpoint::new(name, "{server}").credential(credential).requests_per_minute(REQUESTS_PER_MINUTE)
        };
        let mut endpoints = vec![endpoint(API).paths([
            format!("/api/v1/namespaces/{namespace}"),
            format!("/apis/metrics.k8s.io/v1beta1/namespaces/{namespace}"),
            "/version".into(),
        ])];
        if config.read_nodes {
            endpoints.push(endpoint(NODES).methods(["GET"]).paths(["/api/v1/nodes"]));
        }
        Ok(Profile {
            features: strings(FEATURES.split_whitespace()),
            endpoints,
            files: config.files.iter().map(|item| item.source.clone()).collect(),
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            // The watch brings changes; this only bounds the harm if it stalls.
            polling: Polling {
                changing_ms: config.state_interval_ms,
                resting_ms: config.state_interval_ms,
                batch: 50,
                per_minute: 0,
            },
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        Remote::connect()?.get("pods").query("limit", 1).metadata_only().checked()?;
        let version = Request::get(API, "/version").fetch::<Value>().unwrap_or_default();
        Ok(Health {
            // Only the number of pods binds. The remote scheduler queues what it cannot place yet.
            capacity: vec![
                ("cpu".into(), 100_000_000),
                ("memory".into(), 1 << 50),
                ("ephemeral-storage".into(), 1 << 50),
                ("pods".into(), 100),
            ],
            runtime: format!(
                "kubernetes://{}",
                version["gitVersion"].as_str().unwrap_or("unknown").trim_start_matches('v')
            ),
            ..Health::default()
        })
    }
}
