//! Podman's event stream.

use davit_sdk::*;
use serde_json::json;

use crate::api::{self, Event};
use crate::{Podman, names};

impl Watch for Podman {
    fn run() -> Result<()> {
        // The host hears of its own changes in their answers.
        let filters = json!({ "type": ["container"], "event": ["died", "remove"] });
        // Podman answers before it starts to listen, so ask for the moment in between as well.
        let since = time::format(host::now().saturating_sub(time::SECOND));
        let stream = api::get("/events").query("since", since).query("filters", filters).stream()?;
        host::changed(&[]);
        for line in stream.lines() {
            let line = line?;
            // A failure comes in place of an event, as when Podman's `events_logger` is `none`.
            let event: Event = serde_json::from_slice(&line).map_err(|_| {
                Error::unavailable(format!("Podman sends no events: {}", String::from_utf8_lossy(&line).trim()))
            })?;
            if let Some(uid) = event.actor.attributes.get("name").and_then(|name| names::uid_in(name)) {
                host::changed(&[uid.to_owned()]);
            }
        }
        Ok(())
    }
}
