//! Calls the host's functions, since the linker drops an import that nothing calls.

use crate::davit::provider::io::{self, Interest, Pipe};
use crate::davit::provider::types::WorkloadId;
use crate::davit::provider::{host, http};
use crate::{Result, setting};

/// A line for each answer.
pub fn try_each(id: &WorkloadId, container: &str) -> Result<String> {
    let request = http::Request {
        endpoint: "backend".into(),
        method: "GET".into(),
        target: "/".into(),
        headers: Vec::new(),
        body: Vec::new(),
    };
    host::log(host::Level::Info, "a line from the released guest");
    host::pod_event(&id.uid, Some(container), true, "Tried", "an event from the released guest");
    host::cache_set("key", b"kept", 600_000);
    let file = host::open_file(&setting("file"))?;
    let lines = [
        format!("identity {}", host::identity().node),
        format!("now {}", host::now() > 0),
        format!("pod-json {}", host::pod_json(&id.uid).is_some_and(|json| json.contains(&id.uid))),
        format!("cache-get {}", String::from_utf8_lossy(&host::cache_get("key").unwrap_or_default())),
        format!("open-file {}", file.as_ref().map(read_all).transpose()?.unwrap_or_default()),
        format!("send {}", String::from_utf8_lossy(&http::send(&request)?.body)),
        format!("open {}", read_all(&http::open(&request, http::Mode::Body)?.body)?),
        format!("facts {:?}", http::facts("backend")?),
    ];
    Ok(lines.join("\n") + "\n")
}

pub fn read_all(pipe: &Pipe) -> Result<String> {
    let mut all = Vec::new();
    while io::wait(&[(pipe, Interest::Read)], None).is_some()
        && let Some(data) = pipe.read()?
    {
        all.extend(data);
    }
    Ok(String::from_utf8_lossy(&all).into_owned())
}
