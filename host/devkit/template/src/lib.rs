//! A Davit provider. Each call runs in a fresh instance, so nothing in memory outlives it.

mod logs;
mod workloads;

use davit_sdk::*;

pub struct Backend;

// Name only the capabilities that you implement: the host refuses or emulates the rest.
export!(Backend: provider, workloads, logs);

impl Provider for Backend {
    fn describe() -> Description {
        let settings = vec![Setting::text("greeting", "What each container logs").default_to("Hello")];
        description!("PROVIDER_NAME", settings)
    }

    fn configure() -> Result<Profile> {
        Ok(Profile {
            // The host refuses a pod that needs a feature which is not listed, so list only what you honour.
            features: strings(["args-without-command"]),
            // Add `WantedEndpoint::new("api", "https://HOST")`, then call it with `http::Request::get("api", "/path")`.
            endpoints: vec![],
            deduplicates: true,
            ..Profile::default()
        })
    }

    /// Ask the backend something cheap here. An error makes the Node NotReady.
    fn check() -> Result<Health> {
        Ok(Health { runtime: format!("{}://{}", Self::describe().name, Self::describe().version), ..Health::default() })
    }
}
