//! What is kept of a finished pod: its logs and exit codes, as an image.
//!
//! Each pod, container and volume takes one of Podman's locks, of which there are 2,048 by default. An image takes
//! none. Its one layer holds the instances' folders, and a label holds the marks and how each container ended.

use std::io::{self, Read};
use std::path::Path;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use davit_sdk::*;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{self, Labels};
use crate::archive;
use crate::names::{self, Names};
use crate::translate::layout;

/// Marks a workload that was stored while the host did not know its pod as finished. No other has a handle.
pub const HANDLE: &str = "finished";
const RECORD_LABEL: &str = "davit.dev/finished";
/// The logs pass through this component's memory. A pod with more keeps its containers and volumes.
const LARGEST_LOGS: usize = 16 << 20;

#[derive(Deserialize, Serialize)]
struct Record {
    marks: Labels,
    containers: Vec<EndedContainer>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct EndedContainer {
    name: String,
    instance: u32,
    id: String,
    image: String,
    image_id: String,
    exit_code: i32,
    reason: String,
    message: String,
    started: Option<Timestamp>,
    finished: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct StoredImage {
    labels: Option<Labels>,
    repo_tags: Option<Vec<String>>,
}

/// Stores the logs and the report, unless an earlier call did. After that the workload's other objects can go.
pub fn store(id: &WorkloadId, report: &Report) -> Result<()> {
    let names = Names::of(id);
    if is_stored(&names)? {
        return Ok(());
    }
    let containers = report.containers.iter().filter_map(EndedContainer::of).collect();
    let record = Record { marks: names::marks(id), containers };
    // Podman's parser of labels mangles quotes.
    let encoded = BASE64_URL_SAFE_NO_PAD.encode(json!(record).to_string());
    let mut import = api::post("/images/import").query("reference", names.finished_image());
    for (name, value) in [(RECORD_LABEL, &encoded), (names::NAMESPACE, &id.namespace), (names::NAME, &id.name)] {
        import = import.query("changes", format!("LABEL {name}={value}"));
    }
    let logs = archive::download(&names.infra(), layout::INSTANCES, LARGEST_LOGS)?;
    api::change(&import.header("content-type", "application/x-tar").body(logs))
}

/// Whether to look for the image at all. Not looking saves a request for each new pod.
pub fn may_be_stored(id: &WorkloadId) -> bool {
    id.handle.as_deref() == Some(HANDLE) || pods::state(&id.uid).is_some_and(|pod| pod.finished)
}

/// None unless the workload was stored.
pub fn report(names: &Names) -> Result<Option<Report>> {
    let Some(record) = record(names)? else { return Ok(None) };
    let containers = record.containers.into_iter().map(EndedContainer::into_report).collect();
    Ok(Some(Report { containers, ..Report::new(WorkloadState::Stopped) }))
}

pub fn list() -> Result<Vec<WorkloadId>> {
    let filters = json!({ "label": [RECORD_LABEL] });
    let images: Option<Vec<StoredImage>> = api::get("/images/json").query("filters", filters).fetch()?;
    Ok(images.iter().flatten().filter_map(StoredImage::workload).collect())
}

pub fn remove(names: &Names) -> Result<()> {
    if is_stored(names)? {
        api::request("DELETE", "/images").segment(names.finished_image()).call_optional()?;
    }
    Ok(())
}

/// Hands `visit` the file that was at `path` in the infra container. False if there is no such file.
pub fn read_file(names: &Names, path: &str, mut visit: impl FnMut(&mut dyn Read) -> io::Result<()>) -> Result<bool> {
    let wanted = Path::new(path).strip_prefix(layout::DISK).unwrap_or(Path::new(path));
    let export = api::get("/images").segment(names.finished_image()).path("/get").query("format", "docker-archive");
    let mut found = false;
    archive::walk(&export, |member| {
        // The layer is the one archive at the top of the export.
        if member.size() == 0 || !member.path_bytes().ends_with(b".tar") {
            return Ok(true);
        }
        for file in tar::Archive::new(member).entries()? {
            let mut file = file?;
            if file.path()? == wanted {
                found = true;
                visit(&mut file)?;
                break;
            }
        }
        Ok(false)
    })?;
    Ok(found)
}

pub fn is_stored(names: &Names) -> Result<bool> {
    Ok(record(names)?.is_some())
}

/// None also if the image is someone else's.
fn record(names: &Names) -> Result<Option<Record>> {
    let image = api::get("/images").segment(names.finished_image()).path("/json").fetch_optional::<StoredImage>()?;
    Ok(image.and_then(|image| image.record()).filter(|record| names::marked(Some(&record.marks)).is_some()))
}

impl StoredImage {
    /// A pod can pull an image with any labels, so only the tag, which no pod can pull, shows that Davit made it.
    fn workload(&self) -> Option<WorkloadId> {
        let id = names::marked(Some(&self.record()?.marks))?;
        self.repo_tags.as_ref()?.contains(&Names::of(&id).finished_image()).then_some(id)
    }

    fn record(&self) -> Option<Record> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(self.labels.as_ref()?.get(RECORD_LABEL)?).ok()?;
        serde_json::from_slice(&json).ok()
    }
}

impl EndedContainer {
    fn of(report: &ContainerReport) -> Option<Self> {
        let ContainerReport { name, instance, id, image, image_id, state, .. } = report.clone();
        let ContainerState::Terminated(Termination { exit_code, reason, message, started, finished }) = state else {
            return None;
        };
        Some(Self { name, instance, id, image, image_id, exit_code, reason, message, started, finished })
    }

    fn into_report(self) -> ContainerReport {
        let Self { name, instance, id, image, image_id, exit_code, reason, message, started, finished } = self;
        let state = ContainerState::Terminated(Termination { exit_code, reason, message, started, finished });
        ContainerReport { instance, id, image, image_id, ..ContainerReport::new(name, state) }
    }
}
