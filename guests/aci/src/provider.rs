//! Settings, features and health.

use davit_azure::arm::{self, Scope};
use davit_azure::sign_in;
use davit_sdk::*;

use crate::service::{API_VERSION, groups, is_windows, reads_per_minute};
use crate::sizing::{self, Basis};
use crate::{Aci, analytics, annotations, capacity, kube_proxy, network, streams};

fn features(settings: &Settings) -> Result<Vec<String>> {
    let mut features = strings(["probe.exec", "probe.http", "limits", "host-ports", "logs.tail", "logs.timestamps"]);
    // A Windows group is one container, with no volumes or DNS settings.
    if is_windows(settings)? {
        return Ok(features);
    }
    features.extend(strings([
        "init-containers",
        "volume.empty-dir",
        "volume.azureFile",
        "volume.csi",
        "volume.gitRepo",
    ]));
    // Azure never returns a secret volume's contents, so tokens stay private.
    features.extend(strings(["volume.files", "tokens"]));
    features.extend(settings.get("subnet").map(|_| "dns".into()));
    Ok(features)
}

impl Provider for Aci {
    fn describe() -> Description {
        let own = [
            Setting::text("resource-group", "Resource group for the container groups")
                .env(["ACI_RESOURCE_GROUP"])
                .aliases(["ResourceGroup"]),
            Setting::text("region", "Region, such as westeurope").env(["ACI_REGION"]),
            Setting::text("os", "linux or windows").default_to("linux").aliases(["OperatingSystem"]),
            Setting::integer("reads-per-hour", "This node's share of the subscription's Resource Manager reads")
                .default_to("12000"),
            sizing::setting(),
            annotations::setting(),
        ];
        let parts = [
            network::settings(),
            kube_proxy::settings(),
            analytics::settings(),
            streams::settings(),
            sign_in::settings(),
        ];
        description!("aci", own.into_iter().chain(parts.into_iter().flatten()).collect())
    }

    fn configure() -> Result<Profile> {
        let scope = Scope::pattern(Settings::load())?;
        let settings = &scope.settings;
        let reads_per_minute = reads_per_minute(settings)?;
        Basis::of(settings)?;
        let mut paths = vec![groups(&scope)?.path, capacity::locations(&scope)?];
        paths.extend(network::managed_subnet(&scope)?);
        let mut endpoints = vec![arm::endpoint(paths).requests_per_minute(reads_per_minute)];
        endpoints.extend(streams::endpoints(settings));
        Ok(Profile {
            features: features(settings)?,
            endpoints,
            files: [analytics::files(settings)?, kube_proxy::files(settings)?].concat(),
            os: if is_windows(settings)? { "windows" } else { "linux" }.into(),
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            // A list holds no states, so each poll is one read. The other quarter is for all other requests.
            polling: Polling { changing_ms: 2_000, resting_ms: 15_000, batch: 1, per_minute: reads_per_minute / 4 * 3 },
        })
    }

    fn check() -> Result<Health> {
        let scope = Scope::load()?;
        groups(&scope)?.check()?;
        Ok(Health {
            capacity: capacity::read(&scope)?,
            runtime: format!("aci://{API_VERSION}"),
            architecture: "amd64".into(),
            ..Health::default()
        })
    }
}

impl Preflight for Aci {
    fn run() -> Result<Vec<String>> {
        let settings = Settings::load();
        kube_proxy::extension(&settings)?;
        Ok(strings(kube_proxy::is_missing(&settings)?.then_some(kube_proxy::MISSING)))
    }
}

impl Placement for Aci {
    /// Without this label, AKS deletes a Node that is not ready and has no virtual machine.
    fn read() -> Result<NodePlacement> {
        Ok(NodePlacement { labels: pairs([("kubernetes.azure.com/managed", "false")]), taints: Vec::new() })
    }
}
