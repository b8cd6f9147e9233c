//! Settings, features and health.

use davit_azure::arm::{self, Scope};
use davit_azure::sign_in;
use davit_sdk::*;

use crate::Mesh;
use crate::workloads::{API_VERSION, PROVIDER, Resources};

impl Provider for Mesh {
    fn describe() -> Description {
        let own = [
            Setting::text("resource-group", "Resource group for the applications").env(["RESOURCE_GROUP"]),
            Setting::text("region", "Region, such as westeurope").env(["REGION"]),
        ];
        description!("sfmesh", own.into_iter().chain(sign_in::settings()).collect())
    }

    fn configure() -> Result<Profile> {
        Ok(Profile {
            features: strings(["args-without-command", "limits", "image-edits", "logs.tail"]),
            endpoints: vec![arm::endpoint(vec![Scope::pattern(Settings::load())?.path(PROVIDER)?])],
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            // Each poll is up to three reads.
            polling: Polling { changing_ms: 2_000, resting_ms: 10_000, batch: 1, per_minute: 50 },
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        Resources::load()?.applications.check()?;
        Ok(Health {
            capacity: vec![("cpu".into(), 60_000), ("memory".into(), 48 << 30), ("pods".into(), 5)],
            runtime: format!("sfmesh://{API_VERSION}"),
            architecture: "amd64".into(),
            ..Health::default()
        })
    }
}
