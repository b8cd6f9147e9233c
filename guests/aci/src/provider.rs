//! Settings, features and health.

use davit_azure::arm::{self, Scope};
use davit_azure::sign_in;
use davit_sdk::*;

use crate::service::{API_VERSION, groups, is_windows};
use crate::{Aci, analytics, capacity, network, streams};

fn features(settings: &Settings) -> Result<Vec<String>> {
    let mut features = strings([
        "init-containers",
        "probe.exec",
        "probe.http",
        "limits",
        "host-ports",
        "volume.empty-dir",
        "volume.azureFile",
        "volume.csi",
        "volume.gitRepo",
        "logs.tail",
        "logs.timestamps",
    ]);
    if !is_windows(settings)? {
        // Azure never returns a secret volume's contents, so tokens stay private.
        features.extend(strings(["volume.files", "tokens"]));
    }
    if settings.get("subnet").is_some() {
        features.push("dns".into());
    }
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
        ];
        let parts = [network::settings(), analytics::settings(), streams::settings(), sign_in::settings()];
        description!("aci", own.into_iter().chain(parts.into_iter().flatten()).collect())
    }

    fn configure() -> Result<Profile> {
        let scope = Scope::pattern(Settings::load())?;
        let settings = &scope.settings;
        let reads_per_minute = settings.require_parsed::<u32>("reads-per-hour")? / 60;
        if reads_per_minute < 20 {
            return Err(Error::invalid("setting `reads-per-hour` must be at least 1200"));
        }
        let mut paths = vec![groups(&scope)?.path, capacity::locations(&scope)?];
        paths.extend(network::managed_subnet(&scope)?);
        let mut endpoints = vec![arm::endpoint(paths).requests_per_minute(reads_per_minute)];
        endpoints.extend(streams::endpoints(settings));
        Ok(Profile {
            features: features(settings)?,
            endpoints,
            files: analytics::files(settings)?,
            os: if is_windows(settings)? { "windows" } else { "linux" }.into(),
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            // A list holds no states, so each poll is one read. The other quarter is for checks, lists, changes and logs.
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
