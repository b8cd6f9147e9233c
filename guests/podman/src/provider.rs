//! Settings, features and health.

use davit_sdk::*;
use serde::Deserialize;

use crate::{Podman, api, devices, locks, networks, rotation, runtime_classes};

pub const PROBER: &str = "prober";

const FEATURES: &str = "args-without-command working-dir stdin tty env.pod-ip host-ports limits storage-limits \
    volume.files volume.modes volume.empty-dir volume.empty-dir.memory volume.host-path volume.sub-path tokens \
    volume.propagation user-namespaces security.strict-groups \
    claim.host-path claim.local claim.nfs claim.provisioned claim.mount-options \
    security.user security.groups security.capabilities security.privileged security.no-new-privileges \
    security.read-only-root security.seccomp security.selinux security.apparmor sysctls host-network host-pid \
    host-ipc share-processes hostname host-aliases dns termination-message logs.* network.bridge";

/// Podman runs the package manager to answer `info`, so the answer is kept.
const INFO_LIFETIME_MS: u32 = 600_000;

/// The socket is local and has no quota, and an exec probe can cost three requests.
const REQUESTS_PER_MINUTE: u32 = 600_000;

#[derive(Deserialize)]
struct Info {
    host: HostInfo,
    store: Option<StoreInfo>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoreInfo {
    pub graph_root: String,
    pub graph_driver_name: String,
    graph_root_allocated: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HostInfo {
    arch: String,
    cpus: u64,
    mem_total: u64,
    security: HostSecurity,
    cgroup_controllers: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct HostSecurity {
    rootless: bool,
    /// The default ones, joined by commas.
    #[serde(default)]
    capabilities: String,
}

impl Provider for Podman {
    fn describe() -> Description {
        let settings = vec![
            Setting::path("socket", "The Unix socket of `podman system service`").default_to("/run/podman/podman.sock"),
            Setting::text("network", "The Podman network that pods join, in place of Podman's default"),
            Setting::text("seccomp-dir", "The folder, on Podman's machine, of Localhost seccomp profiles")
                .default_to("/var/lib/kubelet/seccomp"),
            Setting::text(
                "devices",
                "The CDI devices that pods may request, such as nvidia.com/gpu=0,nvidia.com/gpu=1",
            ),
            Setting::boolean(PROBER, "Run a container's exec probes through one process that stays in it")
                .default_to("true"),
            rotation::setting(),
            runtime_classes::setting(),
        ];
        description!("podman", settings)
    }

    fn configure() -> Result<Profile> {
        let settings = Settings::load();
        let socket = settings.require("socket")?;
        // Podman itself prints its socket as a URL.
        let socket = socket.strip_prefix("unix://").or(socket.strip_prefix("unix:")).unwrap_or(socket);
        if socket.contains("://") {
            return Err(Error::invalid(
                "setting `socket` is the path of a Unix socket, such as /run/podman/podman.sock",
            ));
        }
        rotation::limit(&settings)?;
        let endpoint = WantedEndpoint::new(api::ENDPOINT, format!("unix:{socket}"));
        let mut features = strings(FEATURES.split_whitespace());
        features.extend(devices::inventory()?.features().chain(runtime_classes::feature(&settings)?));
        Ok(Profile {
            features,
            endpoints: vec![endpoint.requests_per_minute(REQUESTS_PER_MINUTE)],
            deduplicates: true,
            // Events bring every change; these only catch one that was lost.
            polling: Polling { changing_ms: 2_000, resting_ms: 60_000, batch: 1, per_minute: 600 },
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        let response = api::get("/networks/json").call().map_err(|error| Error {
            message: format!("{}; is `podman system service` listening on setting `socket`?", error.message),
            ..error
        })?;
        let is_on_bridge = network::pod_ranges().is_some();
        // On a bridge, the chosen network is made with the first pod.
        let settings = Settings::load();
        let networks = networks::own_ranges(response.json()?, settings.get("network").filter(|_| !is_on_bridge))?;
        let Info { host, store } = info()?;
        if is_on_bridge && host.security.rootless {
            return Err(Error::invalid("a rootless Podman cannot make a bridge; use root's, or network `backend`"));
        }
        locks::check()?;
        let machine = [("cpu".into(), host.cpus * 1000), ("memory".into(), host.mem_total)];
        let disk = store.map(|store| ("ephemeral-storage".into(), store.graph_root_allocated));
        Ok(Health {
            capacity: machine.into_iter().chain(disk).chain(devices::inventory()?.capacity()).collect(),
            // A rootless network lives in a namespace of its own, so the host reaches it through `dial`.
            pod_networks: if host.security.rootless { Vec::new() } else { networks },
            runtime: format!("podman://{}", api::version(&response)),
            architecture: host.arch,
        })
    }
}

/// Go's name for it.
pub fn architecture() -> Result<String> {
    Ok(info()?.host.arch)
}

pub fn store() -> Result<StoreInfo> {
    info()?.store.ok_or_else(|| Error::unavailable("Podman did not say where its storage is"))
}

/// The cgroup controllers that a rootless Podman may use. None for root's.
pub fn rootless_controllers() -> Result<Option<Vec<String>>> {
    let host = info()?.host;
    Ok(host.security.rootless.then(|| host.cgroup_controllers.unwrap_or_default()))
}

/// Without the `CAP_` prefix.
pub fn default_capabilities() -> Result<Vec<String>> {
    let names = info()?.host.security.capabilities.to_uppercase();
    Ok(strings(names.split_terminator(',').map(|name| name.trim_start_matches("CAP_"))))
}

pub fn machine_memory() -> Result<u64> {
    Ok(info()?.host.mem_total)
}

fn info() -> Result<Info> {
    let key = format!("info/{}", Settings::load().require("socket")?);
    if let Some(info) = cache::get(&key) {
        return Ok(info);
    }
    let response = api::get("/info").call()?;
    host::cache_set(&key, &response.body, INFO_LIFETIME_MS);
    response.json()
}
