//! Tells the host which pods changed, and passes on the remote cluster's warnings about them.

use std::collections::BTreeMap;

use davit_sdk::http::{Mode, Request, Response};
use davit_sdk::lines::LineSplitter;
use davit_sdk::*;
use serde::Deserialize;

use crate::api::{ApiRequest, Page, Remote};
use crate::remote_pod::{Metadata, Object};
use crate::{Kubernetes, marks};

/// The server ends each watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 120;
const SILENCE_MS: u32 = (WATCH_SECONDS + 30) * 1000;
/// Keeps a server that ends every watch at once from being asked in a tight loop.
const PAUSE_MS: u32 = 250;
const EXPIRED: u16 = 410;

impl Watch for Kubernetes {
    fn run() -> Result<()> {
        let remote = Remote::connect()?;
        loop {
            follow(&remote)?;
            host::sleep(PAUSE_MS);
        }
    }
}

/// Returns when the server has forgotten the version that the pods' watch must resume from.
fn follow(remote: &Remote) -> Result<()> {
    let owned = remote.get("pods").query("labelSelector", marks::owned());
    let metadata = owned.clone().header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1");
    let listed: Page<Object> = owned.metadata_only().all_pages()?;
    let mut local_uids = BTreeMap::new();
    for Object { mut metadata } in listed.items.into_iter().flatten() {
        local_uids.extend(metadata.labels.remove(marks::UID).map(|local| (metadata.uid, local)));
    }
    let mut pods = ResumableWatch::new(metadata, listed.metadata.resource_version);
    host::changed(&[]);

    // Warnings are a courtesy that needs a further right, so no failure of theirs ends the watch.
    let mut warnings = None;
    loop {
        if pods.stream.is_none() {
            if !pods.open()? {
                return Ok(());
            }
            warnings = warnings.or_else(|| warning_watch(remote).ok());
        }
        warnings.take_if(|watch| watch.stream.is_none() && watch.open() != Ok(true));
        let watches = [&pods].into_iter().chain(&warnings);
        let streams: Vec<_> = watches.filter_map(|watch| Some((watch.stream.as_ref()?, Interest::Read))).collect();
        match (wait(&streams, Some(SILENCE_MS)), &mut warnings) {
            (Some(1), Some(watch)) => match watch.read() {
                Ok(Some(changes)) => {
                    for change in &changes {
                        pass_on(change, &local_uids);
                    }
                }
                _ => warnings = None,
            },
            (Some(_), _) => {
                let Some(changes) = pods.read()? else { return Ok(()) };
                for change in changes {
                    announce(change, &mut local_uids);
                }
            }
            (None, _) => (pods.stream, warnings) = (None, None),
        }
    }
}

fn warning_watch(remote: &Remote) -> Result<ResumableWatch> {
    let request = remote.get("events").query("fieldSelector", "involvedObject.kind=Pod,type=Warning");
    let listed: Page<Object> = request.clone().query("limit", 1).metadata_only().checked()?.json()?;
    Ok(ResumableWatch::new(request, listed.metadata.resource_version))
}

fn announce(Change { r#type, mut object }: Change, local_uids: &mut BTreeMap<String, String>) {
    let Some(local) = object.metadata.labels.remove(marks::UID) else { return };
    host::changed(std::slice::from_ref(&local));
    match r#type.as_str() {
        "DELETED" => local_uids.remove(&object.metadata.uid),
        _ => local_uids.insert(object.metadata.uid, local),
    };
}

/// Repeats come as modifications, and would use up the node's allowance of events. Scheduling is told by the status.
fn pass_on(Change { r#type, object }: &Change, local_uids: &BTreeMap<String, String>) {
    if let Some(uid) = local_uids.get(&object.involved_object.uid)
        && r#type == "ADDED"
        && object.reason != "FailedScheduling"
    {
        match object.involved_object.field_path.split(['{', '}']).nth(1) {
            Some(container) => host::container_event(uid, container, true, &object.reason, &object.message),
            None => host::pod_event(uid, true, &object.reason, &object.message),
        }
    }
}

#[derive(Deserialize)]
struct Change {
    r#type: String,
    object: WatchedObject,
}

/// A pod's metadata, an event or a `Status`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct WatchedObject {
    metadata: Metadata,
    involved_object: Reference,
    code: u16,
    reason: String,
    message: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reference {
    uid: String,
    field_path: String,
}

/// A watch that is opened again where it ended.
struct ResumableWatch {
    request: Request,
    version: String,
    stream: Option<Pipe>,
    splitter: LineSplitter,
}

impl ResumableWatch {
    fn new(request: Request, version: String) -> Self {
        let request =
            request.query("watch", true).query("allowWatchBookmarks", true).query("timeoutSeconds", WATCH_SECONDS);
        Self { request, version, stream: None, splitter: LineSplitter::default() }
    }

    /// False if its version has expired.
    fn open(&mut self) -> Result<bool> {
        self.splitter.finish();
        match self.request.clone().query("resourceVersion", &self.version).open(Mode::Body)? {
            Ok((_, stream)) => self.stream = Some(stream),
            Err(Response { status: EXPIRED, .. }) => {}
            Err(refusal) => return Err(refusal.error()),
        }
        Ok(self.stream.is_some())
    }

    /// What the next message completes; none if the version has expired.
    fn read(&mut self) -> Result<Option<Vec<Change>>> {
        let Some(data) = self.stream.as_ref().map_or(Ok(None), Pipe::read)? else {
            self.stream = None;
            host::sleep(PAUSE_MS);
            return Ok(Some(Vec::new()));
        };
        let mut changes = Vec::new();
        for line in self.splitter.push(&data) {
            let unreadable = |error| Error::unavailable(format!("the remote watch sent an unreadable event: {error}"));
            let change: Change = serde_json::from_slice(&line).map_err(unreadable)?;
            match change.r#type.as_str() {
                "ERROR" if change.object.code == EXPIRED => return Ok(None),
                "ERROR" => return Err(Error::unavailable(change.object.message).context("the remote watch failed")),
                _ => self.version.clone_from(&change.object.metadata.resource_version),
            }
            changes.push(change);
        }
        Ok(Some(changes))
    }
}
