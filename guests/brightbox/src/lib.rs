//! Brightbox server groups for cluster-autoscaler. Each Brightbox config map named `NAME.CLUSTER` describes one.
//!
//! `discovery` reads the maps, which `config_map` parses, and gives each group a `ServerSpec` for its next server as its
//! handle. `groups` makes and destroys servers through `api`, and `template` describes the Node that one would become.

mod api;
mod config_map;
mod discovery;
mod groups;
mod instances;
mod server_spec;
mod template;

use davit_sdk::*;

pub struct Brightbox;

davit_sdk::export!(Brightbox: provider, node_groups);

impl Provider for Brightbox {
    fn describe() -> Description {
        let settings = vec![
            Setting::text("cluster-name", "The cluster's domain name, with which its config maps' names end")
                .required(),
            Setting::text("api-url", "The Brightbox API")
                .default_to("https://api.gb1.brightbox.com")
                .env(["BRIGHTBOX_API_URL"]),
            Setting::text("client", "The API client's ID, or with user-name an application's")
                .required()
                .env(["BRIGHTBOX_CLIENT"]),
            Setting::text("client-secret", "The client's secret").host_only().env(["BRIGHTBOX_CLIENT_SECRET"]),
            Setting::path("client-secret-file", "A file that holds the client's secret").host_only(),
            Setting::text("user-name", "Signs in as this user instead of as the client").env(["BRIGHTBOX_USER_NAME"]),
            Setting::text("password", "The user's password").host_only().env(["BRIGHTBOX_PASSWORD"]),
            Setting::path("password-file", "A file that holds the user's password").host_only(),
            Setting::text("account", "The account that the user acts for").env(["BRIGHTBOX_ACCOUNT"]),
        ];
        description!("brightbox", settings)
    }

    fn configure() -> Result<Profile> {
        let settings = Settings::load();
        let origin = settings.require("api-url")?.trim().trim_end_matches('/');
        let mut credential = WantedCredential::new("oauth2")
            .value("token-url", format!("{origin}/token"))
            .value("scope", "infrastructure")
            .setting("client-id", "client")
            .setting("client-secret", "client-secret")
            .setting("client-secret-file", "client-secret-file");
        if settings.get("user-name").is_some() {
            settings.require("account").map_err(|error| error.context("a user may belong to several accounts"))?;
            credential = credential
                .setting("username", "user-name")
                .setting("password", "password")
                .setting("password-file", "password-file");
        }
        let paths = ["config_maps", "server_groups", "servers", "server_types", "images", "zones"];
        let endpoint = WantedEndpoint::new(api::ENDPOINT, origin)
            .methods(["GET", "POST", "DELETE"])
            .paths(paths.map(|collection| format!("/1.0/{collection}")))
            .credential(credential);
        Ok(Profile { endpoints: vec![endpoint], polling: Polling::NEVER, ..Profile::default() })
    }

    fn check() -> Result<Health> {
        api::Api::new(&Settings::load()).list::<serde::de::IgnoredAny>("config_maps")?;
        Ok(Health::default())
    }
}
