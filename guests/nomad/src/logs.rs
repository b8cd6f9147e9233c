//! A task's two log files. They hold no times, so each call gives what is new in one and then in the other.

use davit_sdk::*;

use crate::{Nomad, api};

impl Logs for Nomad {
    /// The cursor is how many bytes of each have been sent.
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let allocation = api::allocation_id(&id)?;
        let mut offsets: [usize; 2] =
            request.cursor.and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default();
        for (name, offset) in ["stdout", "stderr"].into_iter().zip(&mut offsets) {
            let file = api::get("/v1/client/fs/logs").segment(&allocation).query("task", &request.container);
            let file = file.query("type", name).query("plain", true).query("origin", "start").query("offset", *offset);
            let stream = match file.open(http::Mode::Body)? {
                Ok((_, stream)) => stream,
                Err(refusal) if refusal.text().contains("not started yet") => return Ok(None),
                Err(refusal) => return Err(refusal.error()),
            };
            while let Some(data) = stream.read()? {
                *offset += data.len();
                if !logs::send(&logs::untimed(&data)) {
                    return Ok(None);
                }
            }
        }
        Ok(Some(format!("{offsets:?}")))
    }
}
