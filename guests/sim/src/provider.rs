//! Settings, features and health.

use davit_sdk::*;

use crate::{Sim, groups};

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
