//! What the provider is, and whether its site is usable.

use davit_sdk::*;
use davit_slurm_protocol::login::{self, Call};

use crate::options::{self, IGNORABLE, Options, SIGN_IN};
use crate::site::{ENDPOINT, Site};
use crate::{Slurm, job, tunnel, watch};

const FEATURES: &str = "queue init-containers sidecars ephemeral-containers image-edits probe.exec probe.http \
    probe.tcp probe.grpc probe.startup hooks env.pod-ip args-without-command working-dir stdin tty limits \
    volume.files volume.modes volume.empty-dir volume.empty-dir.memory volume.host-path volume.sub-path \
    claim.host-path claim.provisioned tokens security.no-new-privileges security.read-only-root host-network hostname \
    host-aliases dns termination-message logs.follow logs.tail logs.timestamps network.wrap";
const WITH_USER_NAMESPACES: [&str; 2] = ["security.user", "security.capabilities"];
/// Slurm's own default for all the jobs of a cluster.
const MOST_PODS: u64 = 10_000;
const BETWEEN_SINFOS_MS: u32 = 3_600_000;

impl Provider for Slurm {
    fn describe() -> Description {
        description!("slurm", options::settings())
    }

    fn configure() -> Result<Profile> {
        let options = Options::load()?;
        options.validate()?;
        let login = options.settings.require("login")?.trim();
        if !login.to_lowercase().starts_with("ssh://") {
            return Err(Error::invalid(format!(
                "setting `login` cannot be `{login}`: write it as ssh://USER@HOST[:PORT]"
            )));
        }
        let credential =
            SIGN_IN.iter().fold(WantedCredential::new("ssh"), |credential, name| credential.setting(*name, *name));
        let mut features = strings(FEATURES.split_whitespace());
        features.push(format!("resource.{}", options.gpu_resource()?));
        features.extend(strings(WITH_USER_NAMESPACES.into_iter().filter(|_| options.runtime.user_namespaces)));
        features.extend(strings(IGNORABLE.into_iter().filter(|feature| options.lists("ignore", feature))));
        Ok(Profile {
            features,
            endpoints: vec![WantedEndpoint::new(ENDPOINT, login).credential(credential)],
            deduplicates: true,
            backend_restarts: true,
            backend_probes: true,
            // Only a safety net: the watch tells of changes.
            polling: Polling { changing_ms: 30_000, resting_ms: 600_000, batch: 128, per_minute: 0 },
            ..Profile::default()
        })
    }

    /// While the watch hears from Slurm, this asks the site nothing.
    fn check() -> Result<Health> {
        let site = Site::load()?;
        let key = watch::cache_key("site");
        let described = match cache::get::<login::Site>(&key).filter(|_| watch::is_alive()) {
            Some(described) => described,
            None => {
                let partition = site.options.settings.get("partition").filter(|_| site.options.flavours.is_empty());
                let described = site.call(Call::Describe { partition: partition.map(|name| name.trim().into()) })?;
                cache::set(&key, &described, BETWEEN_SINFOS_MS);
                described
            }
        };
        let sizes =
            [("cpu", described.cpus.saturating_mul(1000)), ("memory", described.memory_bytes), ("pods", MOST_PODS)];
        let capacity = sizes.into_iter().chain([(site.options.gpu_resource()?, described.gpus)]);
        Ok(Health {
            capacity: capacity.filter(|(_, amount)| *amount > 0).map(|(name, amount)| (name.into(), amount)).collect(),
            runtime: format!("slurm://{}", described.slurm_version),
            architecture: match described.architecture.as_str() {
                "x86_64" => "amd64",
                "aarch64" => "arm64",
                "powerpc64" => "ppc64le",
                other => other,
            }
            .into(),
            ..Health::default()
        })
    }
}

impl Preflight for Slurm {
    fn run() -> Result<Vec<String>> {
        let site = Site::load()?;
        let (runtime, private_network) = (site.options.runtime.clone(), site.options.private_network);
        let options = job::of_node(&site.options, None)?;
        let mut warnings: Vec<String> = site.call(Call::Preflight { runtime, options, private_network })?;
        warnings.extend(tunnel::preflight(&site.options)?);
        Ok(warnings)
    }
}
