//! A provider that runs nothing. Annotations script what each pod appears to do.

mod exec;
mod groups;
mod logs;
mod pod;
mod script;
#[cfg(test)]
mod tests;
mod workloads;

use davit_sdk::*;

pub struct Sim;

export!(Sim: provider, workloads, containers, logs, exec, stats, node_groups);

impl Provider for Sim {
    fn describe() -> Description {
        description!("sim", groups::settings())
    }

    fn configure() -> Result<Profile> {
        groups::configured(&Settings::load())?;
        Ok(Profile {
            features: strings(["*"]),
            deduplicates: true,
            backend_probes: true,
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
