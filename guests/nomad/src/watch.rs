//! Nomad's event stream.

use davit_sdk::*;
use serde::Deserialize;

use crate::{Nomad, api, marks};

/// One line of the stream. A heartbeat is an empty one.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Batch {
    events: Option<Vec<Event>>,
}

/// A job's event has its ID as the key; an allocation's or evaluation's has it among the filter keys.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Event {
    key: String,
    filter_keys: Option<Vec<String>>,
}

impl Watch for Nomad {
    fn run() -> Result<()> {
        let request = api::get("/v1/event/stream").query("topic", "Job").query("topic", "Evaluation");
        let stream = request.query("topic", "Allocation").stream()?;
        host::changed(&[]);
        for line in stream.lines() {
            let batch: Batch = serde_json::from_slice(&line?)
                .map_err(|error| Error::unavailable(format!("Nomad's event stream ended badly: {error}")))?;
            let keys = batch.events.iter().flatten().flat_map(|e| e.filter_keys.iter().flatten().chain([&e.key]));
            let uids = strings(keys.filter_map(|key| Some(marks::parse_job_id(key)?.0)));
            if !uids.is_empty() {
                host::changed(&uids);
            }
        }
        Ok(())
    }
}
