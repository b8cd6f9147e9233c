//! Runs each pod as one application of Service Fabric Mesh, which Azure has retired.

mod status;
#[cfg(test)]
mod tests;
mod translate;
mod workloads;

use davit_azure::arm::{self, Place};
use davit_azure::sign_in;
use davit_sdk::*;

use workloads::Resources;

const PROVIDER: &str = "Microsoft.ServiceFabricMesh";
const API_VERSION: &str = "2018-09-01-preview";

pub struct Mesh;

davit_sdk::export!(Mesh: provider, workloads, update, logs);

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
            endpoints: vec![arm::endpoint(vec![Place::pattern(Settings::load())?.path(PROVIDER)?])],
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
