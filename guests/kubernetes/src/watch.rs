//! Tells the host which pods changed.

use davit_sdk::http::Mode;
use davit_sdk::lines::LineSplitter;
use davit_sdk::*;
use serde::Deserialize;

use crate::api::{Exchange, Page, Remote};
use crate::remote_pod::{Metadata, Object};
use crate::{Kubernetes, marks};

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 120;
const SILENCE_MS: u32 = (WATCH_SECONDS + 30) * 1000;
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const PAUSE_MS: u32 = 250;
const EXPIRED: u16 = 410;

#[derive(Deserialize)]
struct Event {
    r#type: String,
    object: Subject,
}

/// A pod's metadata, or a `Status`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Subject {
    metadata: Metadata,
    code: u16,
    message: String,
}

impl Watch for Kubernetes {
    fn run() -> Result<()> {
        let remote = Remote::connect()?;
        loop {
            let request = remote.get("pods").query("labelSelector", marks::owned()).query("limit", 1).metadata_only();
            let mut version = Some(request.checked()?.json::<Page<Object>>()?.metadata.resource_version);
            host::changed(&[]);
            while let Some(from) = version {
                version = follow(&remote, from)?;
                host::sleep(PAUSE_MS);
            }
        }
    }
}

/// Follows one watch to its end. Returns the version to resume from, or none if the server has forgotten it.
fn follow(remote: &Remote, mut version: String) -> Result<Option<String>> {
    let request = remote
        .get("pods")
        .query("watch", true)
        .query("labelSelector", marks::owned())
        .query("resourceVersion", &version)
        .query("allowWatchBookmarks", true)
        .query("timeoutSeconds", WATCH_SECONDS)
        .header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
    let stream = match request.open(Mode::Body)? {
        Ok((_, stream)) => stream,
        Err(refusal) if refusal.status == EXPIRED => return Ok(None),
        Err(refusal) => return Err(refusal.error()),
    };
    let mut splitter = LineSplitter::default();
    while wait(&[(&stream, Interest::Read)], Some(SILENCE_MS)).is_some() {
        let Some(data) = stream.read()? else { break };
        for line in splitter.push(&data) {
            let unreadable = |error| Error::unavailable(format!("the remote watch sent an unreadable event: {error}"));
            let Event { r#type, mut object } = serde_json::from_slice(&line).map_err(unreadable)?;
            match r#type.as_str() {
                "ERROR" if object.code == EXPIRED => return Ok(None),
                "ERROR" => return Err(Error::unavailable(object.message).context("the remote watch failed")),
                _ => version = object.metadata.resource_version,
            }
            if let Some(uid) = object.metadata.labels.remove(marks::UID) {
                host::changed(&[uid]);
            }
        }
    }
    Ok(Some(version))
}
