//! Settings, features, health, and the Node's labels and taints.

use davit_sdk::*;

use crate::script::queues;
use crate::{Sim, groups};

impl Provider for Sim {
    fn describe() -> Description {
        let node = [
            Setting::boolean("queue", "Act as a backend that queues, in which a pod waits for its create-delay"),
            Setting::boolean("remote", "Accept a tunnel, with no agent, and leave probes to Davit"),
            Setting::text("labels", "Labels for the Node, separated by commas, each KEY=VALUE"),
            Setting::text("taints", "Taints for the Node, separated by commas, each KEY=VALUE:EFFECT"),
        ];
        description!("sim", groups::settings().into_iter().chain(node).collect())
    }

    fn configure() -> Result<Profile> {
        groups::configured(&Settings::load())?;
        let is_remote = Settings::load().flag("remote");
        let optional = [queues().then_some("queue"), is_remote.then_some("network.tun")];
        Ok(Profile {
            features: strings(["*"].into_iter().chain(optional.into_iter().flatten())),
            deduplicates: true,
            backend_probes: !is_remote,
            polling: Polling::NEVER,
            ..Profile::default()
        })
    }

    fn check() -> Result<Health> {
        Ok(Health {
            capacity: vec![("cpu".into(), 1_000_000), ("memory".into(), 4 << 40), ("pods".into(), 1_000)],
            runtime: concat!("sim://", env!("CARGO_PKG_VERSION")).into(),
            ..Health::default()
        })
    }
}

impl Placement for Sim {
    fn read() -> Result<NodePlacement> {
        let pair = |text: &str| {
            let (key, value) = text.split_once('=').unwrap_or((text, ""));
            (key.to_owned(), value.to_owned())
        };
        let taint = |text: &str| {
            let (text, effect) = text.rsplit_once(':').unwrap_or((text, ""));
            let (key, value) = pair(text);
            Taint { key, value, effect: effect.into() }
        };
        let settings = Settings::load();
        Ok(NodePlacement {
            labels: settings.list("labels").into_iter().map(pair).collect(),
            taints: settings.list("taints").into_iter().map(taint).collect(),
        })
    }
}
