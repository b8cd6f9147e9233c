//! Runs each pod as one task of Azure Batch, on a pool of Linux VMs that have Docker.
//!
//! `plan` and `task` turn a workload into a task that runs `runner.sh`, which starts the containers and notes what
//! becomes of each. `status`, `runs` and `notes` turn the task and those notes into a report. `workloads` and `logs`
//! make the calls, through `account`.

mod account;
mod logs;
mod notes;
mod notes_cache;
mod plan;
mod runs;
mod status;
mod task;
#[cfg(test)]
mod tests;
mod workloads;

use davit_azure::sign_in;
use davit_sdk::*;

use account::Account;

const FEATURES: [&str; 20] = [
    "init-containers",
    "args-without-command",
    "working-dir",
    "limits",
    "resource.nvidia.com/gpu",
    "volume.files",
    "volume.modes",
    "volume.empty-dir",
    "volume.empty-dir.memory",
    "volume.host-path",
    "claim.host-path",
    "security.user",
    "security.groups",
    "security.capabilities",
    "security.privileged",
    "security.no-new-privileges",
    "security.read-only-root",
    "host-aliases",
    "logs.tail",
    "logs.timestamps",
];

pub struct Batch;

davit_sdk::export!(Batch: provider, workloads, logs);

fn origin(settings: &Settings) -> Result<String> {
    if let Some(url) = settings.get("account-url").map(|url| url.trim_end_matches('/')) {
        // The portal shows an account's URL without its scheme.
        return Ok(if url.contains("://") { url.into() } else { format!("https://{url}") });
    }
    let label = |name| {
        let value = settings.require(name)?.replace(' ', "").to_ascii_lowercase();
        match value.bytes().all(|byte| byte.is_ascii_alphanumeric()) {
            true => Ok(value),
            false => Err(Error::invalid(format!("setting `{name}` cannot be `{value}`: use letters and digits"))),
        }
    };
    Ok(format!("https://{}.{}.{{batch-suffix}}", label("account")?, label("region")?))
}

impl Provider for Batch {
    fn describe() -> Description {
        let own = [
            Setting::text("account", "Name of the Batch account").env(["AZURE_BATCH_ACCOUNT_NAME"]),
            Setting::text("region", "The account's region").env(["AZURE_BATCH_ACCOUNT_LOCATION"]),
            Setting::text("account-url", "The account's URL, in place of account and region")
                .env(["AZURE_BATCH_ENDPOINT"]),
            Setting::text("pool", "ID of the pool").required().env(["AZURE_BATCH_POOLID"]),
            Setting::text("job", "ID of the job that holds the tasks; by default the node's name")
                .env(["AZURE_BATCH_JOBID"]),
            Setting::text("pause-image", "Image that holds a pod's namespaces")
                .default_to("registry.k8s.io/pause:3.10"),
            Setting::boolean(
                "container-states",
                "Read each running pod's container states, at one request a pod a poll",
            ),
            Setting::text("api-version", "Version of the Batch API").default_to("2024-02-01.19.0"),
            Setting::text("resource-group", "Accepted, and not needed").env(["AZURE_RESOURCE_GROUP"]),
        ];
        description!("azure-batch", own.into_iter().chain(sign_in::settings()).collect())
    }

    fn configure() -> Result<Profile> {
        let settings = Settings::load();
        let endpoint = WantedEndpoint::new(account::ENDPOINT, origin(&settings)?)
            .paths(["/jobs".into(), format!("/pools/{}", Account::new(&settings)?.pool)])
            .credential(sign_in::credential("batch"));
        Ok(Profile {
            features: strings(FEATURES),
            endpoints: vec![endpoint],
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            polling: Polling { changing_ms: 2_000, resting_ms: 5_000, batch: 1_000, per_minute: 0 },
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        let account = Account::load()?;
        account.check_pool()?;
        account.has_job()?;
        let capacity = [("cpu", 20_000), ("memory", 100 << 30), ("pods", 20), (plan::GPU, 1)];
        Ok(Health {
            capacity: capacity.map(|(resource, amount)| (resource.into(), amount)).into(),
            runtime: format!("azure-batch://{}", Settings::load().require("api-version")?),
            architecture: "amd64".into(),
            ..Health::default()
        })
    }
}
