//! The host adds following, `--tail` and `--since` unless the profile's features say that the backend does them.

use davit_sdk::*;

use crate::Backend;

impl Logs for Backend {
    fn read(id: WorkloadId, request: LogRequest) -> Result<Option<String>> {
        let line = format!("{} from {}/{}\n", Settings::load().require("greeting")?, id.name, request.container);
        logs::send(&logs::untimed(line.as_bytes()));
        Ok(None)
    }
}
